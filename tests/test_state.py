import io
from pathlib import Path

import pytest
from yt import yson

import flowstate
from flowstate import Text
from tests import shop as sample
from tests.harness import WORDS, P, put_word, word
from tests.shop import add_words

PROFILE = f"{sample.DATA}/profile.proto:shop.Profile"


def test_get_gives_a_value_or_the_default(pipeline):
    words = pipeline.state(WORDS)
    assert (words.get("hello")["count"], words.get("nope"), words.get("nope", default=0)) == (3, None, 0)
    assert words.get("nope", Text("{n=1}")) == {"n": 1}
    assert pipeline.state("sketch", raw=True).get("hello") == b"\x08\x96\x01\xff\n"
    assert pipeline.state("counter/profile", proto=PROFILE).get("hello").name == "Ann"
    assert pipeline.state("cursor", partition=sample.PARTITION).get() == {"at": 9}


@pytest.mark.parametrize(
    "key",
    [
        ["ann", 7],
        {"user": "ann", "day": Text("7")},
        Text('["ann"; 7]'),
        [Text("ann"), Text("7")],
        ["ann", Text("7")],
    ],
)
def test_a_key_is_python_or_text(pipeline, key):
    assert pipeline.state("totals").get(key)["hits"] == 3


def test_text_that_get_gives_goes_back_unchanged(pipeline):
    profiles = pipeline.state("counter/profile", proto=flowstate.load_proto(PROFILE))
    for form in ("text", "json", "yson", "hex", "raw"):
        assert (
            profiles.select(keys=["hello"])
            .plan_set(profiles.get_text("hello", format=form))
            .summary.unchanged
            == 1
        )
    with pytest.raises(flowstate.NoValueError):
        profiles.get_text("nope")


def test_a_config_is_read_only_when_it_is_named(cli):
    cli.write("flowstate.toml", '[states.sketch]\nas = "raw"')
    assert flowstate.open(P).state("sketch").codec == "yson"
    assert flowstate.open(P, config="flowstate.toml").state("sketch").codec == "raw"


@pytest.mark.parametrize(
    "how",
    [
        lambda: {"where": "value['count'] > 7"},
        lambda: {"where": lambda key, value: value["count"] > 7},
        lambda: {"keys": ["w9", "w8", "w8", "nope"]},
        lambda: {"keys": (f"w{number}" for number in (8, 9))},
        lambda: {"keys": io.StringIO("w8\nw9")},
        lambda: {"keys": io.BytesIO("w8\nw9".encode("utf-16"))},
        lambda: {"keys": Path("keys.txt")},
    ],
)
def test_a_selection_can_be_read_more_than_once(pipeline, shop, how):
    add_words(shop, 10)
    Path("keys.txt").write_text("w8\nw9")
    keys = pipeline.state(WORDS).select(**how())
    assert sorted(key["word"] for key, _ in keys) == ["w8", "w9"]
    assert sorted(map(list, keys.keys())) == [["w8"], ["w9"]]


def test_no_keys_select_nothing_and_one_key_is_no_list(pipeline):
    words = pipeline.state(WORDS)
    assert words.select(keys=[]).plan_clear().summary.deleted == 0
    for wrong in ("hello", b"hello", {"word": "hello"}, 5):
        with pytest.raises(flowstate.UsageError, match="list of keys"):
            words.select(keys=wrong)


def test_a_prefix_and_a_limit_narrow_a_writer_too(pipeline, shop):
    for day in range(5):
        shop.put_payload("visits", "/pages", ["bob", day], b"1")
    assert pipeline.state("pages").select(prefix="bob", limit=3).plan_clear().summary.deleted == 3


def test_several_states_can_only_be_selected(pipeline):
    visits = pipeline.state("visits/*")
    assert [item.state for page in visits.select().pages() for item in page] == [
        "visits/pages",
        "visits/totals",
    ]
    with pytest.raises(flowstate.UsageError, match="one state"):
        visits.get(["ann", 7])


def test_a_field_keeps_its_type_and_a_whole_value_is_stored_as_it_is(pipeline, shop):
    balance = pipeline.state("ledger/balance").select(keys=[-5])
    balance.plan_set(fields={"cents": 7, "note": "7", "tags": Text("[a]")}).apply()
    assert (
        yson.dumps(shop.state("ledger", "/balance", -5))
        == b'{"cents"=7u;"open"=%true;"note"="7";"tags"=["a";];}'
    )
    balance.plan_set({"cents": 7}).apply()
    assert yson.dumps(shop.state("ledger", "/balance", -5)) == b'{"cents"=7;}'
    pipeline.state(WORDS).select(keys=["hello"]).plan_set(b"{ n=1 }").apply()
    assert shop.payload("counter", "/word-state", "hello") == b"{ n=1 }"


def test_an_edit_returns_its_value_or_changes_it_in_place(pipeline, shop):
    words = pipeline.state(WORDS)
    words.plan_edit("hello", lambda value: {"count": value["count"] + 1}).apply()
    words.plan_edit("hello", lambda value: value.update(count=value["count"] + 1)).apply()
    assert word(shop, "hello") == {"count": 5}
    assert words.plan_edit("new", lambda value: value, default={"count": 0}).summary.unchanged == 1


def test_a_change_while_the_editor_is_open_is_a_conflict(pipeline, shop):
    def slowly(value):
        put_word(shop, "hello", "{count=9}")
        return {"count": 4}

    with pytest.raises(flowstate.ConflictError):
        pipeline.state(WORDS).plan_edit("hello", slowly).apply()
    assert word(shop, "hello") == {"count": 9}


def test_watch_gives_each_value_with_its_change(pipeline, shop):
    seen = pipeline.state(WORDS).watch("hello", interval=0, count=2)
    assert next(seen).value["count"] == 3
    put_word(shop, "hello", "{count=4}")
    ((last),) = seen
    assert (last.change.before["count"], last.value) == (3, {"count": 4})


def test_results_are_named_as_the_json_fields_are(pipeline, cli, shop):
    shop.put_payload("counter", "/gone", ["k"], b"1")
    for command, results in (("stats", pipeline.stats()), ("check", list(pipeline.check()))):
        lines = cli.lines(command, P, status=int(command == "check"))
        assert [line["state"] for line in lines] == [result.state for result in results]
        assert all(hasattr(results[0], name) for name in lines[0])
    report = pipeline.inspect("visits", ["ann", 7])
    assert (report.states[0].value, report.timers[0].trigger_at.year) == ({"seen": ["/", "/cart"]}, 2030)


def test_the_librarys_errors_speak_of_its_arguments(pipeline, shop):
    attempts = {
        "undeclared=True": lambda: pipeline.state("counter/nope"),
        "raw=True": lambda: pipeline.state("sketch").get("hello"),
        "default=": lambda: pipeline.state(WORDS).select(keys=["new"]).plan_set(fields={"a": 1}),
        "max_changes": lambda: pipeline.state(WORDS).select().plan_clear().apply(max_changes=0),
        'allow="system-state"': lambda: (
            pipeline.state("reader/$active_source/v0").select().plan_clear().apply()
        ),
    }
    for argument, attempt in attempts.items():
        with pytest.raises(flowstate.FlowStateError, match=argument) as caught:
            attempt()
        assert "--" not in str(caught.value)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda words: words.select().plan_set(b""), "blank"),
        (lambda words: words.plan_edit("hello", lambda value: value.pop("count")), "one or the other"),
        (lambda words: words.select(prefix={"word": "hello"}), "match="),
        (lambda words: words.select(where=lambda value: True), "two arguments"),
        (lambda words: words.select().plan_set(fields="count=5"), "mapping"),
        (lambda words: words.select().plan_set(fields={"word": flowstate.Text("68", "hex")}), "no format"),
        (lambda words: words.select().plan_clear().apply(max_changes="5"), "max_changes"),
    ],
)
def test_a_call_that_could_mean_something_else_is_refused(pipeline, call, cause):
    with pytest.raises(flowstate.UsageError, match=cause):
        call(pipeline.state("word-state"))


def test_a_limit_bounds_the_keys_that_are_created(pipeline):
    assert pipeline.state("word-state").select(keys=["a", "b", "c"], limit=1).plan_set(1).summary.created == 1


def test_a_where_that_raises_is_the_cause_of_the_error(pipeline):
    with pytest.raises(flowstate.UserCodeError) as raised:
        list(pipeline.state("word-state").select(where=lambda key, value: value["missing"]))
    assert isinstance(raised.value.__cause__, KeyError)
