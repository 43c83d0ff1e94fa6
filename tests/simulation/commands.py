"""What people do, through the public library. Each command is a process of its own, on one machine."""

from collections import defaultdict
from functools import partial

import flowstate
from tests.simulation.cluster import URL
from tests.simulation.ledger import Report, Run
from tests.simulation.migrations import SCRIPTS, changes_to, planned
from tests.simulation.pipeline import PATH, Row

ADDRESS = f"{URL}:{PATH}"
COMMANDS = {}


def command(weight):
    """Add a method of User to those that a schedule draws from."""

    def add(method):
        COMMANDS[method.__name__] = weight
        return method

    return add


class User:
    """Someone at a machine, for the length of one command. One who has no run to work on makes one."""

    def __init__(self, world, machine):
        self.world, self.machine = world, machine
        self.chance, self.ledger = world.chance, world.ledger
        self.home = world.folder / machine

    @command(weight=3)
    def migrate(self):
        self.apply(*self._plan_migration(self.world.favourite_script))

    @command(weight=2)
    def move(self):
        self.apply(*self._plan_migration("move"))

    @command(weight=2)
    def save_migration(self):
        self._save(*self._plan_migration(self.chance.choice([*SCRIPTS, "move", self.world.favourite_script])))

    @command(weight=1)
    def edit(self):
        """Set or clear one key's number."""
        row = Row(self.chance.choice(["old/count", "new/count"]), self.chance.choice(self.world.keys))
        began, selection = self.ledger.now, self.open().state(row.state).select(keys=[row.key])
        number = self.chance.choice([None, self.world.pipeline.fresh_number(row)])
        plan = selection.plan_set({"n": number}) if number else selection.plan_clear()
        self.apply(
            self._enter(plan, began, numbers_of(plan.changes()), model=partial(changes_to, {row: number})),
            plan,
        )

    @command(weight=3)
    def resume(self):
        run = self._choose(self._begun_runs())
        self.apply(run, self.find(run)) if run else self.migrate()

    @command(weight=3)
    def apply_saved(self):
        run = self._choose([run for run in self._known_runs() if run.file])
        self.apply(run, self.find(run)) if run else self.save_migration()

    @command(weight=5)
    def undo(self):
        run = self._choose(self._begun_runs())
        self.apply(*self.plan_undo(run)) if run else self.migrate()

    @command(weight=1)
    def save_undo(self):
        run = self._choose(self._begun_runs())
        self._save(*self.plan_undo(run)) if run else self.migrate()

    @command(weight=1)
    def forget(self):
        if run := self._choose(self._begun_runs()):
            self.world.log(f"forgets {run}")
            run.may_be_forgotten = True
            self.find(run).forget(force=self.chance.random() < 0.5)

    @command(weight=1)
    def share(self):
        self.open().share()
        self.world.is_shared = True

    @command(weight=1)
    def list_runs(self):
        """Returns the status of each run that is listed."""
        began = self.ledger.now
        listed = self.open().runs(forgotten=True)
        by_id = {run.id: run for run in self.ledger.runs}
        statuses = {by_id[found.id]: found.status for found in listed}
        for run, status in statuses.items():
            self.ledger.listings.append(Report(self.world.loop.process, run, began, self.ledger.now, status))
        self.world.log(f"sees {statuses}")
        return statuses

    def open(self):
        return flowstate.open(ADDRESS, home=self.home)

    def find(self, run):
        return flowstate.find_run(run.file or run.id, self.home, pipeline=ADDRESS)

    def plan_undo(self, run):
        began = self.ledger.now
        self.world.log(f"plans an undo of {run}")
        plan = self.find(run).plan_undo(**self._workers())
        inverse = {row: (after, before) for row, (before, after) in run.changes.items()}
        return self._enter(plan, began, inverse, undoes=run), plan

    def apply(self, run, plan):
        """Apply a flowstate.Plan or Run, and enter what it says in the ledger."""
        options = self._options() | self._workers() | self._window() | {"again": run.again}
        process, began = self.world.loop.process, self.ledger.now
        process.run, process.began, process.options = run, self.world.loop.time, defaultdict(bool, options)
        process.machine, run.was_applied = self.machine, True
        self.world.log(f"applies {run} with {[name for name, value in options.items() if value]}")
        summary = error = None
        try:
            summary = plan.apply(**options).summary
        except (flowstate.FlowStateError, KeyboardInterrupt) as raised:
            error, summary = raised, getattr(raised, "summary", None)
            raise
        finally:
            if summary or error:
                status = summary and summary.status
                self.ledger.outcomes.append(
                    Report(process, run, began, self.ledger.now, status, summary, error)
                )
            if summary:
                self.world.log(f"is told that {run} is {summary.status}: {summary.text(are_written=True)}")

    def _options(self):
        return {"skip_conflicts": self.chance.random() < 0.25, "check_first": self.chance.random() < 0.5}

    def _window(self):
        way = self.world.controller and self.chance.choice([*["restart"] * 8, "stop", None])
        return {way: True, "stop_timeout": "3s" if self.world.has_workers else "1s"} if way else {}

    def _workers(self):
        """The arguments that say where a run's parts go: this process, local ones, or an operation."""
        if not self.world.has_workers or self.chance.random() < 0.25:
            return {}
        return {
            "jobs": self.chance.choice([1, 2, 2, 2]),
            "operation": self.world.is_shared and self.chance.random() < 0.8,
        }

    def _plan_migration(self, name):
        began, again = self.ledger.now, self.chance.random() < 0.15
        self.world.log(f"plans {name}")
        options = self._workers() | {"again": again}
        if name == "move":
            plan = self.open().state("old/*").select().plan_move("new/*", **options)
        else:
            script = self.world.folder.parent / f"{name}.py"
            plan = self.open().state("old/count").select().plan_migrate(script, **options)
        details = {"migration": name, "again": again, "model": partial(planned, name)}
        return self._enter(plan, began, numbers_of(plan.changes()), **details), plan

    def _enter(self, plan, began, changes, **details):
        run = Run(f"run {len(self.ledger.runs) + 1}", plan.id, self.machine, changes, began, **details)
        self.ledger.runs.append(run)
        self.world.log(f"has planned {run}, {plan.id}" + ("" if run.undoes else f": {changes}"))
        return run

    def _save(self, run, plan):
        plan.save(path := self.world.folder / f"{run.id}.plan")
        run.file = path
        self.world.log(f"has saved {run}")

    def _known_runs(self):
        """A plan's file is handed to another machine only where that would know what became of it."""
        is_common = self.ledger.is_shared_from_the_start
        return [
            run
            for run in self.ledger.runs
            if (run.changes or (run.was_applied and self.world.controller))
            and (is_common or run.machine == self.machine or (self.world.is_shared and not run.file))
        ]

    def _begun_runs(self):
        """Mostly those that came as far as a transaction. Any other may have been stopped before it was kept."""
        tried = [run for run in self._known_runs() if run.was_applied]
        if self.world.controller:  # A window may be open for one that has not.
            return tried
        return tried if self.chance.random() < 0.2 else [run for run in tried if run.offered]

    def _choose(self, runs):
        """Mostly the newest."""
        return runs and (runs[-1] if self.chance.random() < 0.75 else self.chance.choice(runs))


def numbers_of(changes):
    """The numbers before and after, by row."""

    def number(value):
        return value and int(value["n"] if "n" in value else value["trigger_timestamp"])

    return {Row(one.state, one.key[0]): (number(one.before), number(one.after)) for one in changes}
