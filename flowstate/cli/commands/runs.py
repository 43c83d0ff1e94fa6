"""The commands that work on past and planned writes: share, history, apply and undo."""

from __future__ import annotations

import click

import flowstate
from flowstate import UsageError
from flowstate.cli import options
from flowstate.cli.arguments import Arguments
from flowstate.cli.confirming import carry_out, confirm
from flowstate.cli.options import command
from flowstate.cli.views import runs
from flowstate.reporting import counted


@command("share", options.PIPELINE, options.CONFIRMATION, essentials=["--dry-run", "--commit"])
def share_command(given: Arguments) -> None:
    """Keep the record and the backup of each write on the pipeline's cluster, so that a team and its CI have one
    history.

    It creates the folder PIPELINE/flowstate, and moves this machine's runs there. From then on every write
    keeps its run there, from any machine. It works on a running pipeline, and is harmless to repeat.

    \b
    Example:
      flowstate share //home/shop/pipeline
    """
    pipeline, terminal = given.pipeline, given.terminal
    pipeline.share(dry_run=True)
    terminal.note(
        f"Runs will be kept in {given.address}/flowstate. They are backups of your data, and whoever can read the "
        "pipeline's node can read them."
    )
    if given.dry_run:
        terminal.note(f"Dry run: it is {'shared already' if pipeline.is_shared else 'not shared'}.")
        return
    confirm(given, "Share its runs?")
    terminal.show([f"Shared. Moved {counted(pipeline.share(), 'run')} from this machine."])


@command(
    "history",
    options.run_argument(required=False),
    options.RUNS_OF,
    options.flag("--all", "everything", help="List forgotten runs too."),
    options.flag("--stat", help="Count RUN's changes by field."),
    options.flag("--forget", "is_forgetting", help="Delete RUN's backup, so that it can never be undone."),
    options.single(
        "--older-than", metavar="T", help="With --forget: forget every older run that is finished."
    ),
    options.CONFIRMATION,
    options.flag("--force", help="Forget a run that is unfinished."),
    options.CODEC,
    options.FORMAT,
    essentials=["--pipeline", "--stat", "--forget", "--format"],
)
def history_command(given: Arguments, run: str | None, stat: bool, is_forgetting: bool) -> None:
    """List past writes, which are called runs, newest first. With RUN, an id or a plan file, show its changes.

    \b
    Examples:
      flowstate history
      flowstate history --pipeline //home/shop/pipeline
      flowstate history rename.plan --stat
    """
    if (given.older_than is not None) != (is_forgetting and run is None):
        raise UsageError("--forget takes a RUN, or else --older-than. flowstate history lists the runs.")
    if stat and (run is None or is_forgetting):
        raise UsageError("--stat counts the changes of one run. Name a RUN, with no --forget.")
    if run is None:
        forgotten = given.everything
        listed = (
            given.open(given.runs_of).runs(forgotten=forgotten)
            if given.runs_of
            else flowstate.runs(read_only=given.read_only, forgotten=forgotten)
        )
        if given.older_than is None:
            runs.show_history(given.terminal, listed)
        else:
            _forget_old(given, listed, given.older_than)
    elif is_forgetting:
        _forget(given, given.find_run(run))
    elif stat:
        runs.show_field_stats(given.terminal, given.find_run(run).field_stats())
    else:
        runs.show_run(given.terminal, given.find_run(run))


def _forget_old(given: Arguments, listed: list[flowstate.Run], age: str) -> None:
    old = flowstate.forget_runs(listed, age, dry_run=True)
    count = counted(len(old), "run")
    if old and not given.dry_run:
        confirm(given, f"Delete the data of {count}? They can then never be undone.")
        flowstate.forget_runs(old, age)
    given.terminal.note(f"Dry run: {count} would be forgotten." if given.dry_run else f"Forgot {count}.")


def _forget(given: Arguments, run: flowstate.Run) -> None:
    run.forget(force=given.force, dry_run=True)
    if not given.dry_run:
        if not run.forgotten:  # This machine may still have a copy of one that is.
            confirm(given, f"Delete run {run.id} and its data? It can then never be undone.")
        run.forget(force=given.force)
    given.terminal.note(f"Dry run: {run.id} is kept." if given.dry_run else f"Forgot run {run.id}.")


@command(
    "apply",
    options.run_argument(),
    options.RUNS_OF,
    click.option(
        "--to",
        type=click.Path(readable=False),
        metavar="PIPELINE",
        help="Make the same changes in this other pipeline, as a new run.",
    ),
    options.AGAIN,
    options.SPEC,
    options.CODEC,
    options.WRITE,
    options.JOBS,
    options.FORMAT,
    options.UNDECLARED,
    essentials=["--skip-conflicts", "--dry-run", "--commit", "--restart"],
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


@command(
    "undo",
    options.run_argument(),
    options.RUNS_OF,
    options.CODEC,
    options.WRITE,
    options.JOBS,
    options.FORMAT,
    essentials=["--skip-conflicts", "--dry-run", "--commit", "--restart"],
)
def undo_command(given: Arguments, run: str) -> None:
    """Take a write back. RUN is its id, which flowstate history lists, or the plan file that was applied.

    It never overwrites a later change. An undo is itself a run, and can be undone.

    \b
    Example:
      flowstate undo rename.plan
    """
    found = _on_its_own_cluster(given, run)
    done = found.undo_in_window() if given.restart or given.stop else None
    carry_out(given, done or found.plan_undo(**given.workers), is_fresh=False)


def _on_its_own_cluster(given: Arguments, run: str) -> flowstate.Run:
    if given.proxy and not given.runs_of:
        given.terminal.warn(
            "--proxy is ignored: a run goes to the cluster that it was made for. See --pipeline."
        )
    return given.find_run(run)
