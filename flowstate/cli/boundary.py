"""The one place where an error becomes a message and an exit code."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Sequence

import click

from flowstate.errors import FlowStateError, as_ours

_INTERRUPTED = 130


def run(command: click.Command, arguments: Sequence[str]) -> int:
    try:
        return int(command.main(arguments, "flowstate", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.UsageError as error:
        hint = f"\nSee: {error.ctx.command_path} --help" if error.ctx else ""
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


def _fail(message: str, status: int) -> int:
    from flowstate.cli.terminal import Stream

    with contextlib.closing(Stream(sys.stderr, "stderr")) as stream:
        stream.try_say(f"{stream.paint('Error:', 'red')} ", message)
    return status
