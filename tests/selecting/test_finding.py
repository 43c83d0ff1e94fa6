"""Selections over many states: by a column, by a partial key file, by age and by sample."""

import shutil
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

import flowstate
from flowstate.values import times
from tests.harness import WORDS, P, contents, tally
from tests.shop import add_words


@pytest.fixture
def users(shop):
    """Ann, Bob and Cy, on days 1 and 2. Each key has both internal states, and a timer."""
    for user in ("ann", "bob", "cy"):
        for day in (1, 2):
            shop.put_payload("visits", "/pages", [user, day], b"{seen=[]}", days_ago=40 * day - 39)
            shop.put_payload("visits", "/profile", [user, day], b"\x08\x01", days_ago=50)
            shop.put_timer("visits", [user, day], f"{user}{day}", 1_900_000_000)
    return shop


def found(cli, *arguments):
    return sorted((line["state"], *line["key"]) for line in cli.lines("scan", P, *arguments, "--keys-only"))


def test_a_column_is_matched_in_every_state_and_those_without_it_are_named(cli, users):
    done = cli("scan", P, "*", "--match", "user=bob", "--match", "day=2", "--keys-only")
    assert done.out.count('"key":["bob",2]') == len(done.out.splitlines()) == 2
    assert WORDS in done.err
    assert "ledger/" in done.err


def test_a_bare_value_matches_any_column_but_only_for_a_reader(cli, users):
    assert found(cli, "*", "--match", "6") == [("ledger/balance", 6)]
    assert "user=ann" in cli("clear", P, "*", "--match", "6", "--commit", status=2).err


def test_repeats_of_a_column_are_alternatives(cli, users):
    both = found(cli, "visits/*", "--match", "user=bob", "--match", "user=cy", "--match", "day=1")
    assert {key[1:] for key in both} == {("bob", 1), ("cy", 1)}


def test_a_match_on_the_hashed_column_reads_only_its_range(cli, users):
    for number in range(300):
        users.put_payload("visits", "/pages", [f"u{number}", 1], b"{}")
    assert len(cli.lines("scan", P, "pages", "--match", "user=bob")) == 2
    assert users.cluster.rows_read < 20


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["*", "--match", "usr=ann"], '"user"'),
        (["*", "--prefix", "ann"], "--match"),
        (["*", "--older-than", "-3d"], "sign"),
        (["*", "--sample", "0%"], "--sample"),
    ],
)
def test_a_wrong_selection_is_named(cli, arguments, cause):
    assert cause in cli("scan", P, *arguments, status=2).err


def test_a_scan_of_many_states_says_what_it_guessed_and_import_refuses_that(cli, users):
    lines = cli("scan", P, "visits/*", "--match", "user=bob").stdout
    guessed = b"".join(line for line in lines.splitlines(True) if b"visits/profile" in line)
    assert b'"codec":"protobuf","guess":true' in guessed
    assert "guess" in cli("import", P, "visits/profile", "-", "--commit", stdin=guessed, status=2).err


def test_lines_of_a_scan_select_each_key_in_its_own_state(cli, users):
    (line, *_) = cli("scan", P, "visits/*", "--match", "user=bob", "--keys-only").stdout.splitlines()
    assert tally(cli.commit("clear", P, "*", "--keys", "-", stdin=line)) == {"deleted": 1}


def test_a_file_of_users_erases_them_everywhere_and_can_be_undone(cli, users):
    before, name = contents(users), cli.write("users.csv", "\ufeffUser\r\nann\r\ncy\r\n")
    summary = cli.commit("clear", P, "*", "--keys", name, "--with-timers")
    assert tally(summary) == {"deleted": 4 * 3 + 3}
    assert {key[1] for key in found(cli, "visits/*")} == {"bob"}
    assert set(users.triggers()) == {"bob1", "bob2"}
    cli.commit("undo", summary["run"])
    assert contents(users).keys() == before.keys()
    assert len(found(cli, "visits/*")) == 14
    assert len(users.triggers()) == 7


@pytest.mark.parametrize("header", ["user,dya", "user,"])
def test_a_partial_header_with_a_typo_does_not_widen_a_delete(cli, users, header):
    name = cli.write("keys.csv", f"{header}\nann,1\n")
    assert "may name nothing else" in cli("clear", P, "visits/*", "--keys", name, "--commit", status=2).err


def test_requests_do_not_grow_with_the_lines_of_a_partial_file(cli, users):
    name = cli.write("users.csv", "user\nbob\n" + "".join(f"u{number}\n" for number in range(2000)))
    assert len(cli.lines("scan", P, "pages", "--keys", name)) == 2
    assert users.cluster.calls["select_rows"] < 10


def test_a_key_is_as_old_as_its_newest_state(cli, users):
    assert {key[2] for key in found(cli, "visits/*", "--older-than", "30d")} == {2, 7}
    assert len(found(cli, "visits/*", "--newer-than", "30d")) == 6
    assert len(cli.lines("scan", P, "visits/profile", "--older-than", "30d", "--keys-only")) == 6


def test_a_key_that_gains_a_state_after_the_plan_is_not_expired(cli, users):
    cli("clear", P, "visits/*", "--older-than", "30d", "--with-timers", "--plan", "expire")
    users.put_payload("visits", "/profile", ["ann", 7], b"\x08\x01", days_ago=0)
    cli("apply", "expire", "--commit", status=4)
    assert cli.commit("apply", "expire", "--skip-conflicts", status=4)["deleted"] == 9
    assert set(users.triggers()) == {"ann1", "bob1", "cy1", "m1"}


def test_where_sees_the_age_and_the_size(pipeline, users):
    recent = pipeline.state("pages").select(where="now - written_at < timedelta(days=2) and 0 < size < 100")
    assert {key["day"] for key in recent.keys()} == {1}  # noqa: SIM118 - a selection is no mapping.


def test_a_sample_is_the_same_keys_in_every_state(pipeline, shop):
    add_words(shop, 400)
    for number in range(400):
        shop.put_payload("counter", "/sketch", [f"w{number}"], b"x")
    words, sketches = (list(pipeline.state(name).select(sample=0.25).keys()) for name in (WORDS, "sketch"))
    assert words == sketches
    assert 70 < len(words) < 130


def test_a_migration_of_a_sample_is_only_a_rehearsal(cli):
    script = cli.write("m.py", "def migrate(ctx, key):\n    ctx.state('word-state', key).clear()\n")
    sampled = (WORDS, script, "--sample", "99.9%")
    cli("migrate", P, *sampled, "--dry-run")
    cli("migrate", P, *sampled, "--commit", status=3)
    cli("snapshot", P, "s.flowstate")
    cli("apply", cli.commit("migrate", "s.flowstate", *sampled)["run"], "--to", P, "--commit", status=3)


def test_a_partial_snapshot_deletes_nothing_and_compares_only_its_keys(pipeline, users):
    pipeline.snapshot("bob", match={"user": "bob"})
    users.put_payload("visits", "/pages", ["bob", 3], b"{}")
    pipeline.state("pages").select(match={"day": 1}).plan_clear().apply()
    assert [tuple(each.key) for each in pipeline.diff("bob")] == [("bob", 1)]
    summary = pipeline.plan_restore("bob").summary
    assert (summary.created, summary.deleted) == (1, 0)


def test_a_restore_of_one_user_leaves_the_others(pipeline, users):
    pipeline.snapshot("all")
    pipeline.state("*").select().plan_clear(with_timers=True).apply()
    pipeline.plan_restore("all", match={"user": "cy"}, with_timers=True).apply()
    assert {key["user"] for key, _ in pipeline.state("pages").select()} == {"cy"}
    assert set(users.triggers()) == {"cy1", "cy2"}
    with pytest.raises(flowstate.UsageError, match="key alone"):
        pipeline.plan_restore("all", older_than=timedelta(days=1))


def test_a_line_about_an_old_state_does_not_half_expire_its_key(cli, users):
    line = b'{"state": "visits/profile", "key": ["bob", 1]}'
    assert tally(cli.commit("clear", P, "visits/*", "--older-than", "30d", "--keys", "-", stdin=line)) == {}


def test_the_keys_to_redo_are_only_the_rows_that_were_skipped(cli, users):
    lines = b'{"state": "visits/pages", "key": ["bob", 1]}\n{"state": "ledger/balance", "key": [6]}'
    cli("clear", P, "*", "--keys", "-", "--plan", "p", stdin=lines)
    users.put_payload("visits", "/pages", ["bob", 1], b"1")
    cli("apply", "p", "--skip-conflicts", "--commit", status=4)
    (redo,) = cli.folder.glob("**/*.skipped.jsonl")
    assert tally(cli.commit("clear", P, "*", "--keys", redo)) == {"deleted": 1}
    assert users.payload("visits", "/profile", "bob", 1)


def test_a_rehearsal_on_a_partial_snapshot_can_be_compared_and_restored(cli, users):
    cli("snapshot", P, "s", "--match", "user=bob")
    shutil.copy(cli.folder / "s", "t")
    cli.commit("clear", "t", "pages", "--all")
    assert len(cli.lines("diff", "s", "t", status=1)) == 2
    assert cli.commit("restore", "t", "s")["created"] == 2


@given(st.integers(1, 9999), st.sampled_from([("s", 1), ("m", 60), ("h", 3600), ("d", 86_400)]))
def test_a_span_is_ago_for_an_age_and_signed_for_a_timer(count, unit):
    now, text, seconds = 1_800_000_000, f"{count}{unit[0]}", count * unit[1]
    assert times.parse_age(text, now) == times.parse_trigger(f"-{text}", now) == now - seconds
    assert times.parse_trigger(f"+{text}", now) == now + seconds


@given(st.integers(1, 253_402_300_799))
def test_a_time_that_we_print_reads_back(seconds):
    assert times.parse_trigger(times.describe(seconds), 0) == seconds
