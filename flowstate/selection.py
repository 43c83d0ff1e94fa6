"""A selection: some keys of a state, to read or to plan a write for."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from flowstate.cancelling import Cancellation
from flowstate.errors import UsageError
from flowstate.flow.keys import Key
from flowstate.flow.scope import Scope
from flowstate.reading import scan
from flowstate.reading.scan import Item
from flowstate.selecting.criteria import Criteria
from flowstate.selecting.scan import Scan
from flowstate.settings import Condition, FilePath, Keys, Schema, Settings, When
from flowstate.states import names
from flowstate.states.catalog import Catalog
from flowstate.states.given_spec import GivenSpec
from flowstate.states.state import StateSpec
from flowstate.values.fields import FieldEdit
from flowstate.values.inputs import MISSING, Text

if TYPE_CHECKING:
    from flowstate.plan import Plan
    from flowstate.planning.context import Context
    from flowstate.planning.planner import Planner
    from flowstate.planning.rekeying import Columns
    from flowstate.reading.export.targets import ExportSummary
    from flowstate.workers.options import Operation


class Selection:
    """Some keys of a state, from `State.select`. It reads nothing until it is used, and again at each use.

    Iterating gives `(Key, value)` in stored order. A row that does not decode is named in a warning and
    left out, and `DecodeError` comes at the end. For a dict, write `dict(iter(selection))`.

    Each plan takes `jobs=N` to cut the keys into N parts, which are planned and written by as many processes; and
    `operation=True`, or an `Operation`, for those to be jobs on the cluster. A function cannot be sent to another
    process, so give those plans expressions and a script's path.
    """

    def __init__(
        self, catalog: Catalog, states: StateSpec | Scope, criteria: Criteria, settings: Settings
    ) -> None:
        self._catalog = catalog
        self._cancellation = Cancellation()
        self._states = states
        self._criteria = criteria
        self._settings = settings

    def __iter__(self) -> Iterator[tuple[Key, Any]]:
        return ((item.key, item.value) for page in self.pages() for item in page)

    def select(
        self,
        *,
        keys: Keys | None = None,
        prefix: object = None,
        match: object = None,
        where: Condition | None = None,
        older_than: When | None = None,
        newer_than: When | None = None,
        sample: float | None = None,
        shard: str | None = None,
        limit: int | None = None,
    ) -> Selection:
        """Narrow this selection: give a new one, of the keys that also pass the arguments of `State.select`.

        The new selection never has a key that this one lacks, and this one stays as it was.

        - Where both give an argument, a key must pass both. Two samples come to the smaller, which is in the larger.
        - `keys` adds no key: one with no value is selected only if this selection names it too.
        - A `limit` comes last. A selection that has one takes only another `limit`.
        """
        criteria = self._settings.criteria(
            self._catalog.store, keys, prefix, match, where, older_than, newer_than, sample, shard, limit
        )
        return Selection(self._catalog, self._states, self._criteria.narrowed(criteria), self._settings)

    def keys(self) -> Iterator[Key]:
        """The selected keys that have a value. No value is decoded, unless `where` needs it."""
        return (item.key for item in itertools.chain.from_iterable(self.pages(keys_only=True)))

    def pages(self, *, keys_only: bool = False) -> Iterator[list[Item]]:
        """The selected keys with their values, as many at a time as one request brings."""
        return self._cancellation.watch(scan.items(self._scan(), keys_only))

    def dump(self, format: str = "json", *, keys_only: bool = False) -> Iterator[bytes]:
        """The keys and values as lines of `json` or `yson`, a page at a time, as `flowstate scan` prints them.

        `State.plan_import` reads them back.
        """
        if format not in ("json", "yson"):
            raise UsageError(f'The format is "json" or "yson", not {format!r}.')
        return self._cancellation.watch(scan.dump(self._scan(), format, keys_only))

    def cancel(self) -> None:
        """Make whatever reads this selection, now or later, raise `CancelledError`. Any thread may call it.

        The reader stops once its current request is answered. Neither a plan that is being applied nor a selection
        that was narrowed from this one is stopped.
        """
        self._cancellation.is_asked = True

    def export(
        self,
        target: FilePath,
        *,
        overwrite: bool = False,
        jobs: int | None = None,
        operation: Operation | bool = False,
    ) -> ExportSummary:
        """Write a selection of one state as a typed table: `NAME.parquet`, `NAME.csv`, or the static `//path`.

        The columns are the key's, `written_at`, and the value's fields. The target appears only when complete.
        With `jobs` or an `operation` it must be a `//path`, and the values cannot be YSON, which has no schema.
        """
        from flowstate.reading.export.targets import Export
        from flowstate.runners import Runners

        settings, state = self._settings, names.one_state(self._states)
        runners = Runners(self._catalog.store, settings, jobs, operation)
        cluster = settings.cluster_of(target, self._catalog.store)
        job = Export(
            self._catalog, state, self._criteria, cluster, settings.client_config, settings.read_only
        )
        with self._cancellation.watched():
            if runners.are_asked_for:
                return job.in_parts(os.fspath(target), overwrite, runners)
            return job.to(os.fspath(target), overwrite)

    def to_arrow(self) -> Any:
        """The table that `export` writes, as a `pyarrow.RecordBatchReader` for pandas, Polars or DuckDB.

        It reads the rows now, into a temporary file, so the stream outlives the pipeline. It can be read once.
        It needs `flowstate[parquet]`.
        """
        from flowstate.reading.export import arrow
        from flowstate.reading.export.rows import TypedRows

        with self._cancellation.watched():
            return arrow.reader(TypedRows.of(self._catalog, names.one_state(self._states), self._criteria))

    def plan_set(
        self,
        value: Any = MISSING,
        *,
        fields: Mapping[str, Any] | Iterable[tuple[str, Any]] = (),
        unset: Iterable[str] = (),
        default: Any = MISSING,
        jobs: int | None = None,
        operation: Operation | bool = False,
    ) -> Plan:
        """Plan to give each key a whole `value`, or to remove the paths in `unset` and then set `fields`.

        A whole value is stored as the accessor stores it, and a field keeps its stored type. A key with no
        value starts from `default`, and gets no row if the result still equals that.
        """
        from flowstate.planning.set import Assign

        if isinstance(fields, str):
            raise UsageError('fields is a mapping of paths to values, as in {"count": 5}.')
        edits = [FieldEdit.unset(path) for path in ([unset] if isinstance(unset, str) else unset)]
        edits += itertools.starmap(_field_edit, fields.items() if isinstance(fields, Mapping) else fields)
        if (value is MISSING) != bool(edits):
            raise UsageError("Give either a whole value, or fields= and unset=.")
        return self._plan(
            Assign(self._catalog, self._states, self._criteria, value, edits, default), jobs, operation
        )

    def plan_clear(
        self, *, with_timers: bool = False, jobs: int | None = None, operation: Operation | bool = False
    ) -> Plan:
        """Plan to remove each key's value, and `with_timers` the timers of each key that then keeps no state."""
        from flowstate.planning.clear import Clear

        return self._plan(Clear(self._catalog, self._states, self._criteria, with_timers), jobs, operation)

    def plan_migrate(
        self,
        migration: Callable[[Context, Key], object] | FilePath,
        *,
        was: Schema | None = None,
        to_spec: FilePath | None = None,
        again: bool = False,
        fail_fast: bool = False,
        jobs: int | None = None,
        operation: Operation | bool = False,
    ) -> Plan:
        """Plan all that `migration(ctx, key)` does for each key. The migration is a function, or a script's path.

        `was` is the schema that shows the old values, and `to_spec` the spec of `ctx.next`. A migration runs once
        unless `again`. One that has run gets a warning here, and `apply` refuses it; with `fail_fast` it is
        refused before it is planned.
        """
        from flowstate.planning.migrate import Migrate
        from flowstate.values.files.script import Script

        if callable(migration) and (jobs is not None or operation):
            raise UsageError(
                "A function cannot be sent to another process. With jobs=, give the path of a script."
            )
        state, script = names.one_state(self._states), Script.of(migration, again)
        catalog = self._into(to_spec) if to_spec or self._catalog.given_spec else self._catalog
        old = None if was is None else catalog.choices.earlier(was)
        return self._plan(
            Migrate(catalog, state, self._criteria, script, old), jobs, operation, again, fail_fast
        )

    def plan_convert(
        self,
        was: Schema,
        *,
        rename: Mapping[str, str] | None = None,
        drop: Iterable[str] = (),
        again: bool = False,
        fail_fast: bool = False,
        jobs: int | None = None,
        operation: Operation | bool = False,
    ) -> Plan:
        """Plan to rewrite each value from the schema that it `was` in, or `"yson"`, to the state's `proto=`.

        Fields and enum values go by name. `rename` maps an old path to a new name, and `drop` lists old paths.
        This is a migration: `again` and `fail_fast` are as for `plan_migrate`.
        """
        from flowstate.planning.convert import Convert

        state, old = names.one_state(self._states), self._catalog.choices.earlier(was)
        drops = [drop] if isinstance(drop, str) else list(drop)
        planner = Convert(self._catalog, state, self._criteria, old, rename or {}, drops)
        return self._plan(planner, jobs, operation, again, fail_fast)

    def plan_move(
        self,
        to: str,
        *,
        to_spec: FilePath | None = None,
        columns: Columns | None = None,
        again: bool = False,
        fail_fast: bool = False,
        jobs: int | None = None,
        operation: Operation | bool = False,
    ) -> Plan:
        """Plan to move each key `to` another state, or to a `computation/*`, of `to_spec` or the live spec.

        A new key takes its columns by name. `columns` gives the others, each as `where` is given.
        This is a migration: `again` and `fail_fast` are as for `plan_migrate`.
        """
        from flowstate.planning.move import Move

        planner = Move(self._into(to_spec), self._states, self._criteria, to, columns or {})
        return self._plan(planner, jobs, operation, again, fail_fast)

    def _into(self, spec: FilePath | None) -> Catalog:
        if spec is None:
            return self._catalog.followed_by(None)
        proxy = self._settings.cluster_of(spec, self._catalog.store)
        return self._catalog.followed_by(GivenSpec.read(spec, proxy, self._settings.client_config))

    def _scan(self) -> Scan:
        return Scan(self._catalog, self._states, self._criteria)

    def _plan(
        self,
        planner: Planner,
        jobs: int | None,
        operation: Operation | bool,
        again: bool = False,
        fail_fast: bool = False,
    ) -> Plan:
        from flowstate.plan import make_plan

        with self._cancellation.watched():
            return make_plan(planner, self._settings, jobs, operation, again, fail_fast)


def _field_edit(path: str, given: Any) -> FieldEdit:
    if not isinstance(given, Text):
        return FieldEdit.of(path, given)
    if given.format is not None:
        raise UsageError(f'The Text for "{path}" is read by that field\'s type, so it takes no format.')
    return FieldEdit.from_text(path, str(given))
