"""history, apply and undo."""

from __future__ import annotations

import click

import flowstate
from flowstate import UsageError
from flowstate.cli import options
from flowstate.cli.arguments import Arguments
from flowstate.cli.confirming import carry_out, confirm
from flowstate.cli.options import command
from flowstate.cli.views import runs


@command(
    "history",
    options.run_argument(required=False),
    options.flag("--forget", "is_forgetting", help="Delete RUN and the data in it."),
    options.CONFIRMATION,
    options.flag("--force", help="Forget a run that is unfinished."),
    options.CODEC,
    options.FORMAT,
)
def history_command(given: Arguments, run: str | None, is_forgetting: bool) -> None:
    """List the runs of this home, newest first, or show every change of one RUN: an id or a plan file.

    \b
    Examples:
      flowstate history
      flowstate history rename.plan
    """
    if run is None and is_forgetting:
        raise UsageError("Name the run to forget. flowstate history lists them.")
    if run is None:
        runs.show_history(given.terminal, flowstate.runs())
    elif is_forgetting:
        _forget(given, given.find_run(run))
    else:
        runs.show_run(given.terminal, given.find_run(run))


def _forget(given: Arguments, run: flowstate.Run) -> None:
    run.forget(force=given.force, dry_run=True)
    if not given.dry_run and not run.forgotten:
        confirm(given, f"Delete run {run.id} and its data? It can then never be undone.")
        run.forget(force=given.force)
    given.terminal.note(f"Dry run: {run.id} is kept." if given.dry_run else f"Forgot run {run.id}.")


@command(
    "apply",
    options.run_argument(),
    click.option(
        "--to",
        type=click.Path(readable=False),
        metavar="PIPELINE",
        help="Make a new run of it, for this pipeline.",
    ),
    options.AGAIN,
    options.SPEC,
    options.CODEC,
    options.WRITE,
    options.FORMAT,
    options.UNDECLARED,
)
def apply_command(given: Arguments, run: str, to: str | None) -> None:
    """Apply a saved plan, or finish an interrupted RUN, on the pipeline that it was made for.

    Every key is checked first, so a stale plan writes nothing. A run is never applied twice.

    \b
    Example:
      flowstate apply rename.plan
    """
    if to is not None:
        found, target = given.find_run(run), given.open(to)
        plan = found.plan_for(target, allow=given.allow, again=given.again, fail_fast=not given.dry_run)
        carry_out(given, plan, is_fresh=False)
    elif given.spec is not None:
        raise UsageError("A run remembers the specs that it was made for. --spec goes with --to.")
    elif given.plan_file is not None:
        raise UsageError(
            "This run is already a plan. --plan goes with --to, to plan it for another pipeline."
        )
    else:
        carry_out(given, _on_its_own_cluster(given, run), is_fresh=False)


@command("undo", options.run_argument(), options.CODEC, options.WRITE, options.FORMAT)
def undo_command(given: Arguments, run: str) -> None:
    """Put back what RUN wrote over. It never overwrites later work, and is itself a run.

    RUN is an id from history, or the plan file that was applied.

    \b
    Example:
      flowstate undo rename.plan
    """
    carry_out(given, _on_its_own_cluster(given, run).plan_undo(), is_fresh=False)


def _on_its_own_cluster(given: Arguments, run: str) -> flowstate.Run:
    if given.proxy:
        given.terminal.warn(
            "--proxy is ignored: a run goes to the cluster that it was made for. See apply --to."
        )
    return given.find_run(run)
