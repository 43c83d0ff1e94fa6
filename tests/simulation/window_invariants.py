"""What must hold of windows. As in `invariants.py`, each function takes a ledger and yields what is wrong."""

from tests.simulation.controller import RUN
from tests.simulation.invariants import invariant

_CHANGES = ("stopped", "paused", RUN, "spec", "dynamic spec")


def our_stop(ledger, until=None):
    """The stop that flowstate answers for, after so many events, or None. A person's change ends that.

    It also answers for a person's stop that it cannot tell from its own: one made before it has recorded the version.
    """
    stop = last_change = None
    for event in ledger.events[:until]:
        is_stopping = event.record and event.record["phase"] == "stopping" and event.target == "stopped"
        if event.what in _CHANGES:
            last_change = event
            is_ours = event.what == "stopped" if event.run else is_stopping and event.what != "spec"
            stop = (stop if stop and not event.run else event) if is_ours else None
        elif event.what == "record" and is_stopping and not stop and last_change.time >= event.process.began:
            stop = event
    return stop


def _starts(ledger):
    return [(number, event) for number, event in enumerate(ledger.events) if event.run and event.what == RUN]


@invariant
def it_starts_only_what_it_stopped(ledger):
    for number, start in _starts(ledger):
        # No compare-and-set covers the spec, so a change after the last look at it cannot be seen.
        while (last := _last_change(ledger, number)) and last[1].what == "spec":
            if last[1].time < start.read_spec_at:
                break
            number = last[0]
        stop = our_stop(ledger, number)
        if not stop:
            yield f"{start.process.name} started a pipeline that someone else had stopped or changed"
        elif stop.run and stop.run.root is not start.run.root:
            yield f"{start.process.name} started a pipeline that was stopped for {stop.run}"


@invariant
def it_never_starts_on_half_a_run(ledger):
    for number, start in _starts(ledger):
        root, command = start.run.root, start.process.command
        family = [
            commit for commit in ledger.commits[: start.moment] if commit.run and commit.run.root is root
        ]
        has_run = max((event.moment for event in ledger.events[:number] if _lets_it_run(event)), default=0)
        is_late = start.record and start.record["lease"] != command.window_lease
        if command.options["skip_conflicts"] or is_late or not any(one.moment >= has_run for one in family):
            continue
        if any(run.may_be_forgotten for run in ledger.runs if run.root is root):
            continue
        rivalled = {row for one in ledger.commits[root.planned_at :] if one not in family for row in one.new}
        own = {row: change for row, change in root.changes.items() if row not in rivalled}
        written = [row for row, (_, after) in own.items() if ledger.tables[start.moment].get(row) == after]
        if 0 < len(written) < len(own):
            yield f"{start.process.name} started the pipeline when {root} had written only {written}"


@invariant
def a_row_is_written_under_workers_only_if_they_were_started_meanwhile(ledger):
    for commit in ledger.commits if ledger.events else ():
        if commit.run and commit.changed and commit.working_since is not None:
            command = commit.process.command
            own = [start.time for _, start in _starts(ledger) if start.process.command is command]
            if commit.working_since <= command.began or commit.working_since in own:
                yield f"{commit.process.name} wrote {commit.changed} while the pipeline was not at rest"


@invariant
def a_caught_up_run_is_that_of_stopping_first(ledger):
    for run, process, changes, read_at, moment in ledger.catch_ups:
        models = [run.model(rows) for rows in ledger.tables[read_at : moment + 1]]
        if ledger.written_by(run, read_at):
            yield f"{process.name} caught {run} up after it had begun to write"
        elif all(model == models[0] for model in models) and changes != models[0]:
            yield f"{process.name} caught {run} up to {changes}, where stopping first gives {models[0]}"


@invariant
def what_is_said_of_the_pipeline_is_true(ledger):
    for report in ledger.outcomes if ledger.events else ():
        process, message = report.process, str(report.error or "")
        during = [event for event in ledger.events if event.time >= process.began]
        own = [event.what for event in during if event.process.command is process]
        is_done = not report.error and process.options["restart"] and report.summary.stopped_seconds
        if (is_done or "is working again" in message) and not any(map(_lets_it_run, during)):
            yield f"{process.name} was told that the pipeline works again"
        if "was not stopped" in message and "stopped" in own:
            yield f"{process.name} was told that it had not stopped the pipeline"
        if "stays stopped" in message and RUN in own:
            yield f"{process.name} was told that the pipeline stays stopped, but started it"
        is_silent = isinstance(report.error, Exception) and not any(
            text in message for text in ("stopped", "working again")
        )
        # Skipping conflicts ends a window as success does, with a note.
        has_closed = process.options["skip_conflicts"] and (RUN in own or process.options["stop"])
        if "stopped" in own and is_silent and not has_closed:
            yield f"{process.name} stopped the pipeline, and its error does not say what became of it"


def _lets_it_run(event):
    """A pipeline that is started before it has begun to drain just goes on working."""
    return event.what == "working" or (event.what == RUN and (not event.run or event.state == "working"))


def _last_change(ledger, until):
    changes = [(number, one) for number, one in enumerate(ledger.events[:until]) if one.what in _CHANGES]
    return changes[-1] if changes else None
