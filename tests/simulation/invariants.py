"""What must hold of every schedule. Each function takes its ledger, and yields what is wrong with it."""

from collections import Counter

from tests.simulation.migrations import SCRIPTS

INVARIANTS = []


def invariant(check):
    INVARIANTS.append(check)
    return check


def _commits_of_runs(ledger):
    return [commit for commit in ledger.commits if commit.run]


@invariant
def a_run_writes_only_over_what_it_planned_from(ledger):
    for commit in _commits_of_runs(ledger):
        for row, new in commit.new.items():
            planned, old = commit.run.changes.get(row), commit.old[row]
            is_fence = commit.run.undoes and planned and old == new == planned[1]
            if (old, new) != planned and not is_fence:
                yield f"{commit.run} changed {row} from {old} to {new}, but had planned {planned}"


@invariant
def a_script_s_result_follows_from_the_rows_that_its_transaction_saw(ledger):
    for commit in _commits_of_runs(ledger):
        if (script := SCRIPTS.get(commit.run.migration)) and script.model:
            for row, new in commit.new.items():
                if new != (expected := script.model(commit.seen, row.key)):
                    yield f"{commit.run} wrote {new} to {row}, where its script would give {expected}"


@invariant
def a_group_is_written_whole(ledger):
    for commit in _commits_of_runs(ledger):
        keys = {row.key for row in commit.changed}
        if left := [row for row in commit.run.changes if row.key in keys and row not in commit.changed]:
            yield f"{commit.run} changed {commit.changed} without {left}"


@invariant
def a_run_that_is_split_deletes_last(ledger):
    for commit in _commits_of_runs(ledger):
        run = commit.run
        if run.migration == "total" and None in commit.new.values():
            written = _taken_as_written(ledger, run, commit.moment + 1)
            if due := [row for row, (_, after) in run.changes.items() if after and row not in written]:
                yield f"{run} deleted rows before it wrote {due}"


@invariant
def a_migration_runs_once(ledger):
    for commit in _commits_of_runs(ledger):
        run = commit.run
        for row in commit.changed if run.migration and not run.again else ():
            last = ledger.last_writer(row, commit.moment)
            if not (last and last.is_forward and last.root.migration == run.migration):
                continue
            if ledger.is_shared_from_the_start or last.root.machine == run.machine:
                yield f"{run} migrated {row}, which held the result of {last}"


@invariant
def nothing_commits_once_its_run_is_applied_or_undone(ledger):
    for report in ledger.outcomes + ledger.listings:
        if report.status != "applied":
            continue
        run = report.run
        for commit in ledger.commits[report.ended :]:
            may_be_redone = any(redo.planned_at <= commit.moment for redo in ledger.undos_of(run))
            is_over = commit.run is run or (run.undoes and commit.run is run.undoes and not may_be_redone)
            if is_over and commit.changed:
                yield f"{commit.process.name} wrote {commit.changed} for {commit.run} after {run} was applied"


@invariant
def an_applied_run_has_lost_no_change(ledger):
    for report in ledger.outcomes + ledger.listings:
        run = report.run
        if report.status == "applied" and not run.undoes:
            written = _taken_as_written(ledger, run, report.ended)
            if lost := [row for row in run.changes if row not in written]:
                yield f"{run} is called applied, but never wrote {lost}"


@invariant
def an_applied_undo_has_put_back_all_that_its_run_wrote(ledger):
    for report in ledger.outcomes + ledger.listings:
        undo = report.run
        if report.status == "applied" and undo.undoes:
            # Once the undo is itself undone, its run may go on.
            until = min([report.ended, *(redo.planned_at for redo in ledger.undos_of(undo))])
            for row, moment in ledger.written_by(undo.undoes, until).items():
                if not ledger.has_held(row, undo.changes[row][1], moment, report.ended):
                    yield f"{undo} is called applied, but {row} never got back what {undo.undoes} replaced"


@invariant
def a_planned_run_has_written_nothing(ledger):
    for report in ledger.outcomes + ledger.listings:
        if report.status == "planned" and (rows := ledger.written_by(report.run, report.began)):
            yield f"{report.run} is called planned, but wrote {list(rows)}"


@invariant
def a_summary_counts_no_write_that_did_not_land(ledger):
    for report in ledger.outcomes:
        if summary := report.summary:
            rows = _taken_as_written(ledger, report.run, report.ended)
            landed = Counter(_effect(*report.run.changes[row]) for row in rows)
            if any(getattr(summary, effect) > landed[effect] for effect in ("created", "updated", "deleted")):
                yield f"{report.process.name} was told {summary}, but {report.run} had {dict(landed)}"


@invariant
def a_summary_hides_no_write_that_may_have_landed(ledger):
    for report in ledger.outcomes:
        summary, message = report.summary, str(report.error or "")
        own = [commit for commit in ledger.commits_of(report.run) if commit.process.command is report.process]
        rows = {row for commit in own for row in commit.changed}
        if rows and "Nothing was written" in message:
            yield f"{report.process.name} was told that nothing was written, but wrote {sorted(rows)}"
        if "More may have been written" in message or isinstance(report.error, KeyboardInterrupt):
            continue
        if own:  # Otherwise it may have been refused before it looked, or have found the run applied.
            rows |= ledger.written_by(report.run, report.began).keys()
        if len(rows) > (summary.changes + summary.in_doubt if summary else 0):
            yield f"{report.process.name} was told {summary}, but {report.run} wrote {sorted(rows)}"


@invariant
def a_writer_stops_within_a_batch_of_the_pipeline_s_start(ledger):
    while_working = Counter(
        (commit.process.name, commit.working_since)
        for commit in _commits_of_runs(ledger)
        if commit.working_since is not None and commit.changed
    )
    for (name, _), count in while_working.items():
        if count > 1:
            yield f"{name} wrote {count} batches while the pipeline was working"


def _taken_as_written(ledger, run, until):
    """The rows that a run wrote, and those that the safety page lets it take for its own.

    Those are the ones that it tried to commit, and to which someone else wrote that very value.
    """
    alike = (row for row in run.offered if ledger.has_held(row, run.changes[row][1], run.planned_at, until))
    return {*ledger.written_by(run, until), *alike}


def _effect(before, after):
    return "created" if before is None else "deleted" if after is None else "updated"
