"""Collecting the reads and writes of a plan in memory, and turning the writes that alter a value into changes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from flowstate.errors import DecodeError, UsageError
from flowstate.flow import order
from flowstate.flow.keys import StoredKey
from flowstate.flow.yson import Value
from flowstate.planning.draft import Draft
from flowstate.planning.prefetch import Prefetch
from flowstate.planning.slot import Slot
from flowstate.planning.timer_checks import check_timers
from flowstate.reporting import BadRows, warn
from flowstate.runs.change import Change, digest
from flowstate.runs.header import Header
from flowstate.runs.journal import Journal
from flowstate.runs.part import CALLED, CLAIMED, LOOKED, REJECTED, SEEN, Part, Read
from flowstate.runs.specs import outline
from flowstate.selecting.scan import Page, Scan
from flowstate.states import names
from flowstate.states.catalog import Catalog
from flowstate.states.state import Entry, StateSpec
from flowstate.storage import paging
from flowstate.summary import Summary
from flowstate.values import field_changes
from flowstate.values.codec import Codec
from flowstate.values.field_changes import FieldChange

# What a planner does for one entry. It reads and writes rows through `Batch.slot`.
Step = Callable[[Entry], None]

_MOST_SLOTS = 4 * paging.PAGE_ROWS
_MOST_BYTES = 2 * paging.PAGE_BYTES
# How many values are watched for an edit that a script makes after their call has ended.
_WATCHED = 8


class Batch:
    """An in-memory buffer of the rows that a plan has lately read or written.

    It decides which writes really change a value, and moves those to the draft, the plan's temporary file. What is done
    between two calls of `end_group` is one group: changes that are committed together. In the summary, `unchanged`
    counts the groups that changed nothing; with `counts_rows`, the rows that were left alone.
    """

    def __init__(self, catalog: Catalog, counts_rows: bool = False) -> None:
        self.catalog = catalog
        self.draft = Draft()
        self._is_open = True
        self.summary = Summary()  # What `ctx.summary` shows, once the batch is written.
        self.created: list[tuple[StateSpec, StoredKey]] = []  # The rows that the last page created.
        self._counts_rows = counts_rows
        self._prefetch = Prefetch(catalog)
        self._slots: dict[tuple[str, bytes], Slot] = {}
        self._bytes = self._seq = 0
        self._group = 1
        self._key: StoredKey = None  # The key that the current group is planned for.
        self._key_id = b""
        self._touched: list[Slot] = []
        # For each group since the last flush: the slots that it touched, and those that it wrote.
        self._groups: dict[int, tuple[list[Slot], list[Slot]]] = {}
        self._written_under_other_keys: set[str] = set()
        self._states_created_in: set[StateSpec] = set()
        self._watched: list[tuple[Slot, Codec, Value, bytes]] = []

    def plan_scan(self, scan: Scan, step: Step) -> None:
        """Plan changes for a whole scan, by calling `step` for each entry that it selects."""
        for page in scan.pages():
            self.add_unselected(page)
            self.plan_page(page.selected, step, scan.bad_rows)

    def plan_values(self, page: Page, step: Step, bad_rows: BadRows) -> None:
        """Plan changes for one page of a scan, by calling `step` for each selected entry that holds a value."""
        self.add_unselected(page)
        self.plan_page([entry for entry in page.selected if entry.payload is not None], step, bad_rows)

    def plan_page(self, page: Sequence[Entry], step: Step, bad_rows: BadRows | None = None) -> None:
        """Call `step` for each entry of a page, and add the changes that it makes to the plan.

        The changes for one key are a group, to be committed together. An entry that does not decode goes to `bad_rows`,
        or without that raises. Every planner's loop over keys is this one.
        """
        prefetch = self._prefetch = Prefetch(self.catalog, page)
        self.created = []
        for index, (entry, (key, key_id)) in enumerate(zip(page, prefetch.owners, strict=True)):
            if key_id != self._key_id and self._key_id:
                self.end_group()
            prefetch.at, self._key, self._key_id = index, key, key_id
            try:
                step(entry)
            except DecodeError as error:
                if bad_rows is None:
                    raise
                bad_rows.add(error)
        if page:
            self.end_group()
            self.flush()

    def add_unselected(self, page: Page) -> None:
        """Record in the plan the rows that a scan read but did not select.

        If such a row changes or goes, its key may come to be selected, and the plan would miss it.
        """
        draft = self.draft
        rejected = enumerate(page.rejected, self._group)
        draft.add_reads(
            [
                Read(
                    group,
                    REJECTED,
                    draft.state_id(entry.state),
                    order.encode(entry.key),
                    digest(entry.payload),
                )
                for group, entry in rejected
            ]
        )
        self._group += len(page.rejected)
        for entry in page.bystanders:
            key = order.encode(entry.key)
            draft.add_dependency(self._group, key, SEEN, entry.state, key)
            self._group += 1

    def depend_on_row(self, entry: Entry) -> None:
        """Record in a migration's plan that a key must be planned again if the row that selected it changes.

        A row that the script has read or written is recorded already.
        """
        slot = self._slots.get((entry.state.address, self._key_id))
        if slot is None or slot.touched_by != self._group:
            self.draft.add_dependency(self._group, self._key_id, CALLED, entry.state, self._key_id)

    def depend_on_key(self, state: StateSpec, key: StoredKey, kind: int) -> None:
        """Record in the plan that the changes being planned depend on whatever rows a `state` has for `key`.

        `kind` is LOOKED if those rows were listed, or CLAIMED if the plan writes there.
        """
        self.draft.add_dependency(self._group, self._key_id, kind, state, order.encode(key))

    def slot(self, state: StateSpec, key: StoredKey) -> Slot:
        """The object through which a plan reads and writes one row.

        The changes being planned now depend on that row.
        """
        if not self._is_open:
            raise UsageError("This batch has ended. Use its accessors inside the with block.")
        key_id = self._key_id if key is self._key and self._key_id else order.encode(key)
        slot = self._slots.get((state.address, key_id))
        if slot is None:
            slot = self._slots[state.address, key_id] = Slot(state, key, key_id, self._prefetch)
            may_be_written = key_id != self._key_id or state.address in self._written_under_other_keys
            if may_be_written and (earlier := self.draft.find(state, key_id)):
                slot.resume(*earlier)
                self._bytes += earlier[0].size
        elif slot.touched_by != self._group and slot.write and slot.stored and not slot.is_change:
            self._drop_if_no_change(slot)
        if slot.touched_by != self._group:
            slot.touched_by = self._group
            self._touched.append(slot)
        if slot.state is not state and slot.state.is_joined:
            slot.state = state  # The same rows may be writable under this name.
        return slot

    def _drop_if_no_change(self, slot: Slot) -> None:
        """Discard a row's pending write from the plan if it only re-encodes the value that is stored.

        The key that wrote the row and the one that now uses it then share no change, and can be committed apart.
        """
        assert slot.write is not None
        if slot.group in self._groups and not self._changed(slot.write.codec, [slot]):
            self._groups[slot.group][1].remove(slot)
            slot.write, slot.seq = None, 0
        else:
            slot.is_change = True

    def end_group(self) -> None:
        """Close the current group of changes, which will be committed together, and begin the next.

        Values that were edited in place are encoded now, and become writes.
        """
        touched, written = self._touched, []
        if self._key_id and (len(touched) != 1 or touched[0].id != self._key_id):
            self._note_other_keys([slot for slot in touched if slot.id != self._key_id])
        for slot in touched:
            if write := slot.release():
                if not slot.seq:
                    self._seq += 1
                    slot.seq, slot.group = self._seq, self._group
                else:
                    self.draft.share_rows(slot.group, self._group)
                    write, slot.is_change = write._replace(default=None), True
                slot.write = write
                self._bytes += len(write.payload)
                written.append(slot)
                if slot.state.is_timers:
                    self.depend_on_key(slot.state, slot.state.owner(slot.key), CLAIMED)
                if slot.id != self._key_id:
                    self._written_under_other_keys.add(slot.state.address)
        self._groups[self._group] = touched, written
        self._group, self._touched, self._key_id = self._group + 1, [], b""
        if self._bytes + self._prefetch.fetched_bytes > _MOST_BYTES or len(self._slots) > _MOST_SLOTS:
            self.flush()

    def _note_other_keys(self, others: list[Slot]) -> None:
        """Record in the plan that a script, called for one key, has also used the rows of other keys.

        A few of their values are kept, to notice a script that edits one after its call has ended.
        """
        if others:
            self.draft.add_source(self._group, self._key_id)
        for slot in others[: _WATCHED - len(self._watched)]:
            if live := slot.handed_out():
                self._watched.append((slot, *live, _encoded(*live)))

    def stored_timers(self, state: StateSpec, key: StoredKey) -> list[Entry]:
        """A key's timers as they are stored, without the plan's changes. The plan records that it depends on them."""
        self.depend_on_key(state, key, LOOKED)
        return self._prefetch.timers(state, key)

    def guard_absence(self, states: Sequence[StateSpec], key: StoredKey) -> None:
        """Record that a key holds no value in these states, so that its changes conflict if it gains one."""
        for state in states:
            if state.can_hold(key):
                slot = self.slot(state, key)
                slot.stored = slot.stored or Entry(state, key, None, None)

    def seal(self, header: Header, remarks: Sequence[str] = (), key_range: Value = None) -> Part:
        """Finish planning, check the timers that would be written, and return the planned changes.

        `remarks` are lines for the preview. `key_range` is given if this is one of several parts of a run.
        """
        outlines = [outline(spec, self.draft.changed_states()) for spec in self.catalog.specs()]
        self.draft.note_specs(
            outlines, is_for_a_release=bool(self.catalog.next and self.catalog.next.given_spec)
        )
        self.draft.database.set_meta("counts_rows", self._counts_rows)
        part = self.draft.seal(header, remarks, key_range)
        check_timers(Journal(part), self.catalog)
        return part

    def close(self) -> None:
        """End the batch of edits, so that any further use of its state accessors raises UsageError."""
        self._is_open = False

    def changed_too_late(self) -> Slot | None:
        """Find a row whose value a script kept and edited after its call had ended, so that the edit is lost.

        Only a sample of values is watched.
        """
        return next(
            (slot for slot, codec, value, was in self._watched if _encoded(codec, value) != was), None
        )

    def flush(self) -> None:
        """Move the buffered changes and reads from memory to the plan's temporary file."""
        written: dict[tuple[StateSpec, Codec], list[Slot]] = {}
        for slot in self._slots.values():
            if slot.write:
                written.setdefault((slot.state, slot.write.codec), []).append(slot)
        for (state, codec), slots in written.items():
            unfetched = [slot for slot in slots if not slot.stored]
            self._add_changes(state, codec, [slot for slot in slots if slot.stored])
            self._fetch_and_add_changes(state, codec, unfetched)
        self._add_reads()
        self._slots, self._groups = {}, {}
        self._bytes = self._prefetch.fetched_bytes = 0

    def _fetch_and_add_changes(self, state: StateSpec, codec: Codec, slots: list[Slot]) -> None:
        """Fetch in bulk the old values of rows that were written without being read, and plan their changes."""
        waiting = iter(slots)
        for entries in self.catalog.rows.look_up(state, [slot.key for slot in slots]):
            page = list(itertools.islice(waiting, len(entries)))
            for slot, entry in zip(page, entries, strict=True):
                slot.stored = entry
            self._add_changes(state, codec, page)
            for slot, entry in zip(page, entries, strict=True):
                slot.digest, slot.stored = digest(entry.payload), None

    def _add_changes(self, state: StateSpec, codec: Codec, slots: Sequence[Slot]) -> None:
        changed, changes, number = self._changed(codec, slots), [], self.draft.state_id(state)
        for slot in slots:
            assert slot.stored is not None and slot.write is not None
            if slot.must_be_new and slot.stored.payload is not None:
                raise slot.taken()
            if slot not in changed:
                if slot.is_change:
                    self.draft.remove(slot.seq)
                slot.is_change = False
                continue
            if slot.is_change:  # An earlier page has counted it.
                changed[slot] = None
            slot.is_change, after = True, slot.write.payload or None
            packed = slot.packed if (packed := slot.stored.packed) is None else packed
            if type(after) is bytes:
                self.catalog.rows.check_fits(state, slot.key, after, packed)
            if slot.stored.payload is None:
                self._note_creation(state, slot.key)
            changes.append(Change(slot.seq, slot.group, number, slot.id, slot.stored.backup(), after, packed))
        if changes:
            self.draft.describe_state(state, codec)
            self.draft.add(changes)
            self.draft.count_fields(codec, changes, list(changed.values()))

    def _changed(self, codec: Codec, slots: Sequence[Slot]) -> dict[Slot, list[FieldChange] | None]:
        """Pick out the rows whose pending write really changes the value, each with the fields that differ.

        A write that decodes to the same value, types included, is no change. The fields are None where comparing did
        not show them.
        """
        changed: dict[Slot, list[FieldChange] | None] = {}
        fields: list[FieldChange]
        rewritten, olds, news = [], [], []
        for slot in slots:
            assert slot.stored is not None and slot.write is not None
            old, new = slot.stored.payload or slot.write.default or None, slot.write.payload or None
            if old == new or (new is None and slot.stored.payload is None):
                continue
            changed[slot] = [] if old is None or new is None else None
            if type(old) is bytes and type(new) is bytes:
                rewritten.append(slot)
                olds.append(old)
                news.append(new)
        for slot, old, new in zip(rewritten, codec.decode_each(olds), codec.decode_each(news), strict=True):
            if type(old) is DecodeError or type(new) is DecodeError:
                continue
            if type(old) is dict and type(new) is dict:
                changed[slot] = fields = []
                field_changes.find(old, new, (), fields)
                is_same = not fields
            else:
                is_same = codec.same(old, new)
            if is_same:
                del changed[slot]
        return changed

    def _note_creation(self, state: StateSpec, key: StoredKey) -> None:
        self.created.append((state, key))
        if state in self._states_created_in:
            return
        self._states_created_in.add(state)
        names.check_creatable(self.catalog, state)
        for column in state.key.uncomputed:
            warn(
                f'{state.name_key(key)} is a new key, and flowstate cannot compute its "{column.name}", which is '
                f"{column.expression}. If that is wrong, Flow will never find the value."
            )

    def _add_reads(self) -> None:
        """Record in the plan a digest of each row that was read and left alone, and update the unchanged count."""
        reads = []
        for group, (touched, written) in self._groups.items():
            changed = [slot for slot in written if slot.is_change]
            if len(changed) == len(touched) > 0:
                continue
            left_alone = set(touched).difference(changed)
            self.draft.unchanged += len(left_alone) if self._counts_rows else not changed
            for slot in left_alone:
                if slot.stored and slot.digest is None:
                    slot.digest = digest(slot.stored.payload)
                if slot.digest is not None:
                    number = self.draft.state_id(slot.state)
                    reads.append(Read(group, not changed, number, slot.id, slot.digest))
        self.draft.add_reads(reads)


def _encoded(codec: Codec, value: Value) -> bytes:
    try:
        return codec.encode(value)
    except UsageError:
        return b""
