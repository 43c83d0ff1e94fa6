"""Flow's own SDK is the oracle for the accessor rules."""

import random

import pytest
from google.protobuf.duration_pb2 import Duration
from yt.yt.flow.library.python.companion import context, row, state
from yt.yt.flow.library.python.companion.test_harness import ComputationHarness, schema

import flowstate
from tests.harness import WORDS, P

COMMON = [
    "a.get()",
    "a.clear()",
    "a.read_only().get()",
    "a.read_only().clear()",
    "a.get() is a.read_only().get()",
]
STEPS = {
    "word-state": [
        *COMMON,
        "a.get_or_default(None)",
        "a.get_or_default({'n': 0})",
        "a.get_or_default({'n': 0}).update(n=1)",
        "a.get_or_default({'n': 0}).clear()",
        "a.read_only().get_or_default({'n': 7}).update(m=1)",
        "a.set({})",
        "a.set(kept)",
        "kept.update(late=1)",
        "a.set(b'{\"n\"=2;}')",
    ],
    "sketch": [*COMMON, "a.get_or_default(b'd')", "a.set(b'')", "a.set(b'\\x01')", "a.read_only().set(b'x')"],
    "profile": [
        *COMMON,
        "a.get_or_default()",
        "a.get_or_default(Duration(seconds=2))",
        "a.get_or_default(Duration(seconds=2)).Clear()",
        "setattr(a.get_or_default(), 'seconds', 3)",
        "setattr(a.read_only().get_or_default(), 'nanos', 4)",
        "a.set(Duration())",
        "a.set(Duration(seconds=1))",
    ],
}
STORED = {"word-state": b'{"n"=1;}', "sketch": b"\x01", "profile": b"\x08\x01"}


def play(accessor, steps):
    seen, kept = [], {"n": 5}
    for step in steps:
        try:
            seen.append(str(eval(step, {"a": accessor(), "Duration": Duration, "kept": kept})))
        except RuntimeError as error:
            seen.append(type(error).__name__)
    return seen


def with_the_sdk(name, stored, steps):
    key, holder = row.Payload(row.UnversionedRow(values=[])), state.StatesHolder(name)
    if stored:
        holder.load(key.row, state.State(state=stored))
    accessors = {
        "word-state": lambda: context.YsonStateAccessor(key, holder),
        "sketch": lambda: context.RawStateAccessor(key, holder),
        "profile": lambda: context.ProtoStateAccessor(key, holder, Duration),
    }
    seen = play(accessors[name], steps)
    holder.collect_modified()
    for _, entry in holder.modified_items():
        stored = None if entry.reset else entry.state or None
    return seen, stored


def with_flowstate(ctx, name, key, steps):
    accessors = {
        "word-state": lambda: ctx.state(name, key),
        "sketch": lambda: ctx.raw_state(name, key),
        "profile": lambda: ctx.proto_state(name, key, Duration),
    }
    return play(accessors[name], steps)


@pytest.mark.parametrize("name", STEPS)
def test_generated_calls_return_and_leave_what_the_sdk_does(shop, name):
    chance = random.Random(name)
    programs = {
        f"k{n}": (chance.choice([None, STORED[name]]), chance.choices(STEPS[name], k=chance.randint(1, 7)))
        for n in range(400)
    }
    for key, (stored, _) in programs.items():
        if stored:
            shop.put_payload("counter", f"/{name}", [key], stored)
    with flowstate.open(P) as pipeline, pipeline.batch("counter") as ctx:
        seen = {key: with_flowstate(ctx, name, key, steps) for key, (_, steps) in programs.items()}
    for key, program in programs.items():
        assert (seen[key], shop.payload("counter", f"/{name}", key)) == with_the_sdk(name, *program), program


def test_a_computation_counts_on_from_what_we_wrote_and_we_read_its_result(cli, shop):
    def count(message, output, ctx):
        ctx.state("word-state", message).get_or_default({"count": 0})["count"] += 1

    cli.commit("set", P, WORDS, "да", "--value", '{"word": "да", "count": 41}')
    words = schema(word="string")
    harness = ComputationHarness(
        count, streams={"words": words}, key_schema=words, internal_states={"word-state"}
    )
    key = harness.build_key(word="да")
    message = harness.build_message("words", key=key, word="да")
    with harness.processing(
        [message], internal_states={"word-state": {key: shop.payload("counter", "/word-state", "да")}}
    ) as result:
        shop.put_payload("counter", "/word-state", ["да"], result.internal_state_raw("word-state", key).state)
    with flowstate.open(P) as pipeline, pipeline.batch("counter") as ctx:
        assert ctx.state("word-state", message).get() == {"word": "да", "count": 42}
