"""The commands that adapt stored state to a pipeline's next release: convert and move."""

from __future__ import annotations

import click

from flowstate import UsageError
from flowstate.cli import options
from flowstate.cli.arguments import Arguments
from flowstate.cli.confirming import carry_out, refuse_early
from flowstate.cli.options import command


@command(
    "convert",
    options.PIPELINE,
    options.STATE_NAME,
    options.single(
        "--was", metavar="SOURCE", required=True, help="The schema of the stored values, or yson."
    ),
    click.option(
        "--rename", metavar="PATH=NAME", multiple=True, help="A field or enum value that has a new name."
    ),
    click.option("--drop", metavar="PATH", multiple=True, help="A field or enum value to leave out."),
    options.MIGRATION,
    essentials=["--was", "--proto", "--rename", "--drop", "--dry-run", "--commit", "--restart"],
)
def convert_command(given: Arguments, was: str, rename: tuple[str, ...], drop: tuple[str, ...]) -> None:
    """Rewrite values from the schema --was to the schema --proto, by the names of fields and enum values.

    A value that has no place in the new schema stops it, and nothing is written. The same conversion is
    refused a second time, unless you add --again.

    \b
    Example:
      flowstate convert //home/shop/pipeline counter/profile --was v1.proto:Profile --proto v2.proto:Profile
    """
    keys, renames = given.state.select(**given.selection()), _pairs("--rename", "PATH=NAME", rename)
    refuse_early(given, takes_long=True)
    carry_out(
        given,
        keys.plan_convert(
            was, rename=renames, drop=drop, again=given.again, fail_fast=not given.dry_run, **given.workers
        ),
    )


@command(
    "move",
    options.PIPELINE,
    options.state_name("FROM"),
    click.argument("to"),
    options.TO_SPEC,
    click.option(
        "--column",
        metavar="NAME=EXPR",
        multiple=True,
        help="Compute a column of the new key in Python. It sees what --where does. The others are copied by name.",
    ),
    options.MIGRATION,
    essentials=["--column", "--spec", "--to-spec", "--dry-run", "--commit", "--restart"],
)
def move_command(given: Arguments, to: str, to_spec: str | None, column: tuple[str, ...]) -> None:
    """Rename a state or a computation, or change its key. FROM and TO are both computation/name, or both
    computation/*.

    FROM is found in --spec and TO in --to-spec; each is the live spec by default. A computation takes its
    timers along. Nothing is ever overwritten. The same move is refused a second time, unless you add --again.

    \b
    Examples:
      flowstate move //home/shop/pipeline counter/word-state counter/word-state-v2
      flowstate move //home/shop/pipeline 'counter/*' 'counter/*' --column 'word=word.lower()'
    """
    keys, columns = given.state.select(**given.selection()), _pairs("--column", "NAME=EXPR", column)
    refuse_early(given, takes_long=True)
    carry_out(
        given,
        keys.plan_move(
            to,
            to_spec=to_spec,
            columns=columns,
            again=given.again,
            fail_fast=not given.dry_run,
            **given.workers,
        ),
    )


def _pairs(option: str, shape: str, arguments: tuple[str, ...]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for argument in arguments:
        name, _, value = (part.strip() for part in argument.partition("="))
        if not (name and value):
            raise UsageError(f'{option} takes {shape}, and got "{argument}".')
        if pairs.setdefault(name, value) != value:
            raise UsageError(f'{option} gives "{name}" twice.')
    return pairs
