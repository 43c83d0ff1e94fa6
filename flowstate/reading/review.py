"""Reading a run: its changes as values, and a preview of them for people."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from flowstate.errors import UsageError
from flowstate.flow import order
from flowstate.reading.difference import Difference, difference
from flowstate.reporting import counted
from flowstate.values import codecs, printing
from flowstate.values.codec import Codec
from flowstate.values.codecs import Codecs
from flowstate.writing import specs
from flowstate.writing.change import Change
from flowstate.writing.run_file import RunFile
from flowstate.writing.summary import Summary


def changes(run: RunFile, choices: Codecs) -> Iterator[Difference]:
    _check_has_values(run)
    return _differences(run, run.effective(), choices)


def preview(run: RunFile, choices: Codecs, sample: int, width: int) -> str:
    _check_has_values(run)
    lines = list(map(printing.safe, _outline(run)))
    if shown := run.sample(sample) if sample and run.size else []:
        if sent := run.sent_count():
            lines.append(f"{sent:,} of these have been sent already.")
        lines += [found.text(width) for found in _differences(run, shown, choices)]
        if run.size > len(shown):
            lines.append(f"… and {counted(run.size - len(shown), 'more change')}")
    return "\n".join(lines)


def _check_has_values(run: RunFile) -> None:
    if run.is_forgotten:
        raise UsageError(f"Run {run.id} was forgotten, so its values are gone.")


def _outline(run: RunFile) -> Iterator[str]:
    """Where a run writes, how much, and which fields change type."""
    header = run.header
    undoes = f" of {header.undoes.run}" if header.undoes else ""
    script = f" with {header.migration.script}" if header.migration else ""
    yield f"{header.command}{undoes}{script} on {header.location}"
    yield from run.remarks
    for number, counts in run.effects.items():
        state = run.states[number]
        table = f" in {state.table.path}" if header.location.cluster else ""
        yield f"{state.label}{table}: {Summary(None, None, *counts).text(are_written=False)}"
    for label, path, old, new, count in run.notes.retyped if run.size > 1 else ():
        yield f"! {label}: {path or 'the value'} changes type from {old} to {new}, in {counted(count, 'key')}"


def _differences(run: RunFile, found: Iterable[Change], choices: Codecs) -> Iterator[Difference]:
    """Changes as read by the codec that the user names now, or else by the one that the run was made with."""
    sides = {number: _codecs(run, number, choices) for number in run.effects}
    states = {number: specs.variants(run.specs, run.states[number]) for number in run.effects}
    for change in found:
        key = order.decode(change.key)
        state = specs.fitting(states[change.state], key)
        yield difference(state, key, change.before, change.after, *sides[change.state])


def _codecs(run: RunFile, number: int, choices: Codecs) -> tuple[Codec | None, Codec | None]:
    """The codecs of a state's values before and after. No one schema reads both sides of a conversion."""
    state, other = run.states[number], run.other_schema
    named, recorded = state.named_codec(choices), codecs.from_description(run.codec_description(number))
    if other is None or other.state != state.label or named is codecs.RAW:
        return named or recorded, named or recorded
    own = recorded if recorded and recorded.has_schema else named or recorded
    old = codecs.from_description(other.codec)
    return (old, own) if other.side == "before" else (own, old)
