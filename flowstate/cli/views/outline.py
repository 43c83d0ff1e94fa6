"""The text that `browse` shows: a key as a line of its list, and all that a key holds as a tree."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from flowstate import Inspection, Item, Key, StateValue
from flowstate.cli.views import inspection
from flowstate.reporting import counted, shortened
from flowstate.values import key_text, outline
from flowstate.values.outline import Branch
from flowstate.values.printing import safe

__all__ = ["Branch", "Section", "key_line", "key_title", "sections", "value_section"]

_WIDEST_KEY = 200


@dataclass(frozen=True)
class Section:
    """A top-level branch of the browser's tree: a state's value, the timers, or a note. `held` is the value, if any."""

    branch: Branch
    style: str
    held: StateValue | None = None


def key_line(item: Item, names_state: bool) -> str:
    state = [item.state] if names_state else []
    return shortened(safe("  ".join([*key_text.cells(item.key), *state])), _WIDEST_KEY)


def key_title(key: Key) -> str:
    return shortened(safe(key_text.option(key)[1]), _WIDEST_KEY)


def sections(found: Inspection) -> Iterator[Section]:
    """The top-level branches of the browser's tree for one key: its values, its empty states, and its timers."""
    yield from (value_section(held) for held in found.states if held.bytes)
    if empty := [inspection.short_name(held) for held in found.states if not held.bytes]:
        yield Section(Branch("", safe(f"No value: {', '.join(empty)}")), "dim")
    if found.timers:
        lines = [Branch("", safe(inspection.timer_line(timer))) for timer in found.timers]
        yield Section(Branch(counted(len(lines), "timer"), "", lambda: iter(lines)), "cyan")
    else:
        yield Section(Branch("", "No timers" if found.timers_complete else "Timers cannot be shown"), "dim")


def value_section(held: StateValue) -> Section:
    name, facts = safe(inspection.short_name(held)), inspection.facts(held) if held.bytes else held.kind
    if held.codec is None:
        return Section(
            Branch(name, facts, lambda: iter([Branch("", safe(f"corrupt: {held.error}"))])), "red", held
        )
    fields = outline.branches(held.value)
    note = [Branch("", inspection.guess_note(held.codec), is_remark=True)] if held.guess else []
    return Section(Branch(name, facts, lambda: itertools.chain(fields(), note)), "cyan", held)
