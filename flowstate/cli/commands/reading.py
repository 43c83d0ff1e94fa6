"""The commands `states`, which lists a pipeline's states, and `get`, which prints one value."""

from __future__ import annotations

from flowstate import Text
from flowstate.cli import options
from flowstate.cli.arguments import Arguments
from flowstate.cli.options import command
from flowstate.values import printing


@command("states", options.PIPELINE, options.FORMAT, essentials=["--format"])
def states_command(given: Arguments) -> None:
    """List a pipeline's states with their key columns, and say whether it is running. PIPELINE is //path,
    cluster://path or a snapshot file.

    It reads only the spec, which does not name the states of a native C++ computation, or partition states: stats
    finds those. For a snapshot, it says when that was taken, and whether it has been edited since.

    \b
    Example:
      flowstate states //home/shop/pipeline
    """
    from flowstate.cli.views.listing import show_states

    show_states(given.terminal, given.pipeline)
    given.pipeline.warn_of_unfinished_runs()


@command(
    "get",
    options.STATE,
    options.KEY,
    options.DEFAULT,
    options.CODEC,
    options.output_format("raw", "hex"),
    options.UNDECLARED,
    essentials=["--proto", "--as", "--default", "--format"],
)
def get_command(given: Arguments, default: str | None) -> None:
    """Print a key's value. KEY is one argument for each key column but the hash.

    Exits 1 if the key has no value. flowstate states lists the states and their key columns.

    \b
    Examples:
      flowstate get //home/shop/pipeline counter/word-state hello
      flowstate get //home/shop/pipeline visits/totals ann 7 --format json
      flowstate get //home/shop/pipeline counter/profile hello --proto profile.proto:shop.Profile
    """
    terminal, fallback = given.terminal, {} if default is None else {"default": Text(default)}
    value = given.state.get_text(given.key, **fallback, format=terminal.form)
    if terminal.form == "json":
        terminal.record_lines(value.data)
    elif terminal.out.is_terminal and value.format == "raw" and _needs_hex_dump(value.data, terminal.form):
        terminal.show([printing.safe(printing.text(value.data))])
    else:
        terminal.data(value.data)


def _needs_hex_dump(data: bytes, form: str) -> bool:
    shown = data.decode(errors="surrogateescape")
    return form == "text" or printing.safe(shown) != shown
