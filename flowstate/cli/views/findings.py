"""The output of `check`: its findings one by one, or grouped by their cause."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterable
from typing import Any

from flowstate import Finding
from flowstate.cli.terminal import Stream, Terminal
from flowstate.reporting import counted
from flowstate.values import key_text, printing

_EXAMPLES = 3


def show_each(terminal: Terminal, findings: Iterable[Finding]) -> int:
    """Print each finding as it comes, and return how many there were."""
    totals: Counter[str] = Counter()
    for finding in findings:
        totals[finding.problem] += 1
        if terminal.form == "text":
            terminal.show(_lines(terminal.out, finding))
        else:
            terminal.records([_record(finding)])
        if terminal.out.is_closed:
            return totals.total()
    if terminal.form == "text":
        _show_totals(terminal, totals)
    return totals.total()


def show_by_cause(terminal: Terminal, findings: Iterable[Finding]) -> int:
    """Print a count, a few examples and the remedy for each cause, and return how many findings there were."""
    cause: tuple[str, str, str | None]
    counts: Counter[tuple[str, str, str | None]] = Counter()
    examples: dict[tuple[str, str, str | None], list[Finding]] = {}
    totals: Counter[str] = Counter()
    for finding in findings:
        counts[cause := (finding.problem, finding.state, finding.remedy)] += 1
        totals[finding.problem] += 1
        if counts[cause] <= _EXAMPLES:
            examples.setdefault(cause, []).append(finding)
    for cause, shown in examples.items():
        terminal.show([*_cause_lines(terminal.out, shown, counts[cause]), ""])
    _show_totals(terminal, totals)
    return totals.total()


def _cause_lines(stream: Stream, examples: list[Finding], count: int) -> list[str]:
    first = examples[0]
    noun = "table" if first.key is None else "key" if first.message_id is None else "timer"
    lines = [
        f"{stream.paint(first.problem, 'red')}  {stream.paint(f'{first.state}: {counted(count, noun)}', '')}"
    ]
    is_one_detail = all(finding.detail == first.detail for finding in examples)
    details = [first.detail] if is_one_detail else []
    for finding in examples:
        if finding.key is not None:
            key = " ".join(filter(None, (key_text.values(finding.key), finding.message_id)))
            details.append(key if is_one_detail else f"{key}: {finding.detail}")
    lines += [stream.paint(f"  {detail}", "dim") for detail in details]
    remedies = enumerate((first.remedy or "").splitlines())
    return lines + [
        stream.paint(f"  {'or:' if index else 'To mend:':8} {line}", "") for index, line in remedies
    ]


def _show_totals(terminal: Terminal, totals: Counter[str]) -> None:
    kinds = ", ".join(f"{count:,} {problem}" for problem, count in totals.items())
    terminal.note(f"{counted(totals.total(), 'problem')}: {kinds}." if totals else "No problems found.")


def _record(finding: Finding) -> dict[str, Any]:
    record = printing.record(finding)
    del record["remedy"]
    if finding.message_id is None:
        del record["message_id"]
    return record


def _lines(stream: Stream, finding: Finding) -> list[str]:
    """One finding of `check` as text, with the arguments to paste after `get PIPELINE` or `clear PIPELINE`.

    For a timer, they go after `timers clear PIPELINE`.
    """
    arguments = [
        finding.state,
        *(() if finding.key is None else key_text.option(finding.key)),
        *(["--undeclared"] if finding.undeclared else []),
    ]
    if finding.message_id is not None:
        arguments = [finding.state.partition("/")[0], *arguments[1:], "--id", finding.message_id]
    return [
        f"{stream.paint(f'{finding.problem:14}', 'red')}  {stream.paint(shlex.join(arguments), '')}",
        stream.paint(f"{'':14}  {finding.detail}", "dim"),
    ]
