import re
import subprocess
import sys
import time

import pytest

from tests.harness import WORDS, P, at, put_word, word
from tests.shop import add_words

SET = ("set", P, WORDS, "hello", "--field", "count=41")
EDIT = ("edit", P, WORDS, "hello")


def editor(cli, script):
    return {"EDITOR": f"sh {cli.write('editor.sh', script)}"}


def kept_text(cli):
    return [path.read_text() for path in cli.home_files() if path.parent.name == "edits"]


@pytest.mark.parametrize(
    ("answer", "status", "count"), [("y\n", 0, 41), ("\n", 3, 3), ("\x04", 3, 3), ("\x03", 130, 3)]
)
def test_a_terminal_gets_a_diff_and_a_question(cli, shop, answer, status, count):
    with cli.terminal(*SET) as child:
        child.expect(r"(?s)\+ count = 41.*\[y/N\]")
        child.send(answer)
        child.read()
    assert (child.exitstatus, word(shop, "hello")["count"]) == (status, count)


@pytest.mark.parametrize(
    "command",
    [
        ["get", P, WORDS, "\x1b[2J"],
        ["scan", P, WORDS],
        ["scan", P, WORDS, "--format", "json"],
        ["inspect", P, "counter", "\x1b[2J"],
        ["stats", P],
        ["get", P, WORDS, "\x1b[2J", "--format", "raw"],
    ],
)
def test_stored_text_never_acts_on_a_terminal(cli, shop, command):
    put_word(shop, "\x1b[2J", '"[red]да\x1b[2J\x9b\u202e"')
    assert not re.search("[\x1b\x9b\u202e]", cli.screen(*command, TERM="dumb"))


def test_a_scan_fits_the_terminal_and_has_colour_only_there(cli, shop):
    put_word(shop, "東京", f'"{"東" * 100}"')
    shown = cli.screen("scan", P, WORDS, columns=80).splitlines()
    assert any("\x1b[1mWORD" in line for line in shown)
    assert f'東京   "{"東" * 35} …' in shown
    assert "\x1b" not in cli("scan", P, WORDS, "--format", "text").out


def test_long_work_shows_its_rate_and_an_estimate(cli, shop):
    add_words(shop, 500)
    shop.cluster.before = at("select_rows", lambda: time.sleep(0.6), times=3)
    assert re.search(
        r"rows, [\d,]+/s, \d+%, [\d:]+ left", cli.screen("scan", P, WORDS, "--where", "False", NO_COLOR="1")
    )


def test_a_closed_pipe_ends_a_scan_quietly_and_does_not_stop_a_write(cli, shop):
    add_words(shop, 2000)
    for arguments in (["scan", P, WORDS], [*SET, "--commit"]):
        with subprocess.Popen(
            [sys.executable, "-m", "flowstate", *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE
        ) as child:
            child.stdout.close()
            assert (child.stderr.read(), child.wait()) == (b"", 0)
    assert shop.cluster.rows_read < 1000
    assert word(shop, "hello")["count"] == 41


@pytest.mark.parametrize(
    ("address", "name", "script", "payload"),
    [
        ([], "/word-state", "s/3/8/", b'{"word"="hello";"count"=8;}'),
        (
            ["--proto", "profile.proto:shop.Profile"],
            "/profile",
            "s/Ann/Eve/",
            b"\x08\x01\x12\x03Eve\x98\x06\x07",
        ),
        (["--as", "raw", "--input-format", "hex"], "/sketch", "s/ff/00/", b"\x08\x96\x01\x00\n"),
    ],
)
def test_edit_works_for_every_codec(cli, shop, address, name, script, payload):
    cli.process(
        "edit",
        P,
        f"counter{name}",
        "hello",
        *address,
        "--commit",
        **editor(cli, f'sed {script} "$1" > new; mv new "$1"'),
    )
    assert (shop.payload("counter", name, "hello"), kept_text(cli)) == (payload, [])


@pytest.mark.parametrize(
    ("text", "after", "status"),
    [
        ("{oops", "", 2),
        ("{count=5}", "exit 1", 3),
        ("{count=5}", f"{sys.executable} -m flowstate {' '.join(SET)} --commit", 4),
    ],
)
def test_typing_is_never_lost(cli, shop, text, after, status):
    done = cli.process(*EDIT, "--commit", status=status, **editor(cli, f'echo "{text}" > "$1"; {after}'))
    assert "kept in" in done.err
    assert kept_text(cli) == [f"{text}\n"]


def test_the_advice_for_a_kept_text_names_its_format(cli):
    command = ("edit", P, "counter/sketch", "hello", "--as", "raw", "--input-format", "hex")
    assert (
        "--file, with --input-format hex"
        in cli.process(*command, status=3, **editor(cli, 'echo ff > "$1"')).err
    )


def test_a_blank_buffer_aborts(cli, shop):
    cli.process(*EDIT, "--commit", status=3, **editor(cli, ': > "$1"'))
    assert word(shop, "hello")["count"] == 3


def test_on_a_terminal_text_that_does_not_parse_is_reopened(cli, shop):
    script = 'if grep -q oops "$1"; then echo "{count=5}" > "$1"; else echo "{oops" > "$1"; fi'
    with cli.terminal(*EDIT, "--commit", **editor(cli, script)) as child:
        child.expect("again")
        child.sendline("")
        child.read()
    assert word(shop, "hello") == {"count": 5}
