from dataclasses import astuple

import pytest

from flowstate.flow import yson
from flowstate.flow.columns import Column
from flowstate.flow.run_state import RunState
from flowstate.flow.spec import PipelineSpec, packs_new_rows, split_label
from flowstate.states import kinds

SPEC = PipelineSpec(
    "//p",
    yson.loads(b"""{computations={
        a={computation_class_name="NCompanion::T"; parameters={internal_states=[s; "/x/y"]};
           group_by_schema=[{name=id; type_v3={type_name=optional; item=int32}}]};
        b={computation_class_name=TNative;
           state_joiners={peek={computation_id=a; state_name=s}};
           external_state_managers={m={class_name=TMine; parameters={path="<cluster=far>//m"}}};
           external_state_joiners={j={parameters={path="<cluster=far>//j"}};
                                   k={parameters={path=<cluster=near>"//k"}}}}}}"""),
)
STATES = {state.label: state for state in [*kinds.declared(SPEC), kinds.stored(SPEC, "b", "/*")]}


def test_every_kind_of_state_is_listed():
    found = {label: state.kind for label, state in STATES.items()}
    joined = dict.fromkeys(["b/j", "b/k", "b/peek"], "joined")
    assert found == {"a/s": "internal", "a/x/y": "internal", "b/m": "external", "b/*": "native"} | joined


def test_a_joiner_honours_the_cluster_of_its_path_and_a_manager_does_not():
    tables = [(STATES[label].table.cluster, STATES[label].table.path) for label in ("b/j", "b/k", "b/m")]
    assert tables == [("far", "//j"), ("near", "//k"), ("", "//m")]


def test_a_state_joiner_is_the_rows_of_its_source():
    assert STATES["b/peek"].address == STATES["a/s"].address
    assert STATES["b/peek"].key.columns == (Column("id", "int32"),)


def test_only_a_companions_own_states_have_an_envelope():
    layouts = [
        kinds.stored(SPEC, *name).layout
        for name in [("a", "/s"), ("a", "/$offsets"), ("b", "/s"), ("gone", "/s")]
    ]
    assert layouts == ["envelope", "bare", "bare", "bare"]


@pytest.mark.parametrize("label", STATES)
def test_a_state_survives_being_recorded(label):
    state = STATES[label]
    parsed = kinds.parse(yson.loads(yson.dumps(state.describe())))
    assert (type(parsed), astuple(parsed)) == (type(state), astuple(state))


def test_an_override_decides_whether_new_rows_are_packed():
    manager = {"format": {"compress": "true"}, "format_overrides": {"/s": {"compress": "false"}}}
    dynamic = {"computations": {"a": {"state_manager": manager}}}
    assert [packs_new_rows(dynamic, *split_label(label)) for label in ("a/s", "a/x/y", "b/*")] == [
        False,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("current", "target", "effective", "at_rest"),
    [
        ("stopped", "completed", "starting", False),
        ("paused", "completed", "starting", False),
        ("paused", "stopped", "starting", False),
        ("paused", "paused", "paused", False),
        ("stopped", "paused", "stopped", True),
        ("completed", "completed", "completed", True),
    ],
)
def test_the_run_state_counts_where_the_pipeline_is_heading(current, target, effective, at_rest):
    state = RunState(current, target)
    assert (state.effective, state.at_rest) == (effective, at_rest)
