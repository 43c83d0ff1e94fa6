"""The commands that work on many keys: migrate, import, snapshot, restore and diff."""

from __future__ import annotations

from dataclasses import asdict
from functools import partial

import click

from flowstate.cli import options
from flowstate.cli.arguments import Arguments, file_or_stdin
from flowstate.cli.confirming import carry_out, confirm, refuse_early
from flowstate.cli.options import command
from flowstate.reporting import counted
from flowstate.values import printing


@command(
    "migrate",
    options.STATE,
    options.file_argument("script"),
    options.WAS,
    options.TO_SPEC,
    options.MIGRATION,
    essentials=["--where", "--sample", "--plan", "--jobs", "--dry-run", "--commit", "--restart"],
)
def migrate_command(given: Arguments, script: str, was: str | None, to_spec: str | None) -> None:
    """Call migrate(ctx, key) in the Python file SCRIPT for each key of STATE, and write all that it changed. It
    shows the changes and asks first.

    The script reads and changes state as a Flow computation does. If it raises, nothing is written. With
    --to-spec, ctx.next is the context in that spec.

    \b
    Examples:
      flowstate migrate //home/shop/pipeline counter/word-state rename.py --dry-run
      flowstate migrate //home/shop/pipeline counter/word-state rename.py --plan rename.plan
    """
    keys = given.state.select(**given.selection())
    refuse_early(given, takes_long=True)
    with given.terminal.running_users_code():
        plan = keys.plan_migrate(
            script, was=was, to_spec=to_spec, again=given.again, fail_fast=not given.dry_run, **given.workers
        )
    carry_out(given, plan)


@command(
    "import",
    options.PIPELINE,
    options.STATE_NAME,
    options.file_argument(),
    options.CODEC,
    options.WRITE,
    options.FORMAT,
    options.UNDECLARED,
    essentials=["--proto", "--dry-run", "--commit", "--restart"],
)
def import_command(given: Arguments, file: str) -> None:
    """Set many keys from a file: the lines that scan prints, a JSON array of them, or CSV with a header.

    FILE may be - (stdin). It may be a static table, //path or cluster://path, with the columns that export
    writes. Keys that it does not name stay as they are.

    \b
    Examples:
      flowstate import //home/shop/pipeline visits/totals totals.csv
      flowstate import //home/shop/pipeline visits/totals //home/shop/recounted
    """
    state = given.state
    refuse_early(given)
    carry_out(given, state.plan_import(file_or_stdin(file)))


@command(
    "snapshot",
    options.PIPELINE,
    options.file_argument(),
    options.STATES,
    click.option("--expires", metavar="AGE", help="Have the cluster remove a //path after AGE, such as 30d."),
    options.SELECTION,
    options.COMMIT,
    options.WINDOW,
    options.ALLOW,
    options.JOBS,
    options.FORMAT,
    options.UNDECLARED,
    essentials=["--match", "--restart", "--expires", "--jobs"],
)
def snapshot_command(given: Arguments, file: str, state_names: tuple[str, ...], expires: str | None) -> None:
    """Copy a pipeline's spec and state to a new FILE, or to a new //path on the cluster. Every command takes the
    copy in place of a pipeline.

    By default it holds every state but joined tables. If you select keys, it is partial, and restoring it deletes
    nothing. With --restart it is of one moment: after the copy, the pipeline is stopped just long enough to copy
    what changed meanwhile. With --jobs or --operation, FILE must be a //path.

    \b
    Examples:
      flowstate snapshot //home/shop/pipeline before.flowstate
      flowstate snapshot //home/shop/pipeline backup.flowstate --restart --commit
      flowstate snapshot //home/shop/pipeline //home/shop/monday --jobs 2 --expires 30d
    """
    window = {name: getattr(given, name) for name in ("restart", "stop", "stop_timeout", "allow")}
    how = window | given.workers | given.scan_options
    take = partial(given.pipeline.snapshot, file, *state_names, expires=expires, **how)
    if (given.restart or given.stop) and not given.commit and given.pipeline.taken_at is None:
        take(dry_run=True)
        then = "start it again" if given.restart else "leave it stopped"
        confirm(given, f"This will copy {given.address}, stop it to catch up, and {then}. Go ahead?")
    taken = take()
    if given.terminal.form == "text":
        remarks = " It is partial." if taken.partial else ""
        remarks += f" Caught up with {counted(taken.caught_up, 'key')}." if taken.caught_up else ""
        counts = f"{counted(taken.rows, 'row')} of {counted(taken.states, 'state')}"
        given.terminal.show(
            [printing.safe(f"Saved {counts} in {file} ({printing.size(taken.bytes)}).{remarks}")]
        )
    elif given.restart or given.stop:
        given.terminal.records([asdict(taken)], many=False)


@command(
    "restore",
    options.PIPELINE,
    options.file_argument(),
    options.STATES,
    options.WITH_TIMERS,
    options.SELECTION,
    options.CODEC,
    options.WRITE,
    options.JOBS,
    options.FORMAT,
    options.UNDECLARED,
    essentials=["--match", "--with-timers", "--dry-run", "--commit", "--restart"],
)
def restore_command(given: Arguments, file: str, state_names: tuple[str, ...], with_timers: bool) -> None:
    """Make a pipeline's states equal those in a snapshot, a FILE or a //path, deleting keys added since.

    A partial snapshot deletes nothing. Source offsets stay as they are, and so do timers by default.

    \b
    Examples:
      flowstate restore //home/shop/pipeline before.flowstate counter/word-state
      flowstate restore //home/shop/pipeline before.flowstate --match user=ann --with-timers
    """
    refuse_early(given)
    carry_out(
        given,
        given.pipeline.plan_restore(
            file,
            *state_names,
            with_timers=with_timers,
            allow=given.allow,
            **given.workers,
            **given.scan_options,
        ),
    )


@command(
    "diff",
    options.PIPELINE,
    options.file_argument("other"),
    options.STATES,
    options.WITH_TIMERS,
    options.SELECTION,
    options.CODEC,
    options.FORMAT,
    options.UNDECLARED,
    essentials=["--match", "--with-timers", "--proto", "--format"],
)
def diff_command(given: Arguments, other: str, state_names: tuple[str, ...], with_timers: bool) -> int:
    """Show how the values in OTHER differ from those in PIPELINE. Either may be a snapshot.

    Exits 1 if any differ. A value that is only compressed differently is the same.

    \b
    Example:
      flowstate diff before.flowstate //home/shop/pipeline
    """
    from flowstate.cli.views.runs import show_differences

    terminal = given.terminal
    count = show_differences(
        terminal, given.pipeline.diff(other, *state_names, with_timers=with_timers, **given.scan_options)
    )
    if terminal.form == "text" and not terminal.out.is_closed:
        terminal.note(f"{counted(count, 'difference')}." if count else "No differences.")
    return int(count > 0)
