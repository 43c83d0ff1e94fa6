"""Planning `restore`, which makes a pipeline's states equal to a snapshot's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from flowstate.allowances import Allowances
from flowstate.errors import UsageError
from flowstate.flow.rows import Cells
from flowstate.flow.scope import Scope
from flowstate.planning.batch import Batch
from flowstate.planning.planner import Planned, Planner
from flowstate.planning.transfer import Transfer
from flowstate.planning.triggers import merge_equal_triggers, warn_of_past_due
from flowstate.reading.diff import Pair, pairs
from flowstate.reporting import Warnings, spelled, warn
from flowstate.runs.header import Header, new_header
from flowstate.selecting.criteria import Criteria
from flowstate.states import names
from flowstate.states.catalog import Catalog
from flowstate.states.counterparts import counterpart
from flowstate.states.state import Entry, StateSpec
from flowstate.values import codecs


@dataclass(frozen=True)
class Restore(Planner):
    """The planner of `restore`, which puts the selected keys back as they are in a `snapshot`."""

    states: Scope
    snapshot: Catalog
    allow: Allowances

    @classmethod
    def of(
        cls,
        target: Catalog,
        snapshot: Catalog,
        states: Sequence[str],
        criteria: Criteria,
        allow: Allowances,
        with_timers: bool,
    ) -> Restore:
        if snapshot.store.scope is None:
            maker = spelled("snapshot()", "flowstate snapshot")
            swapped = "Name the pipeline to change first, and then the snapshot to restore from."
            advice = f"Take one with {maker}." if target.store.scope is None else swapped
            raise UsageError(f"{snapshot.store.location} is not a snapshot. {advice}")
        if not (run_state := snapshot.store.run_state()).at_rest:
            allow.require(
                "inconsistent-snapshot",
                f"The pipeline was {run_state.effective} during the snapshot, so its rows are from different moments.",
            )
        scope = names.scope(snapshot, states)
        return cls(
            target, names.with_timers(snapshot, scope) if with_timers else scope, criteria, snapshot, allow
        )

    def header(self) -> Header:
        return new_header(self.catalog.store, "restore")

    def plan(self, header: Header) -> Planned:
        restoration = _Restoration(self.catalog, self.snapshot, self.states, self.allow)
        for page in pairs(self.catalog, self.snapshot, self.states, self.criteria, writes=True):
            restoration.plan_page(page)
        restoration.warnings.count_the_rest()
        staying = "Source offsets stay" if self.states.timers else "Source offsets and timers stay"
        warn(f"{staying} as they are: messages since the snapshot will not be read again.")
        if self.snapshot.store.is_partial:
            but = (
                ", but for a timer that is merged with one of the same trigger" if self.states.timers else ""
            )
            warn(f"The snapshot is partial, so nothing is deleted{but}.")
        merge_equal_triggers(restoration.batch)
        warn_of_past_due(part := self.seal(restoration.batch, header), "restored")
        return Planned(part)


class _Restoration:
    """The working state of a `restore` while it is planned: it turns rows that differ from a snapshot into changes."""

    def __init__(self, target: Catalog, snapshot: Catalog, scope: Scope, allow: Allowances) -> None:
        # A state's name that comes from a snapshot is no typo, so the spec need not declare it.
        self.batch = Batch(replace(target, undeclared=True), counts_rows=True)
        self.warnings = Warnings()
        self._target = target
        self._snapshot = snapshot
        self._scope = scope
        self._allow = allow
        self._transfers: dict[str, Transfer | None] = {}
        for state in names.labelled(snapshot, scope):
            state.check_not_joined()
            self._transfer(snapshot.usable(state))

    def plan_page(self, page: Sequence[Pair]) -> None:
        if (transfer := self._transfer(page[0][1].state)) is None:
            return
        state, saved = transfer.target, (then for _, then in page)
        codec = state.named_codec(self._target.choices) or codecs.UNNAMED

        def put_back(now: Entry) -> None:
            then, slot = next(saved), self.batch.slot(now.state, now.key)
            if then.payload == now.payload:
                return
            if isinstance(then.payload, Cells):
                message = f"{state.name_key(now.key)} is corrupt in the snapshot, and goes back so."
                self.warnings.add("like that", message)
            slot.packed = then.packed
            slot.set_payload(codec, transfer.convert(now.key, then.backup()) or b"")

        self.batch.plan_page([now._replace(state=state) for now, _ in page], put_back)

    def _transfer(self, source: StateSpec) -> Transfer | None:
        if source.address not in self._transfers:
            if self._is_newer(source):
                warn(f"{source.label} is newer than the snapshot, and stays as it is.")
                self._transfers[source.address] = None
            else:
                origin = self._snapshot.store.origin
                self._transfers[source.address] = Transfer(
                    source, counterpart(source, self._target), origin, self._target, self._allow
                )
        return self._transfers[source.address]

    def _is_newer(self, source: StateSpec) -> bool:
        """Whether a state was added to the pipeline after the snapshot was taken, so that a restore must leave it.

        It was if the snapshot neither lists nor holds it, and the snapshot's spec would have had to declare it.
        """
        assert self._snapshot.store.scope is not None
        is_listed = source.label in self._snapshot.store.scope.labels | self._scope.labels
        return not is_listed and source.is_leftover and not names.holds_rows(self._snapshot, source)
