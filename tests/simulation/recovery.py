"""The end of a schedule. All faults are over, and someone takes back every run as the safety page says to."""

from functools import partial

import flowstate
from tests.simulation.commands import User
from tests.simulation.controller import RUN
from tests.simulation.loop import Process
from tests.simulation.window_invariants import our_stop

_SETTLED_SECONDS = 0.3


class Rescuer(User):
    """A user who works in one process, and skips no conflict."""

    def _options(self):
        return {"check_first": False}

    def _workers(self):
        return {"jobs": 1}

    def _window(self):
        return {}

    def take_back(self, root):
        """Finish the unfinished undos above a run, newest first. Then perhaps finish the run, and undo it."""
        statuses = self.list_runs()
        while undos := [run for run in _family(self.ledger, root)[1:] if statuses.get(run) == "unfinished"]:
            self.apply(undos[-1], self.find(undos[-1]))
            statuses = self.list_runs()
            assert statuses[undos[-1]] == "applied", f"{undos[-1]} is finished, and listed as not"
        if (
            statuses.get(root) == "unfinished"
            and _can_be_finished(self.ledger, root)
            and self.chance.random() < 0.5
        ):
            self.apply(root, self.find(root))
        if statuses.get(root) in ("applied", "unfinished"):
            self.apply(*self.plan_undo(root))


class Restarter(Rescuer):
    """One who does as an open window's message says."""

    def _window(self):
        return {"restart": True}

    def take_over(self, run):
        if self.chance.random() < 0.5:
            self.apply(run, self.find(run))
        else:
            self.apply(*self.plan_undo(run))


def end_the_window(world):
    """See that the pipeline runs or that its window shows, take that over, and stop it. Yields what is wrong."""
    ledger, controller = world.ledger, world.controller
    window = controller.record and User(world, "laptop").open().window
    if not window:
        yield from _silent_stops(world)
    controller.recover()
    world.loop.sleep(_SETTLED_SECONDS)
    if window and controller.target == "stopped":
        run = next(run for run in ledger.runs if run.id == window.run)
        last = next(event for event in reversed(ledger.events) if event.what == "record")
        user = Restarter(world, last.process.command.machine)
        if not (error := _attempt(world, partial(user.take_over, run))):
            if world.pipeline.run_state != "working" or controller.record:
                yield f"The window of {run} was taken over, and the pipeline is {world.pipeline.run_state}"
        elif _is_undisturbed(ledger, run.root) and len(ledger.runs) == 1:
            yield f"The window of {run} cannot be taken over: {error}"
    elif controller.record and controller.target == RUN:
        error = _attempt(world, Restarter(world, "laptop").edit)
        if "has an open window" in str(error):
            yield f"A window that is over is in the way: {error}"
    # Any window that is left ends with this.
    for what in ("stopped", "dynamic spec", *(["spec"] if controller.record else [])):
        controller.ask(what)
    world.loop.sleep(_SETTLED_SECONDS)


def _silent_stops(world):
    """With no window showing, the pipeline may be down only by someone else's hand, or because `stop` was given."""
    ledger = world.ledger
    changes = [
        event for event in ledger.events if event.what in ("stopped", "paused", RUN, "spec", "dynamic spec")
    ]
    if not changes or not (last := changes[-1]).run:
        return
    if last.what == RUN:
        if world.pipeline.run_state not in ("working", "paused") and not _was_overtaken(changes):
            yield f"{last.process.name} has left a start that did nothing, and no window shows"
        return
    closers = [one.process.command for one in ledger.events if one.what == "record" and one.time >= last.time]
    if (
        our_stop(ledger)
        and not _was_overtaken(changes)
        and not any(one.options["stop"] for one in closers[-1:])
    ):
        yield f"{last.process.name} has left the pipeline stopped, and no window shows"


def _was_overtaken(changes):
    """Whether someone changed the spec once the last command had begun. No compare-and-set covers that."""
    return any(one.what == "spec" and one.time >= changes[-1].process.command.began for one in changes)


def _attempt(world, work):
    """Do it in a process of its own. Returns the error, if it is refused or meets a conflict."""
    errors = []

    def attempt():
        try:
            work()
        except (flowstate.RefusedError, flowstate.ConflictError) as error:
            world.log(f"{type(error).__name__}: {error}")
            errors.append(error)

    world.start(Process("the rescuer"), attempt).main.join()
    return errors[0] if errors else None


def take_everything_back(world):
    """Undo the runs, the last to write first. Yields what is wrong.

    Only a run that was forgotten, or whose rows someone else has changed, may refuse or conflict.
    """
    ledger, is_all_back = world.ledger, True
    # A run in doubt would take a later write of the same value for its own, so it goes back as if it had landed.
    wrote_at = {run.root: run.offered_at for run in ledger.runs if run.offered}
    wrote_at |= {commit.run.root: at + 0.5 for at, commit in enumerate(ledger.commits) if commit.run}
    for root in sorted(wrote_at, key=wrote_at.get)[::-1]:
        try:
            Rescuer(world, root.machine).take_back(root)
        except (flowstate.RefusedError, flowstate.ConflictError) as error:
            world.log(f"cannot take {root} back: {error}")
            is_all_back = False
            if _is_undisturbed(ledger, root):
                yield f"{root} can be neither finished nor undone: {error}"
        else:
            now = {row: (ledger.tables[-1].get(row), before) for row, (before, _) in root.changes.items()}
            left = [row for row, (held, first) in now.items() if held != first and _is_of(ledger, row, root)]
            if left and not any(run.may_be_forgotten for run in _family(ledger, root)):
                yield f"{root} is undone, but its changes to {left} are still there"
    has_no_rivals = all(commit.run and not commit.run.may_be_forgotten for commit in ledger.commits)
    if is_all_back and has_no_rivals and ledger.tables[-1] != ledger.tables[0]:
        yield f"Every run is undone, but the rows are {ledger.tables[-1]}, and were {ledger.tables[0]}"


def _family(ledger, root):
    """A run and all the undos above it, oldest first."""
    return [run for run in ledger.runs if run.root is root]


def _is_of(ledger, row, root):
    writer = ledger.last_writer(row)
    return writer is not None and writer.root is root


def _is_undisturbed(ledger, root):
    """Whether all rows are as they would be if, since a run was planned, only it and its undos had written."""
    family, rows = _family(ledger, root), dict(ledger.tables[root.planned_at])
    is_as_planned = all(rows.get(row) == before for row, (before, _) in root.changes.items())
    for commit in ledger.commits:
        rows |= commit.new if commit.run in family else {}
    is_as_left = {row: number for row, number in rows.items() if number is not None} == ledger.tables[-1]
    return is_as_planned and is_as_left and not any(run.may_be_forgotten for run in family)


def _can_be_finished(ledger, root):
    """Another run of its migration may be in its way, and so may whatever was written while it was planned."""
    is_repeated = root.migration and sum(run.migration == root.migration for run in ledger.runs) > 1
    is_alone = all(commit.run and commit.run.root is root for commit in ledger.commits[root.planned_at :])
    return is_alone and not is_repeated
