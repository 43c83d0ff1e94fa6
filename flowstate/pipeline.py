"""The library's front: open a pipeline, and reach its states."""

from __future__ import annotations

import contextlib
import os
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any

from flowstate.allowances import Allowances
from flowstate.errors import FlowStateError, Interrupted, RefusedError, StoreError, UsageError
from flowstate.flow.keys import Key
from flowstate.reading import listing
from flowstate.reading.listing import StateInfo
from flowstate.reporting import Progress, spelled, warn
from flowstate.settings import FilePath, ScanOptions, Settings, StateOptions
from flowstate.state import State
from flowstate.states import names
from flowstate.states.catalog import Catalog
from flowstate.states.given_spec import GivenSpec
from flowstate.states.internal import ANY_NAME
from flowstate.storage.opening import is_beside, open_store, split_address
from flowstate.storage.store import Store
from flowstate.values import key_text

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from flowstate.applying.window_record import Window
    from flowstate.plan import Plan
    from flowstate.planning.context import Context
    from flowstate.reading.check import Finding
    from flowstate.reading.difference import Difference
    from flowstate.reading.inspect import Inspection
    from flowstate.reading.snapshot import SnapshotSummary
    from flowstate.reading.stats import Stats
    from flowstate.run import Run
    from flowstate.selecting.criteria import Criteria
    from flowstate.timers import Timers
    from flowstate.workers.options import Operation


def open(
    path: FilePath,
    *,
    proxy: str | None = None,
    client: Any = None,
    read_only: bool = False,
    config: FilePath | None = None,
    home: FilePath | None = None,
    progress: Progress | None = None,
    spec: FilePath | None = None,
) -> Pipeline:
    """Open `//path`, `cluster://path` or a snapshot file.

    The cluster and the token are found as `yt` finds them, unless `proxy` names a cluster or `client` is a
    YtClient whose config to use. With `read_only`, or under FLOWSTATE_READ_ONLY=1, a write raises
    ReadOnlyStateError. `config` is a flowstate.toml, and `home` the folder that keeps runs. Long work calls
    `progress(activity, rows, fraction)`. `spec` is a runner's pipeline.yson, a bare spec or a snapshot, whose
    spec is used in place of the pipeline's own.
    """
    settings = Settings.of(proxy, client, read_only, config, home, progress)
    if spec is not None:
        cluster, _ = split_address(os.fspath(path)) or (None, "")
        settings = replace(settings, spec=GivenSpec.read(spec, proxy or cluster, settings.client_config))
    return Pipeline(open_store(os.fspath(path), proxy, settings.client_config), settings)


class Pipeline:
    """A pipeline on a cluster or in a snapshot, from `flowstate.open`. Use it in a `with` block.

    Each call reads the spec afresh. Those that name states take `yson=True`, `raw=True` or `proto=` with
    `include=` to say how payloads are read, and `undeclared=True` to accept names that the spec lacks.
    Those over many keys also take the options of `State.select`.
    """

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._settings = settings

    @property
    def run_state(self) -> str:
        """What Flow says that it is doing now, such as `working` or `stopped`."""
        return self._store.run_state().current

    @property
    def read_only(self) -> bool:
        """Whether every write is refused."""
        return self._settings.read_only

    @property
    def home(self) -> Path:
        """The folder on this machine that keeps its runs, unless it is shared."""
        return self._settings.home.path

    @property
    def taken_at(self) -> datetime | None:
        """When a snapshot's rows were read from the cluster. None for a pipeline on one."""
        return listing.taken_at(self._store)

    @property
    def edited(self) -> bool:
        """Whether this is a snapshot that has been written to since it was taken, even if that was undone."""
        return listing.is_edited(self._store)

    @property
    def window(self) -> Window | None:
        """The stop that flowstate has made for a write or a snapshot, if one is open."""
        from flowstate.applying.window_record import open_record

        record = open_record(self._store)
        return record.public if record else None

    def describe(self) -> str:
        """For people: a sentence on where it is, and on its run state."""
        return listing.describe(self._store)

    def states(self) -> list[StateInfo]:
        """The states that the spec declares. It reads no state rows."""
        return listing.states(Catalog(self._store, given_spec=self._settings.spec))

    def state(self, name: str, *, partition: str | None = None, **options: Unpack[StateOptions]) -> State:
        """The state `computation/name` or with a bare name; one `partition`'s; or all of `computation/*` or `*`."""
        catalog = self._catalog(options)
        if partition is None and names.is_several(name):
            return State(catalog, names.scope(catalog, [name]), None, self._settings)
        return State(catalog, names.resolve(catalog, name, partition is not None), partition, self._settings)

    def inspect(self, computation: str, key: object, **options: Unpack[StateOptions]) -> Inspection:
        """All that a key holds: every internal state, declared or not, external rows and timers."""
        from flowstate.reading.inspect import inspect

        catalog = self._catalog(options)
        names.check_computation(catalog, computation)
        everything = catalog.stored(computation, ANY_NAME)
        return inspect(catalog, everything, key_text.parse(everything.key, key))

    def timers(self, computation: str | None = None, key: object = None, **options: Any) -> Timers:
        """The timers of one computation, of one of its keys, or of all computations.

        They are selected by the options of `State.select` that look only at the key, and by `stream`, `id`,
        `due_before`, `due_after` and `orphans=True`, for those whose key holds no state.
        """
        from flowstate.timers import Timers

        catalog = self._catalog({"undeclared": options.pop("undeclared", False)})
        timers = Timers(catalog, computation, self._settings, options)
        return timers if key is None else timers.select(keys=[key])

    def stats(
        self,
        *states: str,
        fields: bool = False,
        ages: bool = False,
        by: str | None = None,
        **options: Unpack[ScanOptions],
    ) -> list[Stats]:
        """How many keys and bytes each state holds, and its largest keys.

        It can divide them by the values' top-level `fields`, by their `ages`, and `by` the values of a key column.
        """
        from flowstate.reading.stats import stats

        catalog, criteria = self._scanning(options)
        return stats(catalog, states, criteria, fields, ages, by)

    def check(
        self,
        *states: str,
        was: type | str | None = None,
        jobs: int | None = None,
        operation: Operation | bool = False,
        **options: Unpack[ScanOptions],
    ) -> Iterator[Finding]:
        """The rows and timers that Flow will not read as meant. Where a codec is named, payloads are checked too.

        With the schema that values `was` written in, it finds those that the named one would misread. At the
        end it logs how many keys it checked, as a warning if that is none. With `jobs` or an `operation` it
        works in parts, as a plan does, and the findings of rows come once all the parts are done.
        """
        from flowstate.reading.check import check
        from flowstate.reading.check_in_parts import check_in_parts
        from flowstate.runners import Runners

        catalog, criteria = self._scanning(options)
        old = None if was is None else catalog.choices.earlier(was)
        runners = Runners(self._store, self._settings, jobs, operation)
        if runners.are_asked_for:
            return check_in_parts(catalog, states, criteria, old, runners)
        return check(catalog, states, criteria, old)

    def snapshot(
        self,
        path: FilePath,
        *states: str,
        restart: bool = False,
        stop: bool = False,
        stop_timeout: timedelta | float | str | None = None,
        allow: Iterable[str] = (),
        dry_run: bool = False,
        expires: timedelta | float | str | None = None,
        jobs: int | None = None,
        operation: Operation | bool = False,
        **options: Unpack[ScanOptions],
    ) -> SnapshotSummary:
        """Copy the spec and the rows, as stored, to a file or a //path that must not exist. `open` takes either.

        One at a //path stays for good unless it `expires`, and can be taken in parts, with `jobs` or an `operation`.
        With `restart` or `stop`, which are as for `Plan.apply`, a running pipeline is stopped after the copy, and
        the copy is caught up, so that it is consistent. A `dry_run` reads no rows, and only raises what is known now.
        """
        from flowstate.applying.options import WriteOptions
        from flowstate.reading.snapshot import NewSnapshot
        from flowstate.runners import Runners
        from flowstate.snapshot_targets import destination_at

        window = WriteOptions(
            allow=Allowances(allow),
            read_only=self.read_only,
            restart=restart,
            stop=stop,
            stop_timeout=stop_timeout,
        )
        catalog, criteria = self._scanning(options)
        runners = Runners(self._store, self._settings, jobs, operation)
        if runners.are_asked_for:
            criteria.check_can_be_cut()
        with destination_at(os.fspath(path), expires, self._store, self._settings, runners) as destination:
            snapshot = NewSnapshot.of(catalog, states, criteria)
            take = snapshot.take
            if window.stops and self._store.cypress:
                from flowstate.applying.windowed_snapshot import WindowedSnapshot

                take = WindowedSnapshot(snapshot, window).take
            return snapshot.summary() if dry_run else take(destination)

    def diff(
        self,
        other: Pipeline | FilePath,
        *states: str,
        with_timers: bool = False,
        **options: Unpack[ScanOptions],
    ) -> Iterator[Difference]:
        """The keys whose value here, `before`, differs from that in `other`, `after`, however each is packed."""
        from flowstate.reading.diff import diff

        catalog, criteria = self._scanning(options)
        with contextlib.ExitStack() as opened:
            store = opened.enter_context(self._opened(other))
            found = diff(catalog, catalog.beside(store), states, criteria, with_timers)
            return _and_then_close(found, opened.pop_all())

    def plan_restore(
        self,
        snapshot: Pipeline | FilePath,
        *states: str,
        with_timers: bool = False,
        allow: Iterable[str] = (),
        jobs: int | None = None,
        operation: Operation | bool = False,
        **options: Unpack[ScanOptions],
    ) -> Plan:
        """The plan that makes these states equal the snapshot's, deleting keys added since unless that is partial.

        `jobs` and `operation` are as for any write. An operation needs a snapshot on this pipeline's cluster.
        """
        from flowstate.plan import make_plan
        from flowstate.planning.restore import Restore

        catalog, criteria = self._scanning(options)
        with contextlib.ExitStack() as opened:  # Unless planning fails, it stays open for catching up.
            store = opened.enter_context(self._opened(snapshot, self._store.location.cluster))
            if operation and self._store.cypress and not is_beside(self._store, store.location):
                raise UsageError(
                    f"An operation's jobs can read a snapshot only on their own cluster, and {store.location} is not. "
                    f"Copy it to a //path there with {spelled('snapshot()', 'flowstate snapshot')}."
                )
            planner = Restore.of(
                catalog, catalog.beside(store), states, criteria, Allowances(allow), with_timers
            )
            plan = make_plan(planner, self._settings, jobs, operation)
            weakref.finalize(plan, opened.pop_all().close)
        return plan

    def check_writable(
        self, *, force: bool = False, allow: Iterable[str] = (), restart: bool = False
    ) -> None:
        """Raise now if no plan could be applied: it is read-only or running, or its home cannot keep a backup.

        With `restart`, it may be running, as for a write that will stop it.
        """
        from flowstate.applying import gate, window, window_record
        from flowstate.applying.options import WriteOptions

        gate.check_takes_writes(self._store, self.read_only)
        options = WriteOptions(force, Allowances(allow))
        if restart and self._store.cypress:
            window.Stop(self._store, options, None).check()
        else:
            window_record.own_window(self._store, options, None)
            gate.check_run_state(self._store, options)
        if not self.is_shared:
            self._settings.home.folder("runs")

    @property
    def is_shared(self) -> bool:
        """Whether its runs are kept on its cluster."""
        return self._settings.home_of(self._store).pipeline is not None

    def share(self, *, dry_run: bool = False) -> int:
        """Keep its runs on its cluster from now on, whoever makes them. Returns how many it moved from this home.

        Whoever can read the pipeline's node can then read the backups. It is harmless to repeat. A `dry_run` only
        raises if this is a snapshot.
        """
        from flowstate.applying import gate
        from flowstate.runs import sharing

        gate.check_not_read_only(self.read_only and not dry_run)
        return sharing.share(self._store, self._settings.home, dry_run)

    def runs(self, *, forgotten: bool = False) -> list[Run]:
        """Its runs, newest first: everyone's if it is shared, and else this home's. `forgotten` includes those."""
        from flowstate.history import runs_of

        return runs_of(self._store, self._settings, forgotten)

    def warn_of_unfinished_runs(self) -> None:
        """Name its unfinished runs in warnings, as every write does. Its rows may be partly old and partly new."""
        try:
            self._settings.home_of(self._store).history().warn_of_unfinished(self._store.location)
        except (StoreError, RefusedError) as error:
            warn(f"It is not known whether a run is unfinished: {error}")

    @contextlib.contextmanager
    def batch(
        self,
        computation: str,
        *,
        dry_run: bool = False,
        force: bool = False,
        allow: Iterable[str] = (),
        undeclared: bool = False,
        message: str | None = None,
        restart: bool = False,
        stop: bool = False,
        stop_timeout: timedelta | float | str | None = None,
    ) -> Iterator[Context]:
        """Give a Context, and write what was changed through it when the block ends.

        An exception in the block writes nothing. The batch is one run, and one transaction if it fits in one.
        It raises ConflictError if a row that it read or wrote has changed meanwhile. `restart`, `stop` and
        `stop_timeout` are as for `Plan.apply`.
        """
        from flowstate.plan import Plan
        from flowstate.planning.batch import Batch
        from flowstate.planning.context import Context
        from flowstate.planning.triggers import merge_equal_triggers
        from flowstate.runs.header import new_header
        from flowstate.runs.record import RunRecord

        catalog, allowed = self._catalog({"undeclared": undeclared}), Allowances(allow).names
        names.check_computation(catalog, computation)
        with contextlib.closing(Batch(catalog, counts_rows=True)) as batch:
            yield Context(batch, computation)
            batch.end_group()
            batch.flush()
        merge_equal_triggers(batch)
        plan = Plan(
            RunRecord.draft([batch.seal(new_header(catalog.store, "batch"))]), catalog, self._settings
        )
        if dry_run or not (plan.summary.changes or stop):
            batch.summary = plan.summary
            return
        try:
            batch.summary = plan.apply(
                force=force,
                allow=allowed,
                message=message,
                check_first=False,
                restart=restart,
                stop=stop,
                stop_timeout=stop_timeout,
            ).summary
        except (FlowStateError, Interrupted) as error:
            batch.summary = error.summary or batch.summary
            raise

    def scan(
        self,
        state: str,
        *,
        raw: bool = False,
        proto: type | None = None,
        shard: str | None = None,
        undeclared: bool = False,
    ) -> Iterator[tuple[Key, Any]]:
        """Each key of a state with its value: short for iterating `state(…).select(shard=…)`."""
        return iter(self.state(state, raw=raw, proto=proto, undeclared=undeclared).select(shard=shard))

    def close(self) -> None:
        """Release the connection or the file."""
        self._store.close()

    def __enter__(self) -> Pipeline:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close()

    def _catalog(self, options: StateOptions) -> Catalog:
        return self._settings.catalog(self._store, options)

    def _scanning(self, options: ScanOptions) -> tuple[Catalog, Criteria]:
        rest: Any = dict(options)
        naming: Any = {name: rest.pop(name) for name in options if name in StateOptions.__annotations__}
        return self._catalog(naming), self._settings.criteria(self._store, rest)

    def _opened(
        self, other: Pipeline | FilePath, cluster: str = ""
    ) -> contextlib.AbstractContextManager[Store]:
        """`cluster` is that of a bare //path, unless `open` was given a proxy."""
        if isinstance(other, Pipeline):
            return contextlib.nullcontext(other._store)
        return contextlib.closing(
            open_store(
                os.fspath(other), self._settings.proxy or cluster or None, self._settings.client_config
            )
        )


def _and_then_close(found: Iterator[Difference], opened: contextlib.ExitStack) -> Iterator[Difference]:
    with opened:
        yield from found
