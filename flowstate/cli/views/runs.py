"""The output of `history` and `diff`: the list of runs, a run's counts by field, and changes key by key."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from flowstate import DecodeError, Difference, FieldStat, Run
from flowstate.cli.terminal import Terminal
from flowstate.cli.views import layout
from flowstate.reporting import first_few
from flowstate.values import fields, key_text, printing, times


def show_history(terminal: Terminal, runs: Sequence[Run]) -> None:
    if terminal.form != "text":
        terminal.records(list(map(_run_record, runs)))
    elif not runs:
        terminal.note("There are no runs yet. Every write makes one.")
    else:
        # A run's id holds its time.
        titles = ["RUN (UTC)", "STATUS", "COMMAND", "USER", "STATES", "PIPELINE", "MESSAGE"]
        columns = len(titles) if any(run.message for run in runs) else -1
        terminal.show(layout.table(terminal.out, titles[:columns], [_run_row(run)[:columns] for run in runs]))


def _run_row(run: Run) -> list[str]:
    status = f"{run.status}, forgotten" if run.forgotten else f"{run.status}"
    return [
        f"{run.id}",
        status,
        run.command,
        run.user or "",
        first_few(run.states, 2),
        run.location,
        printing.safe(run.message or ""),
    ]


def _run_record(run: Run) -> dict[str, Any]:
    fields = {name: getattr(run, name) for name in ("status", "command", "pipeline", "states", "cluster")}
    about = {name: getattr(run, name) for name in ("undoes", "user", "host", "message", "forgotten")}
    return {"run": run.id} | fields | {"time": times.iso(run.time)} | about


def show_field_stats(terminal: Terminal, stats: Sequence[FieldStat]) -> None:
    if terminal.form != "text":
        examples = [next(iter(key_text.fields_of(stat.example).values())) for stat in stats]
        terminal.records([vars(stat) | {"example": key} for stat, key in zip(stats, examples, strict=True)])
        return
    rows = [
        [
            stat.state,
            fields.field_label(stat.field),
            stat.change,
            f"{stat.keys:,}",
            key_text.values(stat.example),
        ]
        for stat in stats
    ]
    terminal.show(layout.table(terminal.out, ["STATE", "FIELD", "CHANGE", "KEYS", "EXAMPLE"], rows))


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
    written = {} if difference.written is None else {"written": difference.written}
    return {"state": difference.state} | key_text.fields_of(difference.key) | timer | values | written


def _view(value: Any) -> Any:
    """A value as JSON and YSON output show it. A message with no JSON form is its bytes, so that output goes on."""
    try:
        return printing.view(value)
    except DecodeError:
        return printing.view(value.SerializePartialToString())
