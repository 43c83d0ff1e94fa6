"""Packing the code that jobs on the cluster need: flowstate with its dependencies, and the files around a script."""

from __future__ import annotations

import importlib.metadata
import os
import subprocess
import sys
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from flowstate import limits
from flowstate.errors import StoreError, UsageError
from flowstate.reporting import spelled
from flowstate.workers.start_job import this_python

_PACKAGE = Path(__file__).parent.parent
# Packages that jobs do without: only a terminal or a launcher needs them, or grpcio-tools when it is not compiling.
_LEFT_OUT = {"click", "rich", "textual", "packaging", "grpcio", "setuptools"}
_COMPILER = "grpcio-tools"
_PLATFORMS = ("manylinux2014_x86_64", "manylinux_2_28_x86_64")

# A file, and its name in an archive.
Member = tuple[Path, str]


def python_of_jobs(version: str | None) -> str:
    """The Python version and platform to pack the cluster jobs' code for, such as "3.12 linux x86_64".

    Without a `version` it is this process's own, which must be on Linux.
    """
    if version is None and sys.platform != "linux":
        raise wrong_python(None)
    return f"{version} linux x86_64" if version else this_python()


def wrong_python(found: str | None) -> UsageError:
    """The error for cluster jobs whose Python does not match the code packed for them, with advice on the fix.

    `found` is the version and platform that a job has reported, if one has.
    """
    version, _, system = (found or "3.12 linux x86_64").partition(" ")
    if system != "linux x86_64" or tuple(map(int, version.split("."))) < (3, 10):
        advice = f"Name an image with Python 3.10 or newer on x86_64, with {spelled('Operation(image=…)', '--image')}."
    else:
        option = spelled(f'Operation(job_python="{version}")', f"--job-python {version}")
        advice = f"Add {option}{'' if found else ', with their version'}, which builds it from Linux wheels."
    runs = f"Python {found}" if found else "Linux"
    return UsageError(f"The jobs run {runs}, and the code for them was built for another. {advice}")


def packages(version: str | None, with_compiler: bool, scratch: Path) -> list[Member]:
    """List the files of flowstate and its dependencies, to be packed for jobs on the cluster.

    The dependencies are those installed here, or else Linux wheels that pip fetches for a `version` of Python.
    """
    left_out = _LEFT_OUT if with_compiler else {*_LEFT_OUT, _COMPILER}
    others = _from_wheels(version, left_out, scratch / "wheels") if version else _installed(left_out)
    return [*_files_under(_PACKAGE, _PACKAGE.parent), *others]


def _requirements(name: str, left_out: set[str], environment: dict[str, str]) -> list[Requirement]:
    return [
        requirement
        for requirement in map(Requirement, importlib.metadata.requires(name) or ())
        if canonicalize_name(requirement.name) not in left_out
        and (requirement.marker is None or requirement.marker.evaluate(environment | {"extra": ""}))
    ]


def _installed(left_out: set[str]) -> Iterator[Member]:
    names = ["flowstate"]
    for name in names:
        needed = (canonicalize_name(requirement.name) for requirement in _requirements(name, left_out, {}))
        names += [other for other in dict.fromkeys(needed) if other not in names]
    for name in names[1:]:
        for file in importlib.metadata.files(name) or ():
            if ".." not in file.parts and (path := Path(file.locate())).is_file():
                yield path, str(file)


def _from_wheels(version: str, left_out: set[str], folder: Path) -> Iterator[Member]:
    job = {"python_version": version, "sys_platform": "linux", "platform_machine": "x86_64"}
    wanted = [f"{needed.name}{needed.specifier}" for needed in _requirements("flowstate", left_out, job)]
    command = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--disable-pip-version-check",
        "--no-compile",
    ]
    command += ["--target", str(folder), "--only-binary=:all:", "--python-version", version]
    command += [*(f"--platform={platform}" for platform in _PLATFORMS), *wanted]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode:
        said = "\n".join(done.stderr.decode(errors="replace").splitlines()[-4:])
        raise StoreError(f"pip could not get the Linux wheels for Python {version}:\n{said}")
    return _files_under(folder, folder)


def files_to_ship(script: Path | None, shipped: Iterable[Path]) -> list[Member]:
    """List the user's files to send to jobs on the cluster.

    They are the Python and .proto files beside the `script` and in the packages there, and all the `shipped` paths.
    """
    root, found = Path("/"), []
    if script:
        packages = [marker.parent for marker in script.parent.glob("*/__init__.py")]
        near = [*script.parent.iterdir(), *(path for package in packages for path in package.rglob("*"))]
        paths = (path for path in near if path.suffix in (".py", ".proto") and path.is_file())
        found += [(path, str(path.relative_to(root))) for path in paths]
    for path in shipped:
        if not path.exists():
            raise UsageError(f"There is no {path} to ship.")
        found += _files_under(path, root) if path.is_dir() else [(path, str(path.relative_to(root)))]
    if sum(path.stat().st_size for path, _ in found) > limits.SHIPPED_BYTES:
        raise UsageError(
            f"The files for the jobs are over {limits.SHIPPED_BYTES // limits.MIB:,} MiB. Ship fewer."
        )
    return found


def _files_under(folder: Path, base: Path) -> Iterator[Member]:
    for parent, _, names in os.walk(folder):
        paths = (Path(parent, name) for name in names)
        yield from ((path, str(path.relative_to(base))) for path in paths if path.is_file())


def write(archive: Path, members: Iterable[Member]) -> None:
    """Pack files into a gzipped tar `archive` for jobs on the cluster.

    Tar keeps the times by which Python trusts its compiled files, so that no job compiles them again.
    """
    with tarfile.open(archive, "w:gz", compresslevel=1, dereference=True) as tar:
        for path, name in dict.fromkeys(members):
            tar.add(path, name)
