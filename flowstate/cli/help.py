"""The two helps of a command: `-h`, which fits one screen, and `--help`, which lists every option in groups."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator, Sequence
from typing import Any

import click

# The lines under one heading of a help: each a name, and what it does.
Rows = list[tuple[str, str]]

_SCREEN_COLUMNS = 80

# The title of the options that are in no group below. `--help` lists them first.
OWN_OPTIONS = "Options"

# The other groups, and the options of each, in the order in which they are listed.
GROUPS = {
    "Which timers": ["--stream", "--id", "--due-before", "--due-after", "--orphans"],
    "Which keys": [
        "--match",
        "--where",
        "--keys",
        "--prefix",
        "--older-than",
        "--newer-than",
        "--sample",
        "--shard",
        "--all",
    ],
    "Codec": ["--proto", "--include", "--as", "--input-format"],
    "Writing": [
        "--restart",
        "--stop",
        "--stop-timeout",
        "--message",
        "--plan",
        "--max-changes",
        "--skip-conflicts",
        "--force",
        "--allow",
    ],
    "Parts": [
        "--jobs",
        "--operation",
        "--pool",
        "--image",
        "--job-proxy",
        "--job-python",
        "--ship",
        "--operation-spec",
    ],
    "Addressing": ["--key", "--partition", "--undeclared", "--spec", "--proxy"],
    "General": ["--config", "--read-only", "--verbose", "--help"],
}

# What a command takes out of those groups, because it needs it first or means something else by it.
_OWN_IN = {
    "check": ["--spec"],
    "convert": ["--proto"],
    "doctor": ["--operation"],
    "history": ["--all", "--older-than", "--force"],
}


class Command(click.Command):
    """A command with both helps, made of its docstring and its options' own words.

    `-h` has the docstring's first paragraph, its examples, and the first sentence of each option in `essentials`.
    """

    essentials: Sequence[str] = ()
    long_help_has = "every option"

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.add_help_option = False
        click.help_option("-h", callback=_show_short_help, hidden=True)(self)
        click.help_option("--help", help="Show this help. -h shows a short one.")(self)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        _write_sections(formatter, grouped(ctx))

    def short_sections(self, context: click.Context) -> dict[str, Rows]:
        """The lists that `-h` prints under the examples, by heading."""
        options = _options(context)
        rows = [options[name] for name in self.essentials]
        return {OWN_OPTIONS: [(usage, _first_sentence(words)) for usage, words in rows]}

    def short_help_text(self, context: click.Context) -> str:
        """The text that `-h` prints: usage, summary, examples, the essential options, and a pointer to `--help`."""
        formatter = click.HelpFormatter(width=_SCREEN_COLUMNS)
        self.format_usage(context, formatter)
        summary, *_, examples = inspect.cleandoc(self.help or "").split("\n\n")
        formatter.write_paragraph()
        with formatter.indentation():
            formatter.write_text(summary)
        _, heading, *lines = examples.splitlines()
        formatter.write("\n".join(["", heading, *(part for line in lines for part in _folded(line)), ""]))
        _write_sections(formatter, self.short_sections(context))
        return f"{formatter.getvalue()}\nFor {self.long_help_has}: {context.command_path} --help"


class Group(Command, click.Group):
    """A command that has subcommands, and lists them in both helps."""

    long_help_has = "more"

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        click.Group.format_options(self, ctx, formatter)

    def short_sections(self, context: click.Context) -> dict[str, Rows]:
        return {
            "Commands": [
                (name, one.get_short_help_str(_SCREEN_COLUMNS)) for name, one in self.commands.items()
            ]
        }


def grouped(context: click.Context) -> dict[str, Rows]:
    """A command's options as `--help` lists them, by the title of their group."""
    waiting = _options(context)
    movable = waiting.keys() - _OWN_IN.get(context.command.name or "", [])
    shared = {
        title: [waiting.pop(name) for name in names if name in movable] for title, names in GROUPS.items()
    }
    groups = {OWN_OPTIONS: list(waiting.values()), **shared}
    return {title: rows for title, rows in groups.items() if rows}


def _options(context: click.Context) -> dict[str, tuple[str, str]]:
    """The usage and the help of each of a command's options, by its first long name."""
    return {
        next(name for name in option.opts if name.startswith("--")): record
        for option in context.command.params
        if isinstance(option, click.Option) and (record := option.get_help_record(context))
    }


def _show_short_help(context: click.Context, option: click.Parameter, is_given: bool) -> None:
    if is_given and not context.resilient_parsing:
        assert isinstance(context.command, Command)
        click.echo(context.command.short_help_text(context))
        context.exit()


def _write_sections(formatter: click.HelpFormatter, sections: dict[str, Rows]) -> None:
    for title, rows in sections.items():
        if rows:
            with formatter.section(title):
                formatter.write_dl(rows, col_max=24)


def _first_sentence(words: str) -> str:
    return re.split(r"(?<=\.) ", words, maxsplit=1)[0]


def _folded(example: str) -> Iterator[str]:
    """An example in lines that fit the screen. It breaks before an option, with a backslash, so it still pastes."""
    line, *options = re.split(r" (?=--[a-z])", example)
    for option in options:
        if len(f"{line} {option} \\") > _SCREEN_COLUMNS and len(example) > _SCREEN_COLUMNS:
            yield f"{line} \\"
            line = "   "
        line += f" {option}"
    yield line
