"""Runs: the list of them, and the changes of one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from flowstate import DecodeError, Difference, Run
from flowstate.cli.terminal import Terminal
from flowstate.cli.views import layout
from flowstate.reporting import first_few
from flowstate.values import key_text, printing, times


def show_history(terminal: Terminal, runs: Sequence[Run]) -> None:
    if terminal.form != "text":
        terminal.records(list(map(_run_record, runs)))
    elif not runs:
        terminal.note("There are no runs yet. Every write makes one.")
    else:
        rows = [
            [f"{run.id}", f"{run.status}", run.command, first_few(run.states, 2), run.location]
            for run in runs
        ]
        # A run's id holds its time.
        terminal.show(
            layout.table(terminal.out, ["RUN (UTC)", "STATUS", "COMMAND", "STATES", "PIPELINE"], rows)
        )


def _run_record(run: Run) -> dict[str, Any]:
    fields = {name: getattr(run, name) for name in ("status", "command", "pipeline", "states", "cluster")}
    return {"run": run.id} | fields | {"time": times.iso(run.time), "undoes": run.undoes}


def show_run(terminal: Terminal, run: Run) -> None:
    if terminal.form == "text":
        outline, summary = run.preview(sample=0), run.summary
        written = "" if summary.status == "planned" else f", with {summary.text(are_written=True)}"
        heading = terminal.out.paint(f"Run {run.id} is {summary.status}{written}", "bold")
        terminal.show([heading, *terminal.out.paint_diff(outline)])
    show_differences(terminal, run.changes())


def show_differences(terminal: Terminal, differences: Iterable[Difference]) -> int:
    """Print each difference as it comes, and return how many were shown."""
    count = 0
    for difference in differences:
        count += 1
        if terminal.form == "text":
            terminal.show(terminal.out.paint_diff(difference.text(terminal.out.diff_width)))
        else:
            terminal.records([_difference_record(difference)])
        if terminal.out.is_closed:
            break
    return count


def _difference_record(difference: Difference) -> dict[str, Any]:
    sides = {"before": difference.before, "after": difference.after}
    values = {side: _view(value) for side, value in sides.items() if value is not None}
    timer = {} if difference.message_id is None else {"message_id": difference.message_id}
    return {"state": difference.state} | key_text.fields_of(difference.key) | timer | values


def _view(value: Any) -> Any:
    """A message that has no JSON form is shown as its bytes, so that it hides no other change."""
    try:
        return printing.view(value)
    except DecodeError:
        return printing.view(value.SerializePartialToString())
