"""Slow work that comes out the same in every test, done once for each process of pytest.

A test with the mark `from_scratch` takes none of these shortcuts. A command in a process of its own takes only
the small bundle.
"""

import contextlib
import functools
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from yt.wrapper import default_config

from flowstate.values.proto import source
from flowstate.workers import bundle
from tests import harness
from tests.forking import ForkServer

_compile, _packages, _program = source._compile, bundle.packages, harness.program
_WORKER = ["-m", "flowstate.workers.worker"]
_OWN_IMPORT = re.compile(rb'\bimport\b(?! "google/protobuf/)')
_WITH_POINTERS = """
from flowstate.cli.main import main
from flowstate.workers import bundle
bundle.packages = lambda version, with_compiler, scratch: {}[with_compiler]
main()
"""


class Shortcuts(contextlib.ExitStack):
    """What the shortcuts keep from one test to the next."""

    def __init__(self):
        super().__init__()
        self._descriptors, self._pointers = {}, {}
        # The client works out the types of its settings four times for each connection: a third of a `get`.
        self._type_hints = functools.cache(default_config.get_type_hints)

    def take(self, monkeypatch):
        monkeypatch.setattr(default_config, "get_type_hints", self._type_hints)
        # At each request, the client searches the whole import path for a package that only its makers have.
        monkeypatch.setitem(sys.modules, "library", None)
        monkeypatch.setattr(source, "_compile", self._compile_once)
        monkeypatch.setattr(bundle, "packages", self._packages)
        monkeypatch.setattr(harness, "program", self._program)
        if sys.platform == "linux":  # On macOS, the system's libraries do not survive a fork.
            monkeypatch.setattr(subprocess, "Popen", self._forking_popen)

    def _compile_once(self, path, include, base):
        """The descriptors of a .proto file. If it imports nothing of the user's, its name and text decide them."""
        if include or _OWN_IMPORT.search(text := path.read_bytes()):
            return _compile(path, include, base)
        if (key := (path.resolve().name, text)) not in self._descriptors:
            self._descriptors[key] = _compile(path, include, base)
        return self._descriptors[key]

    def _packages(self, version, with_compiler, scratch):
        return _packages(version, with_compiler, scratch) if version else self._pointer(with_compiler)

    def _program(self, arguments):
        if "--operation" not in arguments or "--job-python" in arguments:
            return _program(arguments)
        pointers = {needed: self._pointer(needed) for needed in (False, True)}
        return "-c", _WITH_POINTERS.format(pointers)

    def _pointer(self, with_compiler):
        """A bundle of one small file, which leads a job's Python to a copy of just the real bundle's files."""
        if with_compiler not in self._pointers:
            folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="bundle-")))
            for path, name in _packages(None, with_compiler, folder):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(path, folder / name)
            (folder / "pointer").write_text(f"import sys; sys.path.insert(0, {str(folder)!r})")
            self._pointers[with_compiler] = [(f"{folder}/pointer", "sitecustomize.py")]
        return self._pointers[with_compiler]

    @functools.cached_property
    def _forking_popen(self):
        server = functools.cache(lambda: self.enter_context(contextlib.closing(ForkServer())))

        class Popen(subprocess.Popen):
            def __new__(cls, args, *_, **options):
                is_worker = isinstance(args, list) and args[1:3] == _WORKER
                return server().popen(args, **options) if is_worker else super().__new__(cls)

        return Popen
