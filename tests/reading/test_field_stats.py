import pytest

from tests.harness import PROFILE, WORDS, P, put_word
from tests.shop import add_words


def stats(pipeline, *pairs):
    words = pipeline.state(WORDS, raw=True)
    for number, (before, _) in enumerate(pairs):
        words.select(keys=[f"k{number}"]).plan_set(before.encode()).apply()

    def rewrite(ctx, key):
        ctx.raw_state("word-state", key).set(pairs[int(key[0][1:])][1].encode())

    plan = pipeline.state(WORDS, yson=True).select(where='word[0] == "k"').plan_migrate(rewrite)
    return {(stat.field, stat.change): stat.keys for stat in plan.field_stats()}


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("{a={b=1;c=1}}", "{a={b=2;d=1}}", {("a/b", "changed"), ("a/c", "removed"), ("a/d", "added")}),
        ("{l=[{x=1};2]}", "{l=[{x=2};3;4]}", {("l", "changed")}),
        ("{l=[1u]}", "{l=[1]}", {("l", "retyped")}),
        ('{"a/b"=1}', '{"a/b"="1"}', {("a\\/b", "retyped")}),
        ("1", "2", {("", "changed")}),
        ("1", "", {("", "removed")}),
    ],
)
def test_a_change_is_counted_under_the_path_that_field_takes(pipeline, before, after, expected):
    assert stats(pipeline, (before, after)) == dict.fromkeys(expected, 1)


def test_fields_past_the_first_hundred_count_as_their_parent(pipeline):
    found = stats(pipeline, ("{m={}}", "{m={" + "".join(f"f{number}=1;" for number in range(150)) + "}}"))
    assert (len(found), found["m", "changed"]) == (101, 1)


def test_protobuf_fields_have_names(cli):
    cli("set", P, "counter/profile", "hello", *PROFILE, "--field", "name=Bo", "--plan", "p")
    assert cli.lines("history", "p", "--stat") == [
        {"state": "counter/profile", "field": "name", "change": "changed", "keys": 1, "example": ["hello"]}
    ]


def test_the_preview_of_a_large_run_shows_its_one_odd_change(cli, shop):
    add_words(shop, 200)
    put_word(shop, "odd", "{count=1; rare=1}")
    shown = cli("set", P, WORDS, "--all", "--unset", "rare", "--field", "count=-1", "--dry-run").out
    assert 'rare   removed     1 key  as in ["odd"]' in shown
    assert "- rare = 1" in shown


def test_a_change_that_a_later_page_reads_is_counted_once(pipeline, shop, small_pages):
    add_words(shop, 60)
    first = next(pipeline.state(WORDS).select().keys())

    def change_one_and_read_it(ctx, key):
        value = ctx.state("word-state", first).get()
        if key == first:
            value["count"] += 1

    (stat,) = pipeline.state(WORDS).select().plan_migrate(change_one_and_read_it).field_stats()
    assert (stat.field, stat.keys) == ("count", 1)
