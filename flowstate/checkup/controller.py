"""The check `controller`: whether what a pipeline's controller says is what it has saved.

With no controller running, flowstate goes by the saved spec and run state alone, so those must be right.
"""

from __future__ import annotations

from flowstate import clock
from flowstate.checkup.diagnosis import Outcome
from flowstate.checkup.patient import Patient
from flowstate.flow import yson
from flowstate.flow.run_state import RunState
from flowstate.flow.spec import PipelineSpec
from flowstate.storage.cluster import ClusterStore

# A controller acts and saves every 5 s, so what it has saved may lag by that much.
_LOOKS, _PAUSE_SECONDS = 7, 2


def controller(patient: Patient) -> Outcome:
    """Check that the controller does not keep disagreeing with the spec and the run state that it has saved."""
    patient.check_is_there()
    live, saved = patient.store, patient.store.as_saved()
    has_spec_agreed = has_state_agreed = False
    for look in range(_LOOKS):
        clock.sleep(_PAUSE_SECONDS if look else 0)
        said, kept = live.run_state(), saved.run_state()
        if said.saved:
            PipelineSpec(patient.path, saved.spec())  # Without one that we can read, nothing works.
            return Outcome(
                "warning",
                f"No controller answers, as is usual when a pipeline is stopped. It was last saved as {_words(kept)}. "
                "flowstate goes by that, and cannot stop or start the pipeline.",
            )
        has_state_agreed |= said.current != "unknown" and _words(said) == _words(kept)
        has_spec_agreed = has_spec_agreed or _have_one_spec(live, saved)
        if has_state_agreed and has_spec_agreed:
            return Outcome(
                "ok", f"It says that the pipeline is {_words(said)}, and has saved that and its spec."
            )
    if has_spec_agreed and said.current == "unknown":
        return Outcome("warning", "It is still starting, and does not know the run state. Try again soon.")
    differences = [
        *([] if has_spec_agreed else ["its spec is not the saved one"]),
        *([] if has_state_agreed else [f"it says {_words(said)}, and has saved {_words(kept)}"]),
    ]
    return Outcome(
        "failed",
        f"For {(_LOOKS - 1) * _PAUSE_SECONDS} s, {', and '.join(differences)}. Write only while it is running: "
        "without it, flowstate goes by what is saved. Send this report to flowstate's maintainers.",
    )


def _words(state: RunState) -> str:
    """A run state in words, with where it is heading if that is elsewhere."""
    target = "working" if state.target == "completed" and state.current != "completed" else state.target
    return state.current + (f" (heading for {target})" if target not in ("", state.current) else "")


def _have_one_spec(live: ClusterStore, saved: ClusterStore) -> bool:
    """Whether two stores give the same spec. A newer controller may spell out defaults that the saved one lacks."""
    said, kept = (PipelineSpec(store.location.path, store.spec()) for store in (live, saved))
    return yson.same(said.node, kept.node) or (
        said.computations == kept.computations and live.versions().spec == saved.versions().spec
    )
