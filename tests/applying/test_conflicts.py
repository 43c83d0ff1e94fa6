"""What a run checks beside its own rows, and what it advises when they have changed."""

import random
import struct

import pytest
from yt import yson

import flowstate
from flowstate import limits
from tests import shop as sample
from tests.applying.test_runs import one_batch
from tests.harness import WORDS, P, at, contents, put_word, tally, word
from tests.planning.test_migrate import INCREMENT, RENAME, migration
from tests.shop import add_words
from tests.standin import Cluster, serve
from tests.standin.flow import pack

COPY = 'ctx.state("word-state-v2", key).set(own.get()["count"])'


def key_files(cli):
    return sorted(cli.folder.glob("**/*.skipped*.jsonl"))


def test_retrying_a_half_applied_plan_from_another_home_never_advises_doubling(cli, shop, small_pages):
    add_words(shop, 30)
    cli(*migration(cli, INCREMENT), "--plan", "p.plan")
    one_batch(cli, shop, "apply", "p.plan")
    late = next(f"w{number}" for number in range(30) if word(shop, f"w{number}")["count"] == number)
    put_word(shop, late, "{count=100}")
    advice = cli("apply", "p.plan", "--commit", status=4, FLOWSTATE_HOME="fresh").err
    assert "10 of them already hold" in advice
    assert "Plan the change again" not in advice
    cli("apply", "p.plan", "--commit", "--skip-conflicts", status=4, FLOWSTATE_HOME="fresh")
    assert [path.read_text() for path in key_files(cli)] == [f'{{"key":["{late}"]}}\n']


def test_a_group_with_one_row_of_our_result_is_not_offered_for_redoing(cli, shop):
    cli(*migration(cli, f"{INCREMENT}\n{COPY}"), "--plan", "p.plan")
    put_word(shop, "hello", '{"word"="hello";"count"=4;}')
    put_word(shop, "hello", "99", "/word-state-v2")
    done = cli("apply", "p.plan", "--commit", "--skip-conflicts", status=4)
    assert ("--again" in done.err, key_files(cli)) == (False, [])


def test_a_committed_migration_checks_what_a_writing_group_only_read(cli, shop):
    add_words(shop, 2)
    shop.cluster.before = at("start_transaction", lambda: put_word(shop, "w1", "{count=9}"))
    summary = cli.commit(*migration(cli, COPY), "--skip-conflicts", status=4)
    assert (tally(summary), word(shop, "w1", "/word-state-v2")) == ({"created": 2, "conflicts": 1}, None)


def test_a_batch_checks_what_it_only_read_in_its_own_transaction(pipeline, shop):
    reads = []

    def race(request):
        if request.command == "start_transaction":
            put_word(shop, "hello", "{count=9}")
        reads.extend([request] if request.command == "lookup_rows" and b"hello" in request.body else [])

    shop.cluster.before = race
    with pytest.raises(flowstate.ConflictError, match="hello"), pipeline.batch("counter") as ctx:
        ctx.state("word-state", "copy").set(ctx.state("word-state", "hello").get())
    assert ("transaction_id" in reads[-1].parameters, shop.cluster.rows_written) == (True, 0)


@pytest.mark.parametrize(("title", "status"), [("France", 0), ("Gaul", 4)])
def test_a_value_read_on_another_cluster_is_checked_there(cli, shop, title, status):
    far = sample.build(Cluster())
    countries = far.cluster.tables["//home/shop/countries"]
    shop.cluster.before = at("start_transaction", lambda: countries.put({"code": "fr", "title": title}))
    body = 'own.set(ctx.computation("visits").joined_external_state("country", "fr")["title"])'
    with serve(far.cluster) as address:
        joiner = shop.spec["computations"]["visits"]["external_state_joiners"]["/country"]
        joiner["parameters"]["path"] = f'<cluster="{address}">//home/shop/countries'
        cli.commit(*migration(cli, body), status=status)


def test_apply_refuses_a_dropped_state_and_undo_does_not(cli, shop):
    declared = shop.spec["computations"]["counter"]["parameters"]["internal_states"]
    cli(*migration(cli, RENAME), "--plan", "p.plan")
    declared.remove("word-state-v2")
    assert "does not declare" in cli("apply", "p.plan", "--commit", status=3).err
    cli.commit("apply", "p.plan", "--undeclared")
    cli.commit("undo", "p.plan")
    assert (word(shop, "hello")["count"], word(shop, "hello", "/word-state-v2")) == (3, None)


def test_an_unreadable_run_may_be_this_migration_and_blocks_nothing_else(cli, shop):
    run = cli.commit("set", P, WORDS, "k", "--value", "{count=1}")["run"]
    cli.write("home/runs/20260101-000000-abcdef.run", b"torn")
    assert "20260101-000000-abcdef" in cli(*migration(cli, INCREMENT), "--commit", status=3).err
    cli.commit("undo", run)
    cli.commit(*migration(cli, INCREMENT), "--again")
    assert word(shop, "hello")["count"] == 4


def varint(number):
    digits = [number & 127]
    while number := number >> 7:
        digits.append(number & 127 | 128)
    return bytes(digits[::-1])


def test_a_row_that_has_outgrown_one_cell_is_put_back_as_it_was_stored(cli, shop):
    noise = random.Random(0).randbytes(limits.CELL_BYTES + 1000)
    target = yson.dumps({"payload": noise}, yson_format="binary")
    base, added = target[: limits.CELL_BYTES // 2], target[limits.CELL_BYTES // 2 :]
    sections = added, b"\x13%b\x01%b" % (varint(len(base)), varint(len(added))), b"\0"
    delta = (
        varint(len(target)) + b"\0" + b"".join(varint(len(part)) for part in sections) + b"".join(sections)
    )
    window = b"\x01" + varint(len(base)) + b"\0" + varint(len(delta)) + delta
    patch = struct.pack(">I", len(target)) + b"\xd6\xc3\xc4\0\0" + window
    cells = {"compressed": base, "compressed_patch": patch, "format": {"compression": "none"}}
    shop.put_row("counter", "/sketch", ["fat"], **cells)
    shop.put_row("counter", "/sketch", ["thin"], **pack({"payload": "1"}))
    cli("snapshot", P, "s.flowstate")
    run = cli.commit("clear", P, "sketch", "--all")["run"]
    assert max(len(change.before) for change in flowstate.find_run(run, raw=True).changes()) == len(noise)
    undo = cli.commit("undo", run)["run"]
    restored = contents(shop)
    cli.commit("undo", undo)
    cli.commit("restore", P, "s.flowstate")
    assert contents(shop) == restored
    assert cli("get", P, "sketch", "fat", "--as", "raw").stdout == noise
