"""The public signatures are plain to `help()`, an editor and a type checker."""

import contextlib
import inspect
import subprocess
import sys

import pytest

import flowstate
import flowstate.testing
from flowstate import Pipeline, Selection, State, Timers
from flowstate.applying.options import WriteOptions
from flowstate.selecting.criteria import Criteria
from flowstate.selecting.timer_scan import TimerCriteria
from flowstate.settings import Settings
from tests.harness import WORDS, P
from tests.manual import ROOT

SELECTING = {
    "keys": ["hello"],
    "prefix": ["a"],
    "match": {"word": "b"},
    "where": "True",
    "older_than": "1d",
    "newer_than": "2d",
    "sample": 0.5,
    "shard": "0/2",
    "limit": 3,
}
READING = {"yson": True, "raw": True, "proto": "a.proto:B", "include": ["protos"], "undeclared": True}
OF_TIMERS = {"stream": "s", "id": "m1", "due_before": "+1h", "due_after": "+2h", "orphans": True}
WRITING = {
    "force": True,
    "skip_conflicts": True,
    "max_changes": 5,
    "again": True,
    "restart": True,
    "stop": True,
}

# Each call that repeats a list of arguments, with what else it needs.
SCANS = {
    Pipeline.stats: lambda pipeline: [pipeline],
    Pipeline.check: lambda pipeline: [pipeline],
    Pipeline.snapshot: lambda pipeline: [pipeline, "no/folder/s.flowstate"],
    Pipeline.diff: lambda pipeline: [pipeline, "missing"],
    Pipeline.plan_restore: lambda pipeline: [pipeline, "missing"],
}
TIMERS = {Pipeline.timers: lambda pipeline: [pipeline], Timers.select: lambda pipeline: [pipeline.timers()]}
SELECTORS = {
    State.select: lambda pipeline: [pipeline.state(WORDS)],
    Selection.select: lambda pipeline: [pipeline.state(WORDS).select()],
    **TIMERS,
    **SCANS,
}
READERS = {
    Pipeline.state: lambda pipeline: [pipeline, WORDS],
    Pipeline.inspect: lambda pipeline: [pipeline, "counter", "hello"],
    **SCANS,
}


def public_callables():
    found = {f"testing.{name}": getattr(flowstate.testing, name) for name in flowstate.testing.__all__}
    for name in flowstate.__all__:
        found[name] = thing = getattr(flowstate, name)
        members = inspect.getmembers(thing) if inspect.isclass(thing) else []
        found |= {
            f"{name}.{own}": getattr(member, "fget", member)
            for own, member in members
            if not own.startswith("_") and (inspect.isfunction(member) or isinstance(member, property))
        }
    return found


def parameters(call, names):
    return [one for one in inspect.signature(call).parameters.values() if one.name in names]


def spy(monkeypatch, owner, name):
    """The arguments of the last call of a method, by name. The method still runs."""
    seen, original = {}, getattr(owner, name)

    def record(*arguments, **named):
        seen.update(inspect.signature(original).bind(*arguments, **named).arguments)
        return original(*arguments, **named)

    monkeypatch.setattr(owner, name, record)
    return seen


def test_no_public_callable_hides_its_arguments():
    ours = {
        name: getattr(one, "__init__", one) if inspect.isclass(one) else one
        for name, one in public_callables().items()
    }
    hidden = [
        name
        for name, one in ours.items()
        if inspect.isfunction(one) and inspect.getfullargspec(inspect.unwrap(one)).varkw
    ]
    assert hidden == []


def test_every_public_callable_has_a_docstring():
    assert [name for name, one in public_callables().items() if not one.__doc__] == []


@pytest.mark.parametrize("call", {**SELECTORS, **READERS}, ids=lambda call: call.__qualname__)
def test_a_misspelled_argument_names_the_call(call, pipeline):
    with pytest.raises(TypeError, match=rf"{call.__qualname__}\(\) .* 'older_then'"):
        call(*(SELECTORS | READERS)[call](pipeline), older_then="30d")


@pytest.mark.parametrize(
    ("names", "calls"),
    [(SELECTING, [*SELECTORS]), (READING, [*READERS, flowstate.find_run]), (OF_TIMERS, [*TIMERS])],
)
def test_a_repeated_list_of_arguments_is_the_same_everywhere(names, calls):
    assert [one.name for one in parameters(calls[0], names)] == list(names)
    for call in calls:
        assert parameters(call, names) == parameters(calls[0], names), call


def test_the_lists_have_every_argument_that_there_is():
    assert list(inspect.signature(Criteria.parse).parameters) == list(SELECTING)
    assert list(inspect.signature(Settings.catalog).parameters) == ["self", "store", *READING]


@pytest.mark.parametrize("call", SELECTORS, ids=lambda call: call.__qualname__)
def test_each_selecting_argument_is_passed_on(call, pipeline, monkeypatch):
    seen = spy(monkeypatch, Criteria, "parse")
    with contextlib.suppress(flowstate.UsageError):
        call(*SELECTORS[call](pipeline), **SELECTING)
    assert seen == SELECTING


@pytest.mark.parametrize("call", TIMERS, ids=lambda call: call.__qualname__)
def test_each_argument_about_timers_is_passed_on(call, pipeline, monkeypatch):
    seen = spy(monkeypatch, TimerCriteria, "parse")
    call(*TIMERS[call](pipeline), **OF_TIMERS)
    assert list(seen.values()) == list(OF_TIMERS.values())


@pytest.mark.parametrize("call", READERS, ids=lambda call: call.__qualname__)
def test_each_reading_argument_is_passed_on(call, shop, monkeypatch):
    seen = spy(monkeypatch, Settings, "catalog")
    with flowstate.open(P) as pipeline:
        for name, value in READING.items():
            with contextlib.suppress(flowstate.UsageError):
                call(*READERS[call](pipeline), **{name: value})
            assert {own: seen[own] for own in READING if seen[own]} == {name: value}


def test_a_found_run_takes_each_reading_argument(pipeline, monkeypatch):
    run = pipeline.state(WORDS).select().plan_clear().apply()
    seen = spy(monkeypatch, Settings, "codecs")
    for name, value in READING.items():
        seen["undeclared"] = flowstate.find_run(run.id, **{name: value})._undeclared
        assert {own: seen[own] for own in READING if seen[own]} == {name: value}


@pytest.mark.parametrize("method", ["check", "apply"])
def test_each_writing_argument_is_passed_on(method, pipeline, monkeypatch):
    plan, seen = (
        pipeline.state(WORDS).select(keys=[]).plan_clear(),
        spy(monkeypatch, WriteOptions, "__init__"),
    )
    for name, value in WRITING.items():
        getattr(plan, method)(**{name: value})
        assert {own: seen[own] for own in WRITING if seen[own]} == {name: value}


def test_a_run_state_that_flow_adds_later_is_passed_through(pipeline, shop):
    shop.set_run_state("hibernating")
    assert pipeline.run_state == "hibernating"


def test_a_type_checker_finds_a_misspelled_word(tmp_path):
    pytest.importorskip("mypy")
    words = {
        "run.status": "applied",
        "run.summary.status": "planned",
        "pipeline.run_state": "working",
        "pipeline.states()[0].kind": "external",
        "pipeline.stats()[0].kind": "native",
        "pipeline.inspect('c', 1).states[0].codec": "protobuf",
        "pipeline.state('s').codec": "raw",
        "next(pipeline.check()).problem": "bad-key",
        "next(run.changes()).written": "maybe",
        "run.field_stats()[0].change": "retyped",
    }
    right = [
        "import flowstate",
        "pipeline, allowed = flowstate.open('p'), ['split-groups']",
        "run = pipeline.state('s').select(older_than='30d').select(limit=1).plan_clear().apply(allow=allowed)",
        *(f"print({value} == {word!r})" for value, word in words.items()),
    ]
    wrong = [*(f"print({value} == {word[1:]!r})" for value, word in words.items()), "pipeline.stats(limt=1)"]
    (program := tmp_path / "program.py").write_text("\n".join(right + wrong))
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", program]
    lines = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.splitlines()
    flagged = [int(line.split(":")[1]) - len(right) for line in lines if ": error:" in line]
    assert flagged == list(range(1, len(wrong) + 1)), lines
