from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from yt import yson

from flowstate.reading import heaviest
from flowstate.values.proto.sizes import field_sizes
from tests.harness import PROFILE, WORDS, P, put_word
from tests.shop import add_words
from tests.values.tickets import Ticket


def fields(line):
    return {field["field"]: (field["keys"], field["bytes"], field["types"]) for field in line["fields"]}


def test_an_option_that_is_not_given_adds_nothing(cli):
    (line,) = cli.lines("stats", P, WORDS)
    assert list(line) == ["state", "kind", "keys", "bytes", "largest", "histogram"]
    assert cli("stats", P, "visits/*").out.splitlines()[-1].startswith("Total: 3 states · 2 keys · ")


def test_fields_are_counted_by_type_with_the_largest_first(cli, shop):
    put_word(shop, "odd", yson.dumps({"count": "7", "log": ["x" * 100] * 5}))
    put_word(shop, "unsigned", b'{count=<unit=ms>5u; "caf\\xe9"=#}')
    put_word(shop, "scalar", b"2.5")
    (line,) = cli.lines("stats", P, WORDS, "--fields")
    assert next(iter(fields(line).items())) == ("log", (1, len('"log"=[];') + 5 * 103, {"list": 1}))
    assert fields(line)["count"][2] == {"int64": 1, "string": 1, "uint64": 1}
    assert (fields(line)[""], fields(line)["caf\\xe9"][2]) == ((1, 3, {"double": 1}), {"null": 1})
    assert "exact" not in line


@pytest.mark.parametrize("form", ["text", "binary"])
@pytest.mark.parametrize("packed", [False, True])
def test_fields_add_up_to_the_payload(pipeline, shop, form, packed):
    payload = yson.dumps({"имя": "зоя" * 50, "at": [1, 2.0, {"a": None}]}, yson_format=form)
    shop.put_payload("counter", "/word-state-v2", ["k"], payload, packed)
    (stats,) = pipeline.stats("word-state-v2", fields=True)
    assert sum(field.bytes for field in stats.fields) == len(payload) - len("{}")


def test_the_fields_of_an_external_state_add_up_to_its_size(pipeline):
    (stats,) = pipeline.stats("totals", fields=True)
    assert ([(field.field, field.bytes) for field in stats.fields], stats.bytes) == (
        [("hits", 8), ("note", 3)],
        11,
    )


def test_protobuf_fields_have_their_bytes_on_the_wire(cli):
    (line,) = cli.lines("stats", P, "counter/profile", *PROFILE, "--fields")
    assert fields(line) == {
        "name": (1, 5, {"string": 1}),
        "(unknown field 99)": (1, 3, {"unknown": 1}),
        "count": (1, 2, {"uint64": 1}),
    }


@given(st.integers(-(2**63), 2**63 - 1), st.lists(st.text(max_size=200), max_size=3), st.lists(st.floats()))
def test_protobuf_fields_add_up_to_the_payload(number, parts, ratios):
    ticket = Ticket(serial_number=number, parts=parts, ratios=ratios, limit=1, parent={"parts": parts})
    payload = ticket.SerializeToString() + b"\xbb\x3e\x08\x01\xbc\x3e"  # An unknown group.
    assert sum(size for _, size, _ in field_sizes(Ticket.DESCRIPTOR, payload)) == len(payload)


def test_a_row_that_does_not_decode_is_named_and_the_rest_are_counted(cli, shop):
    put_word(shop, "broken", b"{oops")
    done = cli("stats", P, WORDS, "--fields", status=5)
    assert "broken" in done.err
    assert "lower bounds" in done.out
    (line,) = cli.lines("stats", P, WORDS, "--fields", status=5)
    assert (line["keys"], line["exact"], line["undecodable"], len(line["fields"])) == (2, False, 1, 2)


def test_a_survey_takes_a_payload_with_no_codec_as_bytes(cli):
    found = {line["state"]: line for line in cli.lines("stats", P, "--fields")}
    assert fields(found["counter/sketch"]) == {"": (1, 5, {"raw": 1})}
    assert fields(found["ledger/balance"])["cents"][2] == {"uint64": 2}
    assert "--as raw" in cli("stats", P, "sketch", "--fields", status=5).err


def test_each_key_is_in_one_age_bucket_on_a_cluster_and_in_a_snapshot(cli, shop):
    for day, age in enumerate([-1, 0.5, 6.9, 7.1, 100]):
        shop.put_payload("visits", "/pages", ["bob", day], b"1", days_ago=age)
    cli("snapshot", P, "s.flowstate")
    for address in (P, "s.flowstate"):
        (line,) = cli.lines("stats", address, "pages", "--ages")
        ages = [(age["within_days"], age["keys"]) for age in line["ages"]]
        assert ages == [(1, 2), (7, 1), (30, 1), (90, 0), (365, 1), (None, 1)]
        assert sum(age["bytes"] for age in line["ages"]) == line["bytes"]


def test_groups_are_the_twenty_largest_of_the_selection(cli, shop):
    for day in range(30):
        for user in ("bob", "eve"):
            shop.put_payload("visits", "/pages", [user, day], b"1" * (day + 1))
    (line,) = cli.lines("stats", P, "pages", "--by", "day", "--match", "user=bob")
    assert [(group["value"], group["keys"]) for group in line["groups"]] == [
        (day, 1) for day in range(29, 9, -1)
    ]
    assert "exact" not in line


def test_a_column_must_be_in_some_key(cli, shop):
    grouped = {line["state"] for line in cli.lines("stats", P, "--by", "user") if "groups" in line}
    assert grouped == {"visits/pages", "visits/totals"}
    assert 'Did you mean "user"' in cli("stats", P, "pages", "--by", "usr", status=2).err


def test_endless_names_are_bounded_and_said_to_be(cli, shop, monkeypatch):
    put_word(shop, "ids", yson.dumps({f"id{number}": 1 for number in range(1500)}))
    (line,) = cli.lines("stats", P, WORDS, "--fields")
    assert (len(line["fields"]), line["exact"]) == (1000, False)
    monkeypatch.setattr(heaviest, "MOST_NAMES", 40)
    add_words(shop, 200)
    (line,) = cli.lines("stats", P, WORDS, "--by", "word")
    assert (line["groups"][0]["value"], line["exact"]) == ("ids", False)


@given(st.lists(st.tuples(st.integers(0, 60), st.integers(1, 50)), min_size=50, max_size=300))
def test_a_heavy_name_is_kept_however_thinly_it_is_spread(weights):
    counts, truth = heaviest.Heaviest(), Counter()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(heaviest, "MOST_NAMES", 20)
        for name, size in (pair for weight in weights for pair in (weight, ("whale", 10))):
            counts.add(name, 1, size)
            truth[name] += size
    kept = dict(counts.top(100))
    assert len(kept) <= 20
    assert "whale" in kept
    assert all(count.bytes <= truth[name] <= count.bytes + count.missed for name, count in kept.items())


def test_a_stored_name_cannot_act_on_the_terminal(cli, shop):
    put_word(shop, "\x1b[2J", yson.dumps({"\x1b]0;title\x07\n": 1}))
    shown = cli("stats", P, WORDS, "--fields", "--by", "word").out
    assert "\x1b" not in shown
    assert "\\x1B]0;title\\x07\\x0A  " in shown
