"""The commands that change values by hand: set, clear and edit."""

from __future__ import annotations

from typing import Any

import click

from flowstate import Text, UsageError
from flowstate.cli import options
from flowstate.cli.arguments import Arguments, file_or_stdin
from flowstate.cli.confirming import carry_out, refuse_early
from flowstate.cli.options import command
from flowstate.values.fields import split_assignment
from flowstate.values.files.user_file import UserFile


@command(
    "set",
    options.STATE,
    options.KEY,
    options.single("--value", metavar="V", help="The whole new value."),
    options.single(
        "--file",
        type=click.Path(readable=False),
        metavar="FILE",
        help="Read the whole new value from a file, or from - (stdin).",
    ),
    click.option(
        "--field",
        multiple=True,
        metavar="PATH=V",
        help="Set one field, such as count=4 or last/at=0. It keeps its type. Repeat it for more.",
    ),
    click.option(
        "--unset",
        multiple=True,
        metavar="PATH",
        help="Remove one field. Repeat it for more. These run before any --field.",
    ),
    options.DEFAULT,
    options.INPUT_FORMAT,
    options.SELECTION,
    options.AGE,
    options.CODEC,
    options.WRITE,
    options.JOBS,
    options.FORMAT,
    options.UNDECLARED,
    essentials=["--field", "--unset", "--value", "--proto", "--where", "--dry-run", "--commit", "--restart"],
)
def set_command(
    given: Arguments,
    value: str | None,
    file: str | None,
    field: tuple[str, ...],
    unset: tuple[str, ...],
    default: str | None,
    input_format: str | None,
) -> None:
    """Write a whole value, or some of its fields, to one key or many. It shows the change and asks first, and
    flowstate undo takes it back.

    As in Flow, a value that encodes to no bytes deletes the row, and
    a default that is left as it is creates none.

    \b
    Examples:
      flowstate set //home/shop/pipeline counter/word-state hello --field count=4
      flowstate set //home/shop/pipeline counter/word-state new --value '{word=new; count=1}'
      flowstate set //home/shop/pipeline word-state --where 'value["count"] < 0' --field count=0
    """
    if (value is not None) + (file is not None) + bool(field or unset) != 1:
        raise UsageError(
            "Say what to write, in one way: a whole value with --value or --file, or else fields with --field "
            "PATH=V or --unset PATH."
        )
    if file == given.key_file == "-":
        raise UsageError("--file and --keys cannot both read stdin. Put one of them in a file.")
    fields = [(path, Text(text)) for path, text in map(split_assignment, field)]
    whole = value if file is None else UserFile(file_or_stdin(file)).read_bytes()
    keys = given.state.select(**given.selection(required=True))
    refuse_early(given)
    carry_out(
        given,
        keys.plan_set(
            **_texts(input_format, value=whole, default=default), fields=fields, unset=unset, **given.workers
        ),
    )


@command(
    "clear",
    options.STATE,
    options.KEY,
    options.WITH_TIMERS,
    options.SELECTION,
    options.AGE,
    options.CODEC,
    options.WRITE,
    options.JOBS,
    options.FORMAT,
    options.UNDECLARED,
    essentials=["--match", "--where", "--older-than", "--with-timers", "--dry-run", "--commit", "--restart"],
)
def clear_command(given: Arguments, with_timers: bool) -> None:
    """Remove the value of one key or many. It shows the change and asks first, and flowstate undo takes it back.

    STATE may be computation/* for all its states, or * for those of every computation. A key's timers are
    removed only with --with-timers, and only if it has no state left.

    \b
    Examples:
      flowstate clear //home/shop/pipeline counter/word-state hello
      flowstate clear //home/shop/pipeline '*' --match user=ann --with-timers
      flowstate clear //home/shop/pipeline 'visits/*' --older-than 30d --with-timers
    """
    keys = given.state.select(**given.selection(required=True))
    refuse_early(given)
    summary, run = carry_out(given, keys.plan_clear(with_timers=with_timers, **given.workers))
    if given.state_name.endswith("*") and summary.deleted:
        if not with_timers:
            given.terminal.warn("The timers of these keys stay, without --with-timers.")
        if not given.dry_run:
            forget = f"flowstate history {run} --forget"
            given.terminal.warn(f"The run keeps its own copy of these values. To delete that: {forget}")


@command(
    "edit",
    options.STATE,
    options.KEY,
    options.DEFAULT,
    options.INPUT_FORMAT,
    options.CODEC,
    options.WRITE,
    options.FORMAT,
    options.UNDECLARED,
    essentials=["--proto", "--default", "--dry-run", "--commit", "--restart"],
)
def edit_command(given: Arguments, default: str | None, input_format: str | None) -> None:
    """Open a key's value in $VISUAL or $EDITOR, and write what you save. It shows the change and asks first.

    Saving an empty file cancels. If the text does not parse or is not written, it is kept in a file. For raw
    bytes, --input-format hex is easier to edit.

    \b
    Example:
      flowstate edit //home/shop/pipeline counter/word-state hello
    """
    from flowstate.cli.editor import edit

    state, key, start = given.state, given.key, _texts(input_format, default=default)
    refuse_early(given)
    edit(given, state, key, start, input_format)


def _texts(form: str | None, **values: str | bytes | None) -> dict[str, Any]:
    """Wrap each value that the user gave in Text of the input format `form`, and leave out those not given."""
    return {name: Text(value, form) for name, value in values.items() if value is not None}
