"""A write as the user meets it: the preview, the question, and the summary."""

from __future__ import annotations

import contextlib
import os
import shlex
from dataclasses import asdict
from typing import Any, NamedTuple

from flowstate import Plan, RefusedError, Run, StoreError, Summary, UsageError
from flowstate.allowances import Allowances
from flowstate.cli.arguments import Arguments
from flowstate.errors import FlowStateError, Interrupted
from flowstate.reporting import counted
from flowstate.values.printing import safe


class Outcome(NamedTuple):
    """What a write did, and the arguments that name its run in a later command."""

    summary: Summary
    run_arguments: str = "RUN"


def writes_now(given: Arguments) -> bool:
    return not given.dry_run and given.plan_file is None


def refuse_early(given: Arguments, takes_long: bool = False) -> None:
    """Raise, before a write is planned, for an unknown --allow, a --plan file that exists, or --read-only.

    If planning `takes_long`, also check now that the pipeline may be written.
    """
    Allowances(given.allow)
    if given.plan_file is not None and not given.dry_run and os.path.lexists(given.plan_file):
        raise UsageError(
            f"{given.plan_file} already exists, and flowstate never overwrites it. Choose another name."
        )
    if writes_now(given) and (takes_long or given.pipeline.read_only):
        given.pipeline.check_writable(
            force=given.force, allow=given.allow, restart=given.restart or given.stop
        )


def carry_out(given: Arguments, plan: Plan | Run, is_fresh: bool = True) -> Outcome:
    """Show a plan's preview, and then do what the options say: a dry run, save it, or ask and apply it.

    A plan that `is_fresh` has only just read its rows, so they need no second check for conflicts.
    """
    terminal = given.terminal
    if _is_worth_showing(plan):
        stream = terminal.out if terminal.form == "text" else terminal.err
        terminal.show(stream.paint_diff(plan.preview(width=stream.diff_width)), stream)
    try:
        outcome = (
            _apply(given, plan, is_fresh) if writes_now(given) else Outcome(_rehearse(given, plan, is_fresh))
        )
    except (FlowStateError, Interrupted) as error:
        if stopped := error.summary:
            with contextlib.suppress(StoreError):  # The error in hand matters more, and names the run too.
                applied = error.run if stopped.status == "applied" else None  # Only its undo is offered.
                _summarize(given, Outcome(stopped, _arguments(applied)) if applied else Outcome(stopped))
        raise
    try:
        _summarize(given, outcome)
    except StoreError as error:
        raise StoreError("\n".join([str(error), *_summary_lines(given, outcome)])) from None
    return outcome


def confirm(given: Arguments, question: str) -> None:
    if given.commit:
        return
    if not given.terminal.can_ask:
        raise RefusedError("Nothing was written: there is no terminal to ask on. Add --commit to go ahead.")
    if not given.terminal.ask(question, default=False):
        raise RefusedError("Not confirmed, so nothing was written.")


def _is_worth_showing(plan: Plan | Run) -> bool:
    if isinstance(plan, Run):
        return plan.status in ("planned", "unfinished") and not plan.forgotten
    return plan.summary.changes > 0


def _options(given: Arguments) -> dict[str, Any]:
    names = ("force", "allow", "skip_conflicts", "max_changes", "again", "restart", "stop", "stop_timeout")
    return {name: getattr(given, name) for name in names} | given.workers


def _rehearse(given: Arguments, plan: Plan | Run, is_fresh: bool) -> Summary:
    summary = plan.check(**_options(given), gate=False, keys=given.dry_run and not is_fresh)
    if given.dry_run:
        return summary
    assert isinstance(plan, Plan) and given.plan_file is not None
    plan.save(given.plan_file, message=given.message)
    return plan.summary


def _apply(given: Arguments, plan: Plan | Run, is_fresh: bool) -> Outcome:
    question = None if given.commit else _question(given, plan)
    if question:
        confirm(given, question)
    # Catching up runs the user's script again.
    with given.terminal.running_users_code() if given.restart or given.stop else contextlib.nullcontext():
        run = plan.apply(**_options(given), check_first=bool(question) or not is_fresh, message=given.message)
    return Outcome(run.summary, _arguments(run))


def _arguments(run: Run) -> str:
    there = ["--pipeline", run.shared_in] if run.shared_in else []
    return shlex.join([run.id or "RUN", *there])


def _question(given: Arguments, plan: Plan | Run) -> str | None:
    """What to ask before applying, or None if applying would do nothing.

    If the write will stop the pipeline and cannot be caught up, this warns of conflicts before the stop.
    """
    stops = (given.restart or given.stop) and "//" in plan.location
    pending = plan.check(**_options(given), keys=stops)
    changes = counted(pending.changes, "change")
    if stops and (pending.changes or pending.stopped_seconds or given.stop):
        then = "start it again" if given.restart else "leave it stopped"
        return f"This will stop {plan.location}, write {changes}, and {then}. Go ahead?"
    return f"Write {changes} to {plan.location}?" if pending.changes else None


def _summarize(given: Arguments, outcome: Outcome) -> None:
    if given.terminal.form == "text":
        given.terminal.show(map(safe, _summary_lines(given, outcome)))
    else:
        given.terminal.records([asdict(outcome.summary)], many=False)


def _summary_lines(given: Arguments, outcome: Outcome) -> list[str]:
    summary = outcome.summary
    counts = summary.text(are_written=writes_now(given))
    if given.dry_run:
        return [f"Dry run: {counts}. Nothing was written."]
    if given.plan_file is not None:
        path = shlex.quote(given.plan_file)
        return [
            f"Planned: {counts}. Nothing was written.",
            f"Review: flowstate history {path}",
            f"Apply:  flowstate apply {path}",
        ]
    if summary.run is None:
        return [f"Nothing {'was written' if summary.conflicts else 'to write'}: {counts}."]
    if summary.status == "applied" and not summary.changes:
        return [f"Nothing was written: run {summary.run} is applied."]
    if summary.status == "applied":
        caught_up = f" Caught up with {counted(summary.caught_up, 'key')}." if summary.caught_up else ""
        window = " --restart" if given.restart and summary.stopped_seconds else ""
        return [f"Applied: {counts}.{caught_up} To undo: flowstate undo {outcome.run_arguments}{window}"]
    return [f"Run {summary.run} is {summary.status}: {counts}."]
