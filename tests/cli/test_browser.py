import shlex
import sys
import threading
import time

import pexpect
import pyte
import pytest
from textual import events
from yt import yson

import flowstate
from tests import picture
from tests.browsing import browse
from tests.harness import PROFILE, WORDS, P, at, put_word, word
from tests.shop import PARTITION, add_words
from tests.standin import YtError
from tests.values.tickets import OPTION, Ticket


@pytest.mark.parametrize("size", [(80, 24), (160, 40)])
def test_it_opens_on_the_first_key_of_a_cluster_or_a_snapshot(cli, size):
    async def look(user):
        await user.sees("counter/word-state", "visits/totals", '["ann"; 7u]', '0 = "/"', "hits = 3")

    cli("snapshot", P, "s.flowstate")
    for address in (P, "s.flowstate"):
        browse(look, address, "pages", size)


def test_every_kind_of_state_shows_its_values(shop):
    async def walk(user):
        await user.sees("messages = 12")
        await user.press("down", "down")
        await user.sees("No keys")
        await user.press("end")
        await user.sees("ledger/balance", "cents = ")
        await user.press("up")
        await user.sees('title = "France"', "joined")
        await user.press("up")
        await user.sees("1 timer", "2030-03-17T17:46:40+00:00  expiry  m1", "No value: profile")

    async def look_at_a_partition(user):
        await user.sees(PARTITION, "at = 9")

    browse(walk, P)
    browse(look_at_a_partition, P, "/cursor")


def test_keys_load_only_as_the_list_is_scrolled(shop, small_pages):
    async def scroll(user):
        await user.sees("keys so far")
        assert shop.cluster.rows_read < 500
        while "701 keys " not in user.screen or "so far" in user.screen:
            await user.press("end")

    add_words(shop, 700)
    browse(scroll, P, WORDS)


def test_a_codec_option_is_only_for_the_state_that_it_came_with(cli, shop):
    async def look(user):
        await user.sees('name = "Ann"', "sketch")
        assert "count = 150" not in user.screen

    shop.put_payload("counter", "/sketch", ["hello"], b"\x08\x96\x01")
    browse(look, P, "counter/profile", proto=PROFILE[1])


def test_a_read_that_hangs_holds_up_no_other_key(shop):
    async def move_on(user):
        await user.waits_for(is_held.is_set)
        await user.press("left", "home")
        await user.sees("messages = 12")

    def hang(request):
        if request.command == "lookup_rows" and request.parameters["path"].endswith("totals"):
            is_held.set()
            is_over.wait(60)

    is_held, is_over = threading.Event(), threading.Event()
    shop.cluster.before = hang
    try:
        browse(move_on, P, "pages")
    finally:
        is_over.set()


def test_keys_that_arrive_together_edit_the_filter_in_turn(shop):
    async def burst(user):
        await user.press("/")
        for key in ("x", "x", "ctrl+u", "a", "n", "x", "backspace", "n", "enter"):
            user.app.post_message(events.Key(key, key if len(key) == 1 else None))
        await user.waits_for(lambda: user.app._filter)
        assert user.app._filter == "ann"

    browse(burst, P, "pages")


def test_a_filter_is_a_match(shop):
    async def search(user):
        await user.filters("user=bob smith day=2")
        await user.sees('["bob smith"; 2u]', "1 key")
        await user.filters("bob smith")
        await user.sees("3 keys")
        await user.filters("usr=ann")
        await user.sees("usr", "No key has")
        assert "tries again" not in user.screen
        await user.press("escape")
        await user.sees("4 keys")

    for day in range(3):
        shop.put_payload("visits", "/pages", ["bob smith", day], b"1")
    browse(search, P, "pages")


def test_the_screen_answers_while_the_cluster_does_not_and_a_search_can_be_cancelled(shop):
    async def search(user):
        await user.sees("1 key", "hits = 3")
        shop.cluster.before = at("select_rows", lambda: answer.wait(30))
        await user.filters("day=8")
        await user.sees("Esc cancels")
        await user.press("?")
        await user.sees("Fold or unfold")
        await user.press("escape", "escape")
        await user.sees("No keys, cancelled")

    answer = threading.Event()
    browse(search, P, "pages")
    answer.set()


def test_a_fault_shows_in_its_place_and_ends_nothing(shop):
    async def look(user):
        await user.sees("count = 3")
        shop.cluster.before = at("select_rows", YtError("[b]No[/b] access", 901), times=99)
        await user.press("r")
        await user.sees("[b]No[/b]", "r tries again")
        shop.cluster.before = at("lookup_rows", YtError("Totals are secret", 901), times=99)
        await user.press("left", *["down"] * 6)
        await user.sees("1 key", "Totals are secret")
        shop.cluster.before = lambda request: None
        await user.press("r")
        await user.sees("hits = 3")

    browse(look, P, WORDS)


def test_stored_text_is_only_text_and_a_corrupt_row_is_shown(shop):
    async def look(user):
        await user.sees(
            '"[/b]\\x1B[2J"', '"[@click=app.quit]x" = "[bold]b[/bold]\\x1B]0;t\\x07"', "corrupt: "
        )
        await user.press("y")
        await user.sees("Copied", "[/b]")
        assert "\x1b" not in user.screen + user.app.clipboard

    put_word(
        shop,
        "[/b]\x1b[2J",
        yson.dumps({"[@click=app.quit]x": "[bold]b[/bold]\x1b]0;t\x07"}),
        "/word-state-v2",
    )
    shop.put_row("counter", "/sketch", ["[/b]\x1b[2J"], compressed=b"junk")
    browse(look, P, "word-state-v2")


def test_a_stray_key_can_be_seen_and_copied(cli, shop):
    async def copy(user):
        await user.sees("$stored", "lost = 1")
        await user.press("y")
        return user.app.clipboard

    row = {
        "computation_id": "counter",
        "key": [1],
        "name": "/word-state-v2",
        "state": {"payload": "{lost=1}"},
    }
    shop.states.put(row)
    assert cli(*shlex.split(browse(copy, P, "word-state-v2"))[1:]).out == "{lost = 1}\n"


def test_a_large_value_unfolds_a_part_at_a_time(shop):
    async def unfold(user):
        await user.sees("many = [100,000 items]")
        await user.press("tab", "down", "enter")
        await user.sees("0 = 0")
        await user.press(*["pagedown"] * 4, *["up"] * 3)
        await user.sees("… more")
        await user.press("enter")
        await user.sees("100 = 100")

    put_word(shop, "k", yson.dumps({"many": list(range(100_000))}), "/word-state-v2")
    browse(unfold, P, "word-state-v2")


def test_protobuf_is_a_tree_with_dates(shop):
    async def look(user):
        await user.sees('due = "2026-01-02T03:04:05Z"', 'stage = "OPEN"')

    put_word(shop, "k", Ticket(due={"seconds": 1_767_323_045}, stage=1).SerializeToString(), "/word-state-v2")
    browse(look, P, "word-state-v2", proto=OPTION[1])


@pytest.mark.parametrize(
    ("state", "options", "shown", "printed"),
    [
        ("word-state-v2", {}, "a = 1", b"{a = 1}\n"),
        ("sketch", {}, "08 96", b"\x08\x96\x01\xff\n"),
        ("counter/profile", {"proto": PROFILE[1]}, "Ann", b'count: 1\nname: "Ann"\n# unknown field 99 = 7\n'),
        ("seen", {}, "12", b"{messages = 12}\n"),
        ("/cursor", {}, "at = 9", b"{at = 9}\n"),
        ("country", {}, "France", b'{title = "France"}\n'),
    ],
)
def test_the_copied_command_prints_the_value(cli, shop, state, options, shown, printed):
    async def copy(user):
        await user.sees(shown)
        await user.press("y")
        return user.app.clipboard

    put_word(shop, "it's $(x) \n", b"{a=1}", "/word-state-v2")
    program, *arguments = shlex.split(browse(copy, P, state, **options))
    assert (program, cli(*arguments).stdout) == ("flowstate", printed)


@pytest.mark.parametrize(
    ("run_state", "options", "refusal"),
    [("working", {}, "stop-pipeline"), ("stopped", {"read_only": True}, "only")],
)
def test_an_edit_meets_the_gate_before_the_editor(shop, run_state, options, refusal):
    async def edit(user):
        await user.sees("count = 3")
        await user.press("e")
        await user.waits_for(lambda: user.app.farewell)
        assert refusal in user.app.farewell[0]
        await user.sees(refusal, "count = 3")

    shop.set_run_state(run_state)
    browse(edit, P, WORDS, **options)


class Screen:
    """A real terminal's view of a process."""

    def __init__(self, child):
        self._child, self._screen = child, pyte.Screen(100, 40)
        self._stream = pyte.ByteStream(self._screen)

    def shows(self, text):
        deadline = time.monotonic() + 30
        while text not in (shown := "\n".join(self._screen.display)):
            assert time.monotonic() < deadline, shown
            if self._child.expect([r"(?s).+", pexpect.TIMEOUT], timeout=0.2) == 0:
                self._stream.feed(self._child.after)


def test_an_edit_is_previewed_confirmed_and_kept_as_a_run(cli, shop):
    cli.write("editor.py", "import sys, pathlib; p = pathlib.Path(sys.argv[1]); p.write_text('{count=44}')")
    with cli.terminal("browse", P, WORDS, EDITOR=f"{shlex.quote(sys.executable)} editor.py") as child:
        screen = Screen(child)
        screen.shows("count = 3")
        for answer, outcome, count in (("\r", "Not confirmed", 3), ("y", "Applied: 1 updated", 44)):
            child.send("e")
            screen.shows("+ count = 44")
            screen.shows("[y/N]")
            child.send(answer)
            screen.shows(outcome)
            screen.shows(f"├ count = {count}")
            assert word(shop, "hello")["count"] == count
        child.send("q")
        (run,) = flowstate.runs()
        child.expect(f"flowstate undo {run.id}\r\n")
        child.expect(pexpect.EOF)
    assert (child.exitstatus, run.command) == (0, "edit")


def test_outside_a_terminal_it_names_scan_and_a_wrong_state_is_a_usage_error(cli):
    assert "scan" in cli("browse", P, status=2).err
    assert 'Did you mean "counter/word-state"' in cli.screen("browse", P, "word-stat")


def test_the_picture_is_drawn_from_the_demo(tmp_path):
    drawn = picture.draw(tmp_path)
    assert all(text in drawn and text in picture.PICTURE.read_text() for text in ("carts/cart", "-4100"))
