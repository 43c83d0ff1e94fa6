"""The commands `export`, which writes a state as a table, and `browse`, which opens the terminal browser."""

from __future__ import annotations

import logging
from dataclasses import asdict

from flowstate import UsageError, reporting
from flowstate.cli import options
from flowstate.cli.arguments import Arguments
from flowstate.cli.options import command
from flowstate.reporting import counted, first_few
from flowstate.values.printing import safe


@command(
    "export",
    options.STATE,
    options.file_argument("target"),
    options.flag("--overwrite", help="Replace TARGET, if it is a file or a static table."),
    options.SELECTION,
    options.AGE,
    options.CODEC,
    options.JOBS,
    options.FORMAT,
    options.UNDECLARED,
    essentials=["--match", "--where", "--proto", "--overwrite"],
)
def export_command(given: Arguments, target: str, overwrite: bool) -> None:
    """Write a state as a typed table: the key's columns, written_at, and the value's fields. TARGET is
    NAME.parquet, NAME.csv for a spreadsheet, or //path for a static table.

    TARGET appears only when it is complete. If a row does not decode or fit, it is named and nothing is written.
    With --jobs or --operation, TARGET must be a //path.

    \b
    Examples:
      flowstate export //home/shop/pipeline counter/word-state words.parquet
      flowstate export //home/shop/pipeline visits/totals ann.csv --match user=ann
      flowstate export //home/shop/pipeline counter/word-state //tmp/words --overwrite
    """
    summary, terminal = (
        given.state.select(**given.selection()).export(target, overwrite=overwrite, **given.workers),
        given.terminal,
    )
    if terminal.form == "text":
        columns = f"Columns: {first_few(summary.columns, 20)}"
        terminal.show(map(safe, [f"Exported {counted(summary.rows, 'row')} to {summary.target}.", columns]))
    else:
        terminal.records([asdict(summary)], many=False)


@command(
    "browse",
    options.PIPELINE,
    options.ANY_STATE_NAME,
    options.CODEC,
    options.GATE,
    options.UNDECLARED,
    essentials=["--proto", "--read-only"],
)
def browse_command(given: Arguments) -> None:
    """Browse states, their keys, and all that each key holds, on a cluster or in a snapshot. Press ? for
    help, and q to quit.

    With STATE it opens on that state's first key. / filters keys as --match does, e edits a value as edit
    does, and y copies the command that prints it.

    \b
    Example:
      flowstate browse //home/shop/pipeline counter/word-state
    """
    terminal = given.terminal
    if not (terminal.can_ask and terminal.out.can_redraw):
        raise UsageError(
            "browse needs a terminal. In a pipe or a script, use flowstate scan or flowstate inspect."
        )
    from flowstate.cli.browser.app import Browser
    from flowstate.cli.browsing import Backend

    browser = Browser(Backend(given))
    # --verbose would write over the screen.
    logging.getLogger("flowstate.requests").setLevel(logging.WARNING)
    try:
        with reporting.to_command_line(browser.warn):
            browser.run()
    finally:
        terminal.show(browser.farewell)
    if browser.crash or browser.return_code:
        raise browser.crash or RuntimeError("the browser stopped")
