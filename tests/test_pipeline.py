import inspect
import os

import pytest
import yt.wrapper
from google.protobuf.duration_pb2 import Duration

import flowstate
from flowstate import limits
from tests.harness import WORDS, P, at, put_word, word
from tests.shop import build
from tests.standin import Cluster, serve


def test_a_batch_is_a_run_that_can_be_undone(pipeline, cli, shop):
    with pipeline.batch("counter") as ctx:
        ctx.state("word-state", "hello").get()["count"] += 1
        totals = ctx.computation("visits").external_state("/totals", ("ann", 7))
        totals.set(totals.to_builder().set("hits", totals["hits"] + 1).set("note", None).finish())
    assert (ctx.summary.updated, ctx.summary.status, word(shop, "hello")["count"]) == (2, "applied", 4)
    assert cli.json("get", P, "totals", "ann", "7") == {"hits": 4}
    cli.commit("undo", ctx.summary.run)
    assert word(shop, "hello")["count"] == 3


def test_an_exception_or_a_dry_run_writes_nothing(pipeline, shop):
    with pytest.raises(ValueError, match="declares no state"), pipeline.batch("counter") as ctx:
        ctx.state("word-state", "hello").clear()
        ctx.state("typo", "hello")
    with pipeline.batch("counter", dry_run=True) as ctx:
        ctx.state("word-state", "hello").clear()
    assert (ctx.summary.deleted, shop.cluster.rows_written) == (1, 0)


def test_a_batch_is_all_or_nothing(pipeline, shop, small_pages):
    shop.cluster.before = at("commit_transaction", lambda: put_word(shop, "k29", "9"))
    with pytest.raises(flowstate.ConflictError), pipeline.batch("counter") as ctx:
        for number in range(30):
            ctx.state("word-state", f"k{number}").set(number)
    assert shop.cluster.rows_written == 0


def test_a_batch_that_outgrows_a_transaction_deletes_last(pipeline, shop, small_pages, monkeypatch):
    monkeypatch.setattr(limits, "TRANSACTION_ROWS", 15)
    at_first_commit = []
    shop.cluster.after = at("commit_transaction", lambda: at_first_commit.append(word(shop, "hello")))
    with pipeline.batch("counter") as ctx:
        ctx.state("word-state", "hello").clear()
        for number in range(20):
            ctx.state("word-state", f"k{number}").set(number)
    assert (at_first_commit[0]["count"], word(shop, "hello")) == (3, None)


@pytest.mark.parametrize(
    "payload", [b"{\x01\x02n=\x02\x02;}", b"{ b=%nan; a=1u }", b"#", b"[" * 220 + b"]" * 220]
)
def test_a_value_that_was_only_read_is_not_rewritten(pipeline, shop, payload):
    put_word(shop, "k", payload)
    with pipeline.batch("counter") as ctx:
        assert ctx.state("word-state", "k").get() is not None
    assert (ctx.summary.unchanged, shop.cluster.rows_written) == (1, 0)


def test_a_value_that_cannot_be_stored_is_an_error_and_no_crash(pipeline):
    with pytest.raises(flowstate.UsageError, match="nests deeper"), pipeline.batch("counter") as ctx:
        value = ctx.state("word-state", "hello").get()
        value["self"] = value
    with pipeline.batch("counter") as ctx:
        for accessor, wrong in [
            (ctx.state("word-state", "k"), b"{oops"),
            (ctx.state("word-state", "k"), {1: 2}),
            (ctx.raw_state("sketch", "k"), "text"),
            (ctx.proto_state("profile", "k", Duration), {}),
        ]:
            with pytest.raises(flowstate.UsageError):
                accessor.set(wrong)


def test_an_accessor_cannot_be_used_after_its_batch(pipeline):
    with pipeline.batch("counter") as ctx:
        accessor = ctx.state("word-state", "hello")
    with pytest.raises(flowstate.UsageError, match="has ended"):
        accessor.clear()


def test_external_rows_read_as_in_the_sdk_and_joined_ones_are_read_only(pipeline):
    with pipeline.batch("visits") as ctx:
        totals = ctx.external_state("/totals", {"user": "ann", "day": 7})
        assert (totals["note"], totals.get("note"), totals.get("note", str), totals.get("extra")) == (
            "new",
            b"new",
            "new",
            None,
        )
        assert ("extra" in totals, totals.to_dict()) == (False, {"hits": 3, "note": "new"})
        country = ctx.joined_external_state("/country", "fr")
        assert country["title"] == "France"
        with pytest.raises(flowstate.ReadOnlyStateError):
            country.clear()


def test_a_pipeline_opened_read_only_refuses_to_write(shop):
    client = yt.wrapper.YtClient(os.environ.pop("YT_PROXY"))
    with (
        pytest.raises(flowstate.ReadOnlyStateError),
        flowstate.open(P, client=client, read_only=True) as pipeline,
        pipeline.batch("counter") as ctx,
    ):
        ctx.state("word-state", "hello").clear()
    assert client.config["proxy"]["retries"]["enable"]


def test_a_scan_yields_every_good_row_before_it_raises(pipeline, shop):
    put_word(shop, "bad", "{oops")
    seen = []
    with pytest.raises(flowstate.DecodeError):
        seen.extend((key["word"], value["count"]) for key, value in pipeline.scan(WORDS))
    assert seen == [("hello", 3)]
    assert [value.seconds for _, value in pipeline.scan("counter/profile", proto=Duration)] == [1]


@pytest.mark.parametrize("name", flowstate.__all__)
def test_every_public_name_has_a_docstring(name):
    public = getattr(flowstate, name)
    methods = [
        item for key, item in vars(public).items() if inspect.isfunction(item) and not key.startswith("_")
    ]
    assert all(item.__doc__ for item in [public, *methods])


def test_a_cleared_external_row_reads_as_empty(pipeline):
    with pipeline.batch("counter") as ctx:
        other = ctx.computation("visits")
        totals = other.external_state("totals", ("ann", 7))
        totals.clear()
        assert totals.to_dict() == {}
    assert other.summary.deleted == 1


def test_a_change_survives_a_read_through_another_codec(pipeline, shop):
    with pipeline.batch("counter") as ctx:
        ctx.state("word-state", "hello").get()["count"] += 1
        assert ctx.raw_state("word-state", "hello").get() == b'{"word"="hello";"count"=4;}'
    assert word(shop, "hello")["count"] == 4


def test_diff_refuses_a_wrong_path_before_it_is_iterated(pipeline):
    with pytest.raises(flowstate.UsageError):
        pipeline.diff("missing.flowstate")


def test_a_bare_path_of_a_table_or_a_snapshot_is_on_the_pipelines_cluster(shop, monkeypatch):
    address = f"{os.environ['YT_PROXY']}:{P}"
    monkeypatch.delenv("YT_PROXY")
    with flowstate.open(address) as pipeline:
        pipeline.snapshot("//home/shop/before")
        pipeline.state(WORDS).select().export("//home/shop/words")
        pipeline.state(WORDS).select(keys="//home/shop/words").plan_clear().apply()
        assert pipeline.plan_restore("//home/shop/before").summary.created == 1


def test_diff_takes_a_bare_path_for_the_default_clusters_and_not_for_its_first_sides(shop):
    other = build(Cluster())
    put_word(other, "hello", b"{count=99}")
    with serve(other.cluster) as address, flowstate.open(f"{address}:{P}") as pipeline:
        assert [found.key["word"] for found in pipeline.diff(P, WORDS)] == ["hello"]
