"""A run on disk. With one part, it is that part's file. With more, it is a head that leads to theirs.

A plan file has the parts inside its head, so that it can be handed on. A home has them beside it, so that each
can be written by a process of its own.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

from flowstate.limits import MIB
from flowstate.storage.database import Database, NewFile, disk_errors
from flowstate.writing import run_file
from flowstate.writing.header import About
from flowstate.writing.parts import Parts
from flowstate.writing.run_file import RunFile

_VERSION = 3
_SCHEMA = (
    "create table pieces (part integer not null, data blob not null); create index by_part on pieces (part);"
)
_PIECE_BYTES = 8 * MIB


def open_run(path: Path) -> Parts:
    head = RunFile.open(path)
    if (count := head.database.optional_meta("parts")) is None:
        return Parts([head])
    if type(count) is not int or count < 1:
        raise head.database.damaged("its number of parts is unreadable")
    if head.database.execute("select 1 from pieces limit 1"):
        writers = (partial(_write_part, head.database, number) for number in range(count))
        return Parts([RunFile(partial(run_file.received, write)) for write in writers], head.header)
    with contextlib.closing(head):
        return Parts([RunFile.open(_beside(path, number)) for number in range(count)], head.header)


def save_as_one_file(run: Parts, path: Path, about: About) -> None:
    """Write a plan file, which appears only once it is whole and durable."""
    if len(run.files) == 1:
        run.files[0].copy_to(path, about)
        return
    with _new_head(run, path, about) as head:
        for number, part in enumerate(run.files):
            with part.as_file() as file, disk_errors(file), file.open("rb") as stream:
                pieces = iter(partial(stream.read, _PIECE_BYTES), b"")
                head.execute_many("insert into pieces values (?, ?)", ((number, piece) for piece in pieces))


def save_in_home(run: Parts, path: Path, about: About | None) -> None:
    """Write a run's files. The one at `path` appears last."""
    if len(run.files) == 1:
        run.files[0].copy_to(path, about)
        return
    paths = [_beside(path, number) for number in range(len(run.files))]
    try:
        with _new_head(run, path, about):
            for part, own in zip(run.files, paths, strict=True):
                with disk_errors(own):
                    own.unlink(missing_ok=True)  # From an attempt that was killed.
                part.copy_to(own)
    except BaseException:
        with contextlib.suppress(OSError):
            for own in () if path.exists() else paths:
                own.unlink(missing_ok=True)
        raise


@contextlib.contextmanager
def _new_head(run: Parts, path: Path, about: About | None) -> Iterator[Database]:
    with contextlib.closing(NewFile(path.parent, run_file.FORMAT)) as head:
        head.database.start_filling(_SCHEMA)
        run_file.write_stub(head.database, replace(run.header, about=about or run.header.about), None)
        head.database.set_meta("parts", len(run.files))
        yield head.database
        head.publish(path, _VERSION)


def _beside(head: Path, number: int) -> Path:
    return head.with_suffix(f".{number}.part")


def _write_part(head: Database, number: int, stream: IO[bytes]) -> None:
    for (piece,) in head.stream("select data from pieces where part = ? order by rowid", number):
        stream.write(piece)
