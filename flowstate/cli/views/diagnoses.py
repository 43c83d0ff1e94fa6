"""The report of `doctor`: a line for each check."""

from __future__ import annotations

import textwrap
from collections import Counter

from flowstate import Diagnosis
from flowstate.cli.terminal import Stream, Terminal
from flowstate.values import printing

_STYLES = {"ok": "green", "warning": "yellow", "failed": "red", "skipped": "dim"}
_STATUS_WIDTH, _CHECK_WIDTH = 9, 13


def show_diagnoses(terminal: Terminal, report: list[Diagnosis]) -> None:
    """Print each check's result, and in text how many have each status."""
    if terminal.form != "text":
        terminal.records(list(map(printing.record, report)))
        return
    terminal.show(_line(terminal.out, diagnosis) for diagnosis in report)
    counts = Counter(diagnosis.status for diagnosis in report)
    totals = ", ".join(f"{count} {status}" for status, count in counts.most_common())
    terminal.note(f"{len(report)} checks: {totals}.")


def _line(stream: Stream, diagnosis: Diagnosis) -> str:
    """A check's status, name and detail. On a terminal, a long detail is wrapped in its own column."""
    indent = _STATUS_WIDTH + _CHECK_WIDTH
    pieces = textwrap.wrap(
        diagnosis.detail, stream.width - indent, break_long_words=False, break_on_hyphens=False
    )
    status = stream.paint(diagnosis.status.ljust(_STATUS_WIDTH), _STYLES[diagnosis.status])
    return status + diagnosis.check.ljust(_CHECK_WIDTH) + f"\n{' ' * indent}".join(map(printing.safe, pieces))
