"""Planning `move`, which takes the values of a state, or of a whole computation, to another name or key."""

from __future__ import annotations

import contextlib
import itertools
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

from flowstate.errors import DecodeError, UsageError
from flowstate.flow.keys import StoredKey
from flowstate.planning import latecomers
from flowstate.planning.batch import Batch
from flowstate.planning.independence import dependent_parts
from flowstate.planning.landings import Landings
from flowstate.planning.once import check_within_shard, migration_header
from flowstate.planning.paused import warn_of_replays
from flowstate.planning.planner import Planned, Planner
from flowstate.planning.rekeying import Columns
from flowstate.planning.route import Route
from flowstate.planning.transfer import payload_in
from flowstate.planning.triggers import merge_equal_triggers, warn_of_past_due
from flowstate.reporting import Tally, warn
from flowstate.runs.header import Header
from flowstate.runs.part import CLAIMED
from flowstate.selecting.pages import by_key, by_state, decode_each
from flowstate.selecting.scan import Page, Scan
from flowstate.states.state import Entry, StateSpec
from flowstate.values import codecs
from flowstate.values.codec import Codec


@dataclass(frozen=True)
class Move(Planner):
    """The planner of `move`, which takes values `to` another state or computation, or to keys made by `columns`.

    The destination is looked up in `catalog.next`.
    """

    to: str
    columns: Columns

    @cached_property
    def _route(self) -> Route:
        assert self.catalog.next is not None
        return Route(self.catalog, self.states, self.catalog.next, self.to, self.columns)

    def header(self) -> Header:
        route, criteria, where = self._route, self.criteria, self.criteria.where
        if route.is_whole and (criteria.limit is not None or (where and where.needs_row(route.source.key))):
            raise UsageError(
                "A move of computation/* takes no limit and looks at no value, so that a key's states stay together."
            )
        name = f"the target {route.destination.label}"
        header = migration_header(self.catalog, "move", route.source.label, criteria, name, name)
        if header.was_running:
            warn_of_replays(self.catalog.store)
        if route.is_whole and route.source.computation != route.destination.computation:
            warn(
                f"Any rows of {route.source.computation} in Flow's tables failed_messages and key_visitor_states "
                f"stay behind: {route.destination.computation} will not see them."
            )
        return header

    def code(self) -> list[str]:
        return [*super().code(), *(f"the column {name} = {given}" for name, given in self.columns.items())]

    def check_can_be_cut(self) -> None:
        if not self._route.rekeying.keeps_keys:
            raise dependent_parts(
                f"This move changes the key {self._route.source.key}, so a row may leave its part."
            )

    def scan(self) -> Scan:
        route = self._route
        return Scan(
            self.catalog, route.states, self.criteria, stamped=route.rekeying.needs_write_times, writes=True
        )

    def plan(self, header: Header) -> Planned:
        route, catalog, scan = self._route, self.catalog, self.scan()
        # A destination with the source's own name is no typo, even if it is a native state that no spec declares.
        is_renamed = route.source.name != route.destination.name
        batch = Batch(replace(catalog, undeclared=catalog.undeclared or not is_renamed))
        latecomers.record_source(batch.draft.database, batch.draft.state_id(route.source), route, scan)
        selected = 0
        with contextlib.closing(Landings(route)) as landings:
            move = _Move(route, scan, batch, landings)
            for page in scan.pages():
                batch.add_unselected(page)
                move.plan_page(page)
                selected += sum(entry.payload is not None for entry in page.selected)
                check_within_shard(batch.created, route.source, self.criteria.shard)
            scan.finish("Nothing was written.")
            landings.check(catalog)
            batch.draft.shares_rows |= landings.has_chains()
        if selected == self.criteria.limit:  # A move that reached its limit means to leave all other rows.
            latecomers.drop_source(batch.draft.database)
        move.warn_of_what_stays()
        merge_equal_triggers(batch)
        warn_of_past_due(part := self.seal(batch, header), "moved")
        return Planned(part)


class _Move:
    """The working state of a `move` while it is planned: for each page, it clears old rows and fills new ones."""

    def __init__(self, route: Route, scan: Scan, batch: Batch, landings: Landings) -> None:
        self._route = route
        self._scan = scan
        self._batch = batch
        self._landings = landings
        # The states in which a new key must hold nothing, so that two keys are not merged.
        self._holders = route.holders() if route.claims_keys else []
        self._strays = 0
        self._flows_own: Counter[str] = Counter()

    def plan_page(self, page: Page) -> None:
        keys = self._new_keys(self._movable(page))
        moves = list(zip((entry for entry, _ in keys), self._targets(keys), strict=True))
        self._landings.add(moves)
        targets, batch = (target for _, target in moves), self._batch
        taken = {id(entry) for entry, _ in moves}
        passed = [entry for entry in page.read if id(entry) not in taken]

        def carry(entry: Entry) -> None:
            target, leaving = next(targets), batch.slot(entry.state, entry.key)
            arriving = batch.slot(target.state, target.key)
            if arriving is leaving:
                passed.append(entry)
                return
            for holder in self._holders:
                batch.depend_on_key(holder, target.state.owner(target.key), CLAIMED)
            if not self._landings.is_reached(entry):
                leaving.clear(self._codec(entry.state))
            arriving.stored, arriving.packed = arriving.stored or target, entry.packed
            arriving.set_payload(
                self._codec(target.state),
                payload_in(target.state, entry.state, entry.key, entry.backup()) or b"",
            )

        batch.plan_page([entry for entry, _ in moves], carry)
        latecomers.record_passed(batch.draft.database, passed)

    def _codec(self, state: StateSpec) -> Codec:
        """The codec with which a move compares a state's values: as bytes, unless they are table cells."""
        return codecs.OPAQUE if state.holds_bytes else state.own_codec

    def _movable(self, page: Page) -> list[Entry]:
        entries, schema = page.selected, self._route.source.key
        if self._route.is_whole and not self._scan.looks_only_at_keys:  # Timers have no age of their own.
            selected, keys = set(map(id, entries)), set(map(by_key, entries))
            entries = [
                own
                for own in page.read
                if id(own) in selected or (own.state.is_timers and by_key(own) in keys)
            ]
        entries = [entry for entry in entries if entry.payload is not None]
        if self._route.is_whole and any(state.is_system for state in by_state(entries)):
            self._flows_own.update(entry.state.label for entry in entries if entry.state.is_system)
            entries = [entry for entry in entries if not entry.state.is_system]
        if schema.all_fit([entry.state.owner(entry.key) for entry in entries]):
            return entries
        fitting = [entry for entry in entries if schema.fits(entry.state.owner(entry.key))]
        self._strays += len(set(map(by_key, entries))) - len(set(map(by_key, fitting)))
        return fitting

    def _new_keys(self, entries: list[Entry]) -> list[tuple[Entry, StoredKey]]:
        """Pair each entry to be moved with its new key.

        If the key is made from a value that does not decode, the entry is reported as a bad row and left out.
        """
        rekeying, scan = self._route.rekeying, self._scan
        if rekeying.keeps_keys:
            return [(entry, entry.key) for entry in entries]
        reads_values = rekeying.needs_value and not self._route.is_whole
        values = decode_each(scan.codec, entries) if reads_values else [None] * len(entries)
        found = []
        for _, group in itertools.groupby(zip(entries, values, strict=True), lambda pair: by_key(pair[0])):
            (first, value), *others = group
            if isinstance(value, DecodeError):
                scan.bad_rows.add(value)
                continue
            key = rekeying(first, scan.codec(first.state), value)
            own = [first, *(entry for entry, _ in others)]
            found += [(entry, [key, entry.key[1]] if entry.state.is_timers else key) for entry in own]
        return found

    def _targets(self, keys: list[tuple[Entry, StoredKey]]) -> list[Entry]:
        """Look up what the destination holds now, for each pair of an entry to be moved and its new key."""
        wanted: dict[StateSpec, list[StoredKey]] = {}
        for entry, key in keys:
            wanted.setdefault(entry.state, []).append(key)
        found = {
            state: itertools.chain.from_iterable(
                self._batch.catalog.rows.look_up(self._route.target(state), own)
            )
            for state, own in wanted.items()
        }
        return [next(found[entry.state]) for entry, _ in keys]

    def warn_of_what_stays(self) -> None:
        source = self._route.source
        if self._strays:
            warn(
                Tally(
                    f"Left in {source.label}: ", self._strays, "key", f" of another shape than {source.key}."
                )
            )
        if self._flows_own:
            warn(f"Flow's own states, such as source offsets, stay: {', '.join(sorted(self._flows_own))}.")
