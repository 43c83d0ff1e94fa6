"""Reading a run: its changes as values, and a preview of them for people."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import cast

from flowstate.errors import UsageError
from flowstate.flow import order
from flowstate.reading.difference import Difference, Written, difference
from flowstate.reading.field_stats import ChangeKind, FieldStat, codec_names, tallies
from flowstate.reporting import counted, shortened, spelled
from flowstate.runs import briefs, specs
from flowstate.runs.change import DONE, SENT, WAITING, Change
from flowstate.runs.part import Part
from flowstate.runs.record import RunRecord
from flowstate.runs.standing import UNFINISHED
from flowstate.runs.tallies import Tally
from flowstate.summary import Summary
from flowstate.values import codecs, key_text, printing
from flowstate.values.codec import Codec
from flowstate.values.codecs import Codecs
from flowstate.values.field_changes import ADDED, REMOVED
from flowstate.values.fields import as_path, field_label, printable

_MOST_ROWS = 20
_MOST_RARE = 10
_WRITTEN: dict[str, Written] = {WAITING: "no", SENT: "maybe", DONE: "yes"}


def changes(run: RunRecord, choices: Codecs) -> Iterator[Difference]:
    _check_has_values(run)
    if run.status != UNFINISHED:
        return _differences(run, run.effective(), choices)
    own, again = itertools.tee(run.effective())
    return (
        replace(found, written=_WRITTEN[change.status])
        for found, change in zip(_differences(run, own, choices), again, strict=True)
    )


def preview(run: RunRecord, choices: Codecs, sample: int, width: int) -> str:
    _check_has_values(run)
    lines = list(map(printing.safe, _outline(run)))
    shown = run.sample(sample) if sample and run.size else []
    if run.size > 1:
        found = _tallies(run, choices, is_exact=False)
        lines += map(printing.safe, _retyped(run, found))
        if shown and run.size > len(shown):
            lines += map(printing.safe, _table(run, found))
            shown = _with_rare_kinds(run, shown, found)
    if shown:
        if sent := run.standing.sent:
            lines.append(f"{sent:,} of these have been sent already.")
        lines += [found.text(width) for found in _differences(run, shown, choices)]
        if run.size > len(shown):
            lines.append(f"… and {counted(run.size - len(shown), 'more change')}")
    return "\n".join(lines)


def field_stats(run: RunRecord, choices: Codecs) -> list[FieldStat]:
    _check_has_values(run)
    return [_stat(run, tally) for tally in _tallies(run, choices, is_exact=True)]


def count_for_preview(part: Part, choices: Codecs) -> None:
    """Count the changes of one newly planned key range by field, and store the counts in its file.

    The preview needs them, and this spreads the counting over the workers.
    """
    run = RunRecord.draft([part])
    found = _tallies(run, choices, is_exact=True)
    briefs.record_tallies(
        part,
        {
            state: (
                codec_names(*_codecs(run, state, choices)),
                [own for own in found if own.first.state == state],
            )
            for state in run.effects
        },
    )


def _tallies(run: RunRecord, choices: Codecs, is_exact: bool) -> list[Tally]:
    return list(tallies(run, {number: _codecs(run, number, choices) for number in run.effects}, is_exact))


def _stat(run: RunRecord, tally: Tally) -> FieldStat:
    key = order.decode(tally.first.key)
    state = specs.fitting(specs.variants(run.specs, run.states[tally.first.state]), key)
    change = cast(ChangeKind, tally.change)
    return FieldStat(state.label, as_path(tally.path), change, tally.keys, state.public_key(key))


def _retyped(run: RunRecord, found: list[Tally]) -> Iterator[str]:
    for tally in itertools.islice((tally for tally in found if tally.types), _MOST_ROWS):
        stat, (old, new) = _stat(run, tally), tally.types or ("", "")
        change = f"{printable(stat.field) or 'the value'} changes type from {old} to {new}"
        yield f"! {stat.state}: {change}, in {counted(stat.keys, 'key')}"


def _rarity(tally: Tally) -> tuple[int, int]:
    """A sort key that puts the rarest kind of change first.

    Of equals, a shallow field is rarer: deep ones are often the entries of a map, each of which one key has.
    """
    return tally.keys, len(tally.path)


def _table(run: RunRecord, found: list[Tally]) -> Iterator[str]:
    """The lines of a preview's table of how many keys change in each field.

    There are none if keys are only added or removed. Of too many lines, the rarest and the commonest are kept.
    """
    if all(not tally.path and tally.change in (ADDED, REMOVED) for tally in found):
        return
    kept = sorted(found, key=_rarity)
    kept = kept if len(kept) <= _MOST_ROWS else kept[: _MOST_ROWS // 2] + kept[-_MOST_ROWS // 2 :]
    stats = [_stat(run, tally) for tally in found if any(tally is other for other in kept)]
    rows = [
        (
            stat.state,
            shortened(field_label(stat.field), 100),
            stat.change,
            counted(stat.keys, "key"),
            shortened(key_text.values(stat.example), 40),
        )
        for stat in stats
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for state, field, change, keys, example in rows:
        yield f"  {state:{widths[0]}}  {field:{widths[1]}}  {change:{widths[2]}}  {keys:>{widths[3]}}  as in {example}"
    if len(found) > len(kept):
        yield f"  … and {counted(len(found) - len(kept), 'more kind')} of change"


def _with_rare_kinds(run: RunRecord, sample: list[Change], found: list[Tally]) -> list[Change]:
    """A preview's `sample` of changes, with one more of each kind that few keys have."""
    rare = sorted(
        (tally for tally in found if tally.keys * 2 < sum(run.effects[tally.first.state])),
        key=_rarity,
    )
    changes = {change.seq: change for change in (*sample, *(tally.first for tally in rare[:_MOST_RARE]))}
    return [changes[seq] for seq in sorted(changes)]


def _check_has_values(run: RunRecord) -> None:
    if run.is_forgotten:
        raise UsageError(f"Run {run.id} was forgotten, so its values are gone.")


def _outline(run: RunRecord) -> Iterator[str]:
    """The first lines of a preview: where a run writes, and how much."""
    header = run.header
    undoes = f" of {header.undoes.run}" if header.undoes else ""
    script = f" with {header.migration.script}" if header.migration else ""
    yield f"{header.command}{undoes}{script} on {header.location}"
    yield from [f"Message: {header.about.message}"] if header.about.message else []
    yield from run.remarks
    if len(run.parts) > 1:
        afresh = (
            " Each loads the script afresh, so its globals are not shared."
            if header.command == "migrate"
            else ""
        )
        yield f"In {len(run.parts)} parts.{afresh}"
    if header.command == "convert" and (emptied := sum(deleted for *_, deleted in run.effects.values())):
        yield f"An empty message deletes its row, and the result is empty for {counted(emptied, 'key')}"
    for number, counts in run.effects.items():
        state = run.states[number]
        table = f" in {state.table.path}" if header.location.cluster else ""
        yield f"{state.label}{table}: {Summary(None, None, *counts).text(are_written=False)}"
    written = sum(
        sum(counts[:2]) for number, counts in run.effects.items() if not run.states[number].is_timers
    )
    if written > (0 if header.migration else 1):  # Nobody is surprised that a key set by hand is new.
        yield f"Writing a key resets its age, so it counts as new for {spelled('older_than=', '--older-than')}."


def _differences(run: RunRecord, found: Iterable[Change], choices: Codecs) -> Iterator[Difference]:
    """Each change as a Difference, read by the codec that the user names now, or else by the run's own."""
    sides = {number: _codecs(run, number, choices) for number in run.effects}
    states = {number: specs.variants(run.specs, run.states[number]) for number in run.effects}
    for change in found:
        key = order.decode(change.key)
        state = specs.fitting(states[change.state], key)
        yield difference(state, key, change.before, change.after, *sides[change.state])


def _codecs(run: RunRecord, number: int, choices: Codecs) -> tuple[Codec | None, Codec | None]:
    """The codecs of a state's values before and after. No one schema reads both sides of a conversion."""
    state, other = run.states[number], run.other_schema
    named, description = state.named_codec(choices), run.codec_description(number)
    if other is None or other.state != state.label or named is codecs.RAW:
        codec = named or codecs.from_description(description)
        return codec, codec
    recorded = codecs.from_description(description)
    own = recorded if recorded and recorded.has_schema else named or recorded
    old = codecs.from_description(other.codec)
    return (old, own) if other.side == "before" else (own, old)
