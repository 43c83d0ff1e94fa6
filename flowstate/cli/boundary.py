"""The one place where an error becomes a message and an exit code."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Sequence

import click

from flowstate import FlowStateError, StoreError

_BUG, _INTERRUPTED = 70, 130


def run(command: click.Command, arguments: Sequence[str]) -> int:
    try:
        return int(command.main(arguments, "flowstate", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.UsageError as error:
        hint = f"\nSee: {error.ctx.command_path} --help" if error.ctx else ""
        return _fail(error.format_message() + hint, error.exit_code)
    except FlowStateError as error:
        return _fail(str(error), error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        return _fail("Interrupted.", _INTERRUPTED)
    except MemoryError:
        return _fail("Out of memory. Narrow the selection, or give the process more.", StoreError.exit_code)
    except OSError as error:
        return _fail(f"{error.filename or 'The system'}: {error.strerror or error}.", StoreError.exit_code)
    except Exception as error:
        if "--verbose" in arguments or "-v" in arguments or os.environ.get("FLOWSTATE_TRACEBACK"):
            import traceback

            traceback.print_exc()
        return _fail(
            f"This is a bug in flowstate ({type(error).__name__}: {str(error)[:300]}).\n"
            "Please report it, with the output of --verbose. flowstate history shows whether anything was written.",
            _BUG,
        )


def _fail(message: str, status: int) -> int:
    from flowstate.cli.terminal import Stream

    with contextlib.closing(Stream(sys.stderr, "stderr")) as stream:
        stream.try_say(f"{stream.paint('Error:', 'red')} ", message)
    return status
