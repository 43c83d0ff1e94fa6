import pytest
from yt import yson

from tests.harness import PROFILE, WORDS, P, put_word, tally, word
from tests.shop import add_words


def test_an_empty_encoding_deletes(cli, shop):
    shop.put_payload("counter", "/profile", ["plain"], b"\x08\x01")
    for change in (
        ["sketch", "hello", "--as", "raw", "--value", ""],
        ["counter/profile", "plain", *PROFILE, "--value", "{}"],
        ["totals", "ann", "7", "--unset", "hits", "--unset", "note"],
    ):
        assert tally(cli.commit("set", P, *change)) == {"deleted": 1}


@pytest.mark.parametrize("value", ["{}", "[]", "0", '""', "%false", "#"])
def test_a_falsy_value_is_a_value(cli, shop, value):
    cli.commit("set", P, WORDS, "hello", "--value", value)
    assert shop.payload("counter", "/word-state", "hello") == value.encode()
    assert cli("get", P, WORDS, "hello").out == f"{value}\n"


def test_untouched_default_creates_no_row(cli, shop):
    default = (P, WORDS, "new", "--default", "{count=0}")
    assert cli.json("get", *default) == {"count": 0}
    assert tally(cli.commit("set", *default, "--field", "count=0")) == {"unchanged": 1}
    assert "--default" in cli("set", P, WORDS, "new", "--field", "count=1", "--commit", status=1).err
    assert tally(cli.commit("set", *default, "--field", "count=1")) == {"created": 1}


def test_a_value_that_decodes_the_same_is_not_written_and_binary_stays_binary(cli, shop):
    put_word(shop, "k", yson.dumps({"a": 1, "b": 2}, yson_format="binary"))
    assert tally(cli.commit("set", P, WORDS, "k", "--value", "{b=2;a=1}")) == {"unchanged": 1}
    assert (
        "changes type from int64 to uint64"
        in cli("set", P, WORDS, "k", "--value", "{a=1u;b=2}", "--commit").out
    )
    assert shop.payload("counter", "/word-state", "k") == yson.dumps(
        {"a": yson.YsonUint64(1), "b": 2}, yson_format="binary"
    )


def test_blank_input_never_deletes_many_keys(cli, shop):
    assert "blank" in cli("set", P, "sketch", "--all", "--as", "raw", "--value", "", "--commit", status=2).err
    assert shop.cluster.rows_written == 0


def test_a_bad_row_stops_a_writer_that_needs_it_and_no_other(cli, shop):
    put_word(shop, "bad", "{oops")
    shop.put_row("counter", "/word-state", ["worse"], compressed=b"junk")
    done = cli("set", P, WORDS, "--all", "--field", "count=0", "--commit", status=5)
    assert ("bad" in done.err, "worse" in done.err, shop.cluster.rows_written) == (True, True, 0)
    assert tally(cli.commit("set", P, WORDS, "--where", 'word != "hello"', "--value", "1")) == {"updated": 2}


def test_a_writer_needs_a_key_or_a_selection(cli, shop):
    for arguments in ([], ["hello", "--all"], ["--dryrun"], ["hello", "--key", "[a]"]):
        cli("clear", P, WORDS, *arguments, "--commit", status=2)
    assert tally(cli.commit("clear", P, WORDS, "--keys", "-")) == {}
    assert word(shop, "hello")


@pytest.mark.parametrize("selection", [["--prefix", "ann"], ["ann", "7"], ["--keys", "-"]])
def test_one_user_is_erased_from_every_state_without_reading_the_others(cli, shop, selection):
    for number in range(500):
        shop.put_payload("visits", "/pages", [f"user{number}", 7], b"{}")
    shop.put_payload("visits", "/forgotten", ["ann", 7], b"1")
    done = cli("clear", P, "visits/*", *selection, "--commit", stdin=b"ann,7")
    assert "3 deleted" in done.out
    assert "timers" in done.err
    assert shop.cluster.rows_read < 30


def test_a_preview_of_many_keys_is_a_sample_with_every_type_change(cli, shop):
    add_words(shop, 100)
    put_word(shop, "odd", "{count=1u}")
    shown = cli("set", P, WORDS, "--all", "--unset", "count", "--field", "count=-1", "--dry-run").out
    assert "count changes type from uint64 to int64, in 1 key" in shown
    assert len(shown.splitlines()) <= 30


def test_a_field_of_an_external_row_starts_from_an_empty_row(cli):
    assert tally(cli.commit("set", P, "totals", "bob", "1", "--field", "hits=1")) == {"created": 1}
    assert cli.json("get", P, "totals", "bob", "1") == {"hits": 1}


@pytest.mark.parametrize(
    "arguments",
    [
        [WORDS, "--where", "False", "--where", "True"],
        [WORDS, "--key", "[a]", "--key", "[hello]"],
        ["cursor", "--partition", "a1-b2-c3-d4", "--keys", "-"],
        ["cursor", "--key", '{"$stored": "5"}'],
        ["ledger/\udcff", "1"],
    ],
)
def test_arguments_that_could_select_more_than_was_meant_are_refused(cli, shop, arguments):
    cli("clear", P, *arguments, "--commit", status=2)
    assert shop.cluster.rows_written == 0


def test_named_keys_that_hold_nothing_are_pointed_out(cli):
    assert (
        '["helo"] has no value' in cli("clear", P, WORDS, "--keys", "-", "--commit", stdin=b"hello\nhelo").err
    )


def test_writing_yson_over_other_bytes_is_pointed_out(cli):
    assert (
        "from protobuf to yson"
        in cli("set", P, "counter/profile", "hello", "--value", "{a=1}", "--dry-run").out
    )
