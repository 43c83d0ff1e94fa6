"""What really happened in a schedule, and what flowstate said of it. The invariants compare the two.

A moment is a count of commits: moment 3 is after the third and before the fourth.
"""

from dataclasses import dataclass, field

from tests.simulation.loop import Process


@dataclass(eq=False)
class Run:
    """A plan that was made. `changes` has each row's numbers before and after, where None is no row.

    The changes of one key are a group. An undo has the inverse of all its run's, however many were written.
    """

    name: str
    id: str
    machine: str
    changes: dict
    planned_at: int
    undoes: "Run | None" = None
    # The name of its migration, if it is one, and whether it was told to run again.
    migration: str | None = None
    again: bool = False
    file: object = None
    # If it can be caught up: a function from all rows to the changes that planning it then would give.
    model: object = None
    # Whether anyone has tried to apply it, and to forget it.
    was_applied: bool = False
    may_be_forgotten: bool = False
    # The rows that it has put in a transaction, whether or not that was committed.
    offered: set = field(default_factory=set)
    offered_at: int = 0

    @property
    def root(self):
        return self.undoes.root if self.undoes else self

    @property
    def is_forward(self):
        """Whether it does what its root does, and not the reverse."""
        return not self.undoes.is_forward if self.undoes else True

    def __repr__(self):
        return self.name


@dataclass(eq=False)
class Commit:
    """One commit that landed. `old` and `new` are its rows' numbers. A rival's has no run.

    `seen` is all the rows at the start of its transaction. `working_since` is when the pipeline started, if it runs.
    """

    moment: int
    process: Process
    run: Run | None
    old: dict
    new: dict
    seen: dict
    working_since: float | None

    def __post_init__(self):
        self.changed = [row for row, number in self.new.items() if number != self.old[row]]


@dataclass
class Report:
    """What a process was told of a run, by a call that lasted from the moment `began` to the moment `ended`."""

    process: Process
    run: Run
    began: int
    ended: int
    status: str | None
    summary: object = None
    error: BaseException | None = None


class Ledger:
    """The record of one schedule. `tables[moment]` is every row's number at that moment."""

    def __init__(self, first_rows, is_shared):
        self.is_shared_from_the_start = is_shared
        self.tables = [first_rows]
        self.commits, self.runs = [], []
        # What `apply` returned or raised, and what lists of runs said.
        self.outcomes, self.listings = [], []
        # In a world with windows: the controller's events, and the plans that catching up gave.
        self.events, self.catch_ups = [], []

    @property
    def now(self):
        return len(self.commits)

    def add_commit(self, process, new, started, working_since):
        rows = self.tables[-1]
        old = {row: rows.get(row) for row in new}
        seen = self.tables[started]
        self.commits.append(Commit(self.now, process, process.run, old, new, seen, working_since))
        self.tables.append({row: number for row, number in (rows | new).items() if number is not None})
        return self.commits[-1]

    def commits_of(self, run, until=None):
        return [commit for commit in self.commits[:until] if commit.run is run]

    def written_by(self, run, until=None):
        """The rows that a run has changed, each with the moment after its last change to it."""
        return {row: commit.moment + 1 for commit in self.commits_of(run, until) for row in commit.changed}

    def last_writer(self, row, until=None):
        """The run that last changed a row. None if a rival did, or nobody."""
        return next((commit.run for commit in reversed(self.commits[:until]) if row in commit.changed), None)

    def has_held(self, row, number, since, until):
        return any(rows.get(row) == number for rows in self.tables[since : until + 1])

    def undos_of(self, run):
        return [other for other in self.runs if other.undoes is run]
