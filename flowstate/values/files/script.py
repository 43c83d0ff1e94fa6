"""Loading a user's migration from a script file or a function, identifying it, and showing its tracebacks."""

from __future__ import annotations

import functools
import hashlib
import inspect
import os
import sys
import traceback
import types
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flowstate.errors import RefusedError, UsageError
from flowstate.tuning import expect_users_code
from flowstate.values.files import encoding, script_text
from flowstate.values.files.user_file import UserFile

Function = Callable[[Any, Any], object]

_MODULE = "__migration__"
_PACKAGE = str(Path(__file__).parents[2]) + "/"
_SHAPE = "def migrate(ctx, key):"


@dataclass(frozen=True)
class Script:
    """The code of a user's migration: a script file, or a Python function.

    Two are the same migration if their `name` or their text is the same. In a job on the cluster, the files of the
    machine that launched it are under the folder `root`.
    """

    name: str
    source: bytes
    function: Function | None = None
    root: str = ""

    @classmethod
    def of(cls, migration: Function | str | os.PathLike[str], again: bool) -> Script:
        """Make a Script from a migration script's path, or from a function, which is identified by its file and name.

        A function with no source file is refused unless `again` is set, since nothing can tell whether it has run
        before.
        """
        if isinstance(migration, (str, os.PathLike)):
            return cls(str(Path(migration).resolve()), UserFile(migration).read_bytes())
        if not callable(migration):
            raise UsageError(f"A migration is a function or a script's path, not {type(migration).__name__}.")
        definition = _definition(migration)
        name = getattr(definition, "__qualname__", "a function")
        path = Path(definition.__code__.co_filename) if hasattr(definition, "__code__") else None
        function = _checked(migration, name)
        if path is None or not path.is_file():
            if not again:
                raise RefusedError(
                    f"{name} has no source file, so flowstate cannot tell whether it has run before. "
                    "Put it in a file, or add again=True."
                )
            return cls(name, name.encode(), function)
        suffix = "" if definition.__name__ == "migrate" else f":{name}"
        return cls(f"{path.resolve()}{suffix}", UserFile(path).read_bytes() + suffix.encode(), function)

    def imported_files(self) -> dict[str, str]:
        """The SHA-256 of each module that was imported from the script's own folder, by the file's relative path."""
        folder = f"{Path(self.root + self.name).parent}{os.sep}"
        modules = () if self.function else list(sys.modules.items())
        files = {
            name: vars(module).get("__file__") for name, module in modules if type(module) is types.ModuleType
        }
        return {
            os.path.relpath(file): hashlib.sha256(Path(file).read_bytes()).hexdigest()
            for name, file in files.items()
            # Not those of a virtual environment in that folder.
            if f"{file}".startswith(folder + name.partition(".")[0]) and name.partition(".")[0] != "flowstate"
            if file and file.isprintable() and Path(file).is_file()
        }

    def load(self) -> Function:
        """The migration's `migrate(ctx, key)` function.

        A script file is run to get it, with its folder first on the import path.
        """
        if self.function is not None:
            return self.function
        path = Path(self.root + self.name)
        try:
            is_utf16 = self.source.startswith(script_text.UTF16_MARKS)  # Python itself reads the rest.
            source = encoding.to_utf8(self.source).decode() if is_utf16 else self.source
            code = compile(source, path, "exec", dont_inherit=True)
        except (SyntaxError, ValueError) as error:
            raise UsageError(
                f"{path.name} is not valid Python:\n{users_traceback(error, self.root)}"
            ) from None
        module = sys.modules[_MODULE] = types.ModuleType(_MODULE)
        module.__file__ = str(path)
        sys.path.insert(0, str(path.parent))
        expect_users_code()
        try:
            exec(code, vars(module))
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            raise UsageError(
                f"{path.name} raised while it was loading:\n{users_traceback(error, self.root)}"
            ) from None
        if not callable(function := vars(module).get("migrate")):
            raise UsageError(f"{path.name} has no function called migrate. Add one: {_SHAPE}")
        return _checked(function, f"migrate in {path.name}")


def _definition(function: Any) -> Any:
    """The plain function that a user wrote, found under any decorator, `partial` or callable object."""
    while isinstance(function := inspect.unwrap(function), functools.partial):
        function = function.func
    return function if inspect.isroutine(function) else type(function).__call__


def _checked(function: Function, title: str) -> Function:
    """Return a migration's function, after refusing one that is async, a generator, or does not take two arguments."""
    tests = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    if any(test(function) for test in tests):
        raise UsageError(f"{title} must be a plain function, with no async or yield.")
    try:
        inspect.signature(function).bind(None, None)
    except (TypeError, ValueError):
        raise UsageError(f"{title} must take two arguments: {_SHAPE}") from None
    return function


def users_traceback(error: BaseException, root: str = "") -> str:
    """Format an error from a user's script, leaving out flowstate's own frames and the prefix `root` of paths."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(_PACKAGE)
    ]
    for frame in frames:
        frame.filename = frame.filename.removeprefix(root)
    heading = ["Traceback (most recent call last):\n"] if frames else []
    return "".join(heading + traceback.format_list(frames) + traceback.format_exception_only(error)).rstrip()
