"""The library's entry point: `open`, and the `Pipeline` through which states are read and written."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any

from flowstate.allowances import Allowances
from flowstate.errors import FlowStateError, Interrupted, RefusedError, StoreError, UsageError
from flowstate.flow.keys import Key
from flowstate.flow.run_state import RunStateName
from flowstate.reading import listing
from flowstate.reading.listing import StateInfo
from flowstate.reporting import Progress, warn
from flowstate.settings import Condition, Duration, FilePath, Keys, Schema, Settings, When
from flowstate.state import State
from flowstate.states import names
from flowstate.states.catalog import Catalog
from flowstate.states.given_spec import GivenSpec
from flowstate.states.internal import ANY_NAME
from flowstate.storage.opening import open_store, split_address
from flowstate.storage.store import Store
from flowstate.values import key_text

if TYPE_CHECKING:
    from flowstate.applying.window_record import Window
    from flowstate.plan import Plan
    from flowstate.planning.context import Context
    from flowstate.reading.check import Finding
    from flowstate.reading.difference import Difference
    from flowstate.reading.inspect import Inspection
    from flowstate.reading.snapshot import SnapshotSummary
    from flowstate.reading.stats import Stats
    from flowstate.run import Run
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
    """Open the pipeline or the snapshot at `//path` or `cluster://path`, or a snapshot file.

    - `proxy` names the cluster, and `client` is a `YtClient` whose config to use. With neither, the cluster and the
      token are found as `yt` finds them.
    - `read_only`, or FLOWSTATE_READ_ONLY=1, makes every write raise `ReadOnlyStateError`.
    - `config` is the path of a flowstate.toml. None is read unless it is named.
    - `home` is the folder that keeps runs.
    - `progress(activity, rows, fraction)` is called during long work.
    - `spec` is a runner's pipeline.yson, a bare spec or a snapshot, whose spec is used in place of the pipeline's own.

    Plans, runs and batches keep these settings. Warnings go to the `flowstate` logger.
    """
    settings = Settings.of(proxy, client, read_only, config, home, progress)
    if spec is not None:
        cluster, _ = split_address(os.fspath(path)) or (None, "")
        settings = replace(settings, spec=GivenSpec.read(spec, proxy or cluster, settings.client_config))
    return Pipeline(open_store(os.fspath(path), proxy, settings.client_config), settings)


class Pipeline:
    """A pipeline on a cluster or in a snapshot, from `flowstate.open`. Use it in a `with` block.

    Each call reads the spec afresh. The arguments from `yson` to `undeclared` are always those of `Pipeline.state`,
    and the ones from `keys` to `limit` those of `State.select`. A call that takes `*states` works on every state if
    none is named. A bare `//path` is on the cluster of `proxy` if that was given, and else on this pipeline's,
    except in `diff`.
    """

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._settings = settings
        self._catalog = partial(settings.catalog, store)
        self._criteria = partial(settings.criteria, store)

    @property
    def run_state(self) -> RunStateName:
        """What Flow says that the pipeline is doing now. A state that a later Flow adds is given as Flow names it."""
        return self._store.run_state().name

    @property
    def read_only(self) -> bool:
        """Whether every write is refused."""
        return self._settings.read_only

    @property
    def home(self) -> Path:
        """The folder on this machine that keeps the pipeline's runs, unless the pipeline is shared."""
        return self._settings.home.path

    @property
    def taken_at(self) -> datetime | None:
        """When a snapshot's rows were read from the cluster. None for a live pipeline."""
        return listing.taken_at(self._store)

    @property
    def edited(self) -> bool:
        """Whether this is a snapshot that has been written to since it was taken, even if that was undone."""
        return listing.is_edited(self._store)

    @property
    def window(self) -> Window | None:
        """Who has the pipeline stopped through flowstate, for a write or a snapshot. None if nobody has."""
        from flowstate.applying.window_record import open_record

        record = open_record(self._store)
        return record.public if record else None

    def describe(self) -> str:
        """A sentence for people on where the pipeline is, and on its run state."""
        return listing.describe(self._store)

    def states(self) -> list[StateInfo]:
        """The states that the spec declares. No state rows are read."""
        return listing.states(Catalog(self._store, given_spec=self._settings.spec))

    def state(
        self,
        name: str,
        *,
        partition: str | None = None,
        yson: bool = False,
        raw: bool = False,
        proto: Schema | None = None,
        include: Iterable[FilePath] = (),
        undeclared: bool = False,
    ) -> State:
        """The state called `computation/name`, or by a bare name; or several at once, as `computation/*` or `*`.

        - `partition` is a partition's id, for a state that is kept by partition.
        - `yson`, `raw` or `proto` says how payloads are read: as YSON, as bytes, or as protobuf messages. `proto` is a
          class, or a source such as `"file.proto:pkg.Message"`, and `include` lists the folders of its imports.
        - `undeclared` accepts a name that the spec lacks.
        """
        catalog = self._catalog(yson, raw, proto, include, undeclared)
        if partition is None and names.is_several(name):
            return State(catalog, names.scope(catalog, [name]), None, self._settings)
        return State(catalog, names.resolve(catalog, name, partition is not None), partition, self._settings)

    def inspect(
        self,
        computation: str,
        key: object,
        *,
        yson: bool = False,
        raw: bool = False,
        proto: Schema | None = None,
        include: Iterable[FilePath] = (),
        undeclared: bool = False,
    ) -> Inspection:
        """All that a key holds in a computation: every internal state, declared or not, external rows and timers."""
        from flowstate.reading.inspect import inspect

        catalog = self._catalog(yson, raw, proto, include, undeclared)
        names.check_computation(catalog, computation)
        everything = catalog.stored(computation, ANY_NAME)
        return inspect(catalog, everything, key_text.parse(everything.key, key))

    def timers(
        self,
        computation: str | None = None,
        key: object = None,
        *,
        stream: str | None = None,
        id: str | None = None,
        due_before: When | None = None,
        due_after: When | None = None,
        orphans: bool = False,
        undeclared: bool = False,
        keys: Keys | None = None,
        prefix: object = None,
        match: object = None,
        where: Condition | None = None,
        older_than: When | None = None,
        newer_than: When | None = None,
        sample: float | None = None,
        shard: str | None = None,
        limit: int | None = None,
    ) -> Timers:
        """Select the timers of all computations, of one `computation`, or of one `key` in it.

        `stream` and `id` choose a timer's stream and its message id. `due_before` and `due_after` bound the time at
        which it fires. `orphans` takes only timers whose key holds no state. The other arguments choose by the key
        alone: an age, a `limit`, or a `where` that looks at a value raises `UsageError` when the timers are read.
        """
        from flowstate.selecting.timer_scan import TimerCriteria
        from flowstate.timers import Timers

        if key is not None and keys is not None:
            raise UsageError("Give a key or keys=, not both.")
        catalog, keys = self._catalog(undeclared=undeclared), keys if key is None else [key]
        wanted = TimerCriteria.parse(stream, id, due_before, due_after, orphans)
        criteria = self._criteria(keys, prefix, match, where, older_than, newer_than, sample, shard, limit)
        return Timers(catalog, computation, criteria, wanted, self._settings)

    def stats(
        self,
        *states: str,
        fields: bool = False,
        ages: bool = False,
        by: str | None = None,
        yson: bool = False,
        raw: bool = False,
        proto: Schema | None = None,
        include: Iterable[FilePath] = (),
        undeclared: bool = False,
        keys: Keys | None = None,
        prefix: object = None,
        match: object = None,
        where: Condition | None = None,
        older_than: When | None = None,
        newer_than: When | None = None,
        sample: float | None = None,
        shard: str | None = None,
        limit: int | None = None,
    ) -> list[Stats]:
        """Count each state's keys and bytes, and find its largest keys.

        The counts can be divided by the values' top-level `fields`, by their `ages`, and `by` a key column's values.
        """
        from flowstate.reading.stats import stats

        catalog = self._catalog(yson, raw, proto, include, undeclared)
        criteria = self._criteria(keys, prefix, match, where, older_than, newer_than, sample, shard, limit)
        return stats(catalog, states, criteria, fields, ages, by)

    def check(
        self,
        *states: str,
        was: Schema | None = None,
        jobs: int | None = None,
        operation: Operation | bool = False,
        yson: bool = False,
        raw: bool = False,
        proto: Schema | None = None,
        include: Iterable[FilePath] = (),
        undeclared: bool = False,
        keys: Keys | None = None,
        prefix: object = None,
        match: object = None,
        where: Condition | None = None,
        older_than: When | None = None,
        newer_than: When | None = None,
        sample: float | None = None,
        shard: str | None = None,
        limit: int | None = None,
    ) -> Iterator[Finding]:
        """Find the rows and timers that Flow will not read as meant. Where a codec is named, payloads are checked too.

        Given the schema that each value `was` written in, it finds the values that `proto` would misread. At the
        end it logs how many keys it checked, as a warning if that is none. With `jobs` or an `operation` it
        works in parts, as a plan does, and the findings of rows come once all the parts are done.
        """
        from flowstate.reading.check import check
        from flowstate.reading.check_in_parts import check_in_parts
        from flowstate.runners import Runners

        catalog = self._catalog(yson, raw, proto, include, undeclared)
        criteria = self._criteria(keys, prefix, match, where, older_than, newer_than, sample, shard, limit)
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
        stop_timeout: Duration | None = None,
        allow: Iterable[str] = (),
        dry_run: bool = False,
        expires: Duration | None = None,
        jobs: int | None = None,
        operation: Operation | bool = False,
        yson: bool = False,
        raw: bool = False,
        proto: Schema | None = None,
        include: Iterable[FilePath] = (),
        undeclared: bool = False,
        keys: Keys | None = None,
        prefix: object = None,
        match: object = None,
        where: Condition | None = None,
        older_than: When | None = None,
        newer_than: When | None = None,
        sample: float | None = None,
        shard: str | None = None,
        limit: int | None = None,
    ) -> SnapshotSummary:
        """Copy the spec and the rows, as stored, to a new file or a new `//path`. `open` takes either.

        A snapshot at a `//path` stays for good unless it `expires`, and can be taken in parts, with `jobs` or an
        `operation`. With `restart` or `stop`, which are as for `Plan.apply`, a running pipeline is stopped after the
        copy, and the copy is caught up, so that it is consistent. A `dry_run` reads no rows, and only raises what is
        known now. Keys are chosen by the key alone: not by age, by value or by a `limit`.
        """
        from flowstate.runners import Runners
        from flowstate.snapshot_targets import take_snapshot

        window = self._settings.write_options(allow, restart, stop, stop_timeout)
        catalog = self._catalog(yson, raw, proto, include, undeclared)
        criteria = self._criteria(keys, prefix, match, where, older_than, newer_than, sample, shard, limit)
        runners = Runners(self._store, self._settings, jobs, operation)
        return take_snapshot(
            catalog, states, criteria, path, expires, window, dry_run, self._settings, runners
        )

    def diff(
        self,
        other: Pipeline | FilePath,
        *states: str,
        with_timers: bool = False,
        yson: bool = False,
        raw: bool = False,
        proto: Schema | None = None,
        include: Iterable[FilePath] = (),
        undeclared: bool = False,
        keys: Keys | None = None,
        prefix: object = None,
        match: object = None,
        where: Condition | None = None,
        older_than: When | None = None,
        newer_than: When | None = None,
        sample: float | None = None,
        shard: str | None = None,
        limit: int | None = None,
    ) -> Iterator[Difference]:
        """Find the keys whose value here, `before`, differs from that in `other`, `after`, however each is packed.

        `other` is a pipeline or a snapshot: an open one, or an address, which means what it does to `flowstate.open`.
        `with_timers` compares timers too. Keys are chosen by the key alone: not by age, by value or by a `limit`.
        """
        from flowstate.reading.diff import diff

        catalog = self._catalog(yson, raw, proto, include, undeclared)
        criteria = self._criteria(keys, prefix, match, where, older_than, newer_than, sample, shard, limit)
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
        yson: bool = False,
        raw: bool = False,
        proto: Schema | None = None,
        include: Iterable[FilePath] = (),
        undeclared: bool = False,
        keys: Keys | None = None,
        prefix: object = None,
        match: object = None,
        where: Condition | None = None,
        older_than: When | None = None,
        newer_than: When | None = None,
        sample: float | None = None,
        shard: str | None = None,
        limit: int | None = None,
    ) -> Plan:
        """Plan to make the states equal a snapshot's. Keys added since are deleted, unless the snapshot is partial.

        `with_timers` restores timers too. `jobs` and `operation` are as for a `Selection`, and an operation needs a
        snapshot on this pipeline's cluster. Keys are chosen by the key alone: not by age, by value or by a `limit`.
        """
        from flowstate.plan import make_restore_plan

        catalog = self._catalog(yson, raw, proto, include, undeclared)
        criteria = self._criteria(keys, prefix, match, where, older_than, newer_than, sample, shard, limit)
        source = self._opened(snapshot, self._store.location.cluster)
        return make_restore_plan(
            catalog, source, states, criteria, with_timers, allow, self._settings, jobs, operation
        )

    def check_writable(
        self, *, force: bool = False, allow: Iterable[str] = (), restart: bool = False
    ) -> None:
        """Raise if no plan could be applied now: the pipeline is read-only or running, or no backup can be kept.

        Call it before a long plan. The arguments are those of `Plan.apply`: with `restart`, the pipeline may run.
        """
        from flowstate.applying import gate, window, window_record

        gate.check_takes_writes(self._store, self.read_only)
        options = self._settings.write_options(allow, force=force)
        if restart and self._store.cypress:
            window.Stop(self._store, options, None).check()
        else:
            window_record.own_window(self._store, options, None)
            gate.check_run_state(self._store, options)
        if not self.is_shared:
            self._settings.home.folder("runs")

    @property
    def is_shared(self) -> bool:
        """Whether the pipeline's runs are kept on its cluster, where colleagues can find them."""
        return self._settings.home_of(self._store).pipeline is not None

    def share(self, *, dry_run: bool = False) -> int:
        """Keep the pipeline's runs on its cluster from now on, and return how many were moved there from `home`.

        Whoever can read the pipeline's node can then read the backups. It is harmless to repeat. A `dry_run` only
        raises if this is a snapshot.
        """
        from flowstate.applying import gate
        from flowstate.runs import sharing

        gate.check_not_read_only(self.read_only and not dry_run)
        return sharing.share(self._store, self._settings.home, dry_run)

    def runs(self, *, forgotten: bool = False) -> list[Run]:
        """The pipeline's runs, newest first: everyone's if it is shared, and else those in `home`.

        Runs whose data has been deleted are left out, unless `forgotten`.
        """
        from flowstate.history import runs_of

        return runs_of(self._store, self._settings, forgotten)

    def warn_of_unfinished_runs(self) -> None:
        """Log a warning for each unfinished run, as every write does. Such a run leaves rows partly old, partly new."""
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
        stop_timeout: Duration | None = None,
    ) -> Iterator[Context]:
        """Give a `with` block a computation's `Context`, and write what was changed through it when the block ends.

        An exception in the block writes nothing. The batch is one run, and one transaction if it fits in one.
        It raises `ConflictError` if a row that it read or wrote has changed meanwhile. A `dry_run` only fills in
        `Context.summary`. The other arguments are as for `Plan.apply`.
        """
        from flowstate.plan import Plan
        from flowstate.planning.batch import Batch
        from flowstate.planning.context import Context
        from flowstate.planning.triggers import merge_equal_triggers
        from flowstate.runs.header import new_header
        from flowstate.runs.record import RunRecord

        catalog, allowed = self._catalog(undeclared=undeclared), Allowances(allow).names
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

    def _opened(
        self, other: Pipeline | FilePath, cluster: str = ""
    ) -> contextlib.AbstractContextManager[Store]:
        """The store of a second pipeline, for a `with` block. It is closed afterwards only if it was opened here.

        A bare `//path` is on the cluster of `proxy`, else on `cluster`, else on the client's default one.
        """
        if isinstance(other, Pipeline):
            return contextlib.nullcontext(other._store)
        proxy = self._settings.proxy or cluster or None
        return contextlib.closing(open_store(os.fspath(other), proxy, self._settings.client_config))


def _and_then_close(found: Iterator[Difference], opened: contextlib.ExitStack) -> Iterator[Difference]:
    with opened:
        yield from found
