"""The one place where an error becomes a message and an exit code."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Sequence

import click

from flowstate.cli.help import Command
from flowstate.errors import FlowStateError, as_ours

_INTERRUPTED = 130


def run(command: click.Command, arguments: Sequence[str]) -> int:
    """Run a command line, print any error on stderr, and return the exit code."""
    try:
        return int(command.main(arguments, "flowstate", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        assert error.ctx and isinstance(error.ctx.command, Command)
        click.echo(error.ctx.command.short_help_text(error.ctx), err=True)
        return error.exit_code
    except click.UsageError as error:
        hint = f"\nSee: {error.ctx.command_path} {_useful_help(error)}" if error.ctx else ""
        return _fail(error.format_message() + hint, error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        return _fail("Interrupted.", _INTERRUPTED)
    except Exception as error:
        ours = as_ours(error)
        is_verbose = "--verbose" in arguments or "-v" in arguments or os.environ.get("FLOWSTATE_TRACEBACK")
        if type(ours) is FlowStateError and is_verbose:
            import traceback

            traceback.print_exc()
        return _fail(str(ours), ours.exit_code)


def _useful_help(error: click.UsageError) -> str:
    """Which help a usage error should point to: `--help` for an option, since only it has them all, or else `-h`."""
    if isinstance(error, click.BadParameter):
        return "--help" if isinstance(error.param, click.Option) else "-h"
    return "--help" if isinstance(error, (click.NoSuchOption, click.BadOptionUsage)) else "-h"


def _fail(message: str, status: int) -> int:
    from flowstate.cli.terminal import Stream

    with contextlib.closing(Stream(sys.stderr, "stderr")) as stream:
        stream.try_say(f"{stream.paint('Error:', 'red')} ", message)
    return status
