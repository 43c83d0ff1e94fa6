"""Saving a run to local SQLite files, and opening it again.

A run of one part, or key range, is that part's file. A run of several has a head file that leads to theirs. A plan file
has the parts inside its head, so that it can be handed on. A home has them beside it, so that each can be written by a
process of its own.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path

from flowstate.limits import MIB
from flowstate.runs.header import About, Header
from flowstate.runs.journal import Journal
from flowstate.runs.part import FORMAT, Part
from flowstate.runs.record import RunRecord
from flowstate.storage.database import Database, NewFile, disk_errors, temporary_file
from flowstate.storage.parcel import Parcel

_VERSION_OF_A_HEAD = 3
_PIECES = (
    "create table pieces (part integer not null, data blob not null); create index by_part on pieces (part);"
)
_PIECE_BYTES = 8 * MIB


def open_run(path: Path) -> RunRecord:
    first = Part.at(path)
    header, head = first.header, first.database
    if head.optional_meta("outline") is not None:
        return RunRecord(header, [Journal(first)])
    with contextlib.closing(head):
        if (count := head.optional_meta("parts")) is None:
            return RunRecord(
                header, [], last_status=head.meta("status"), last_sent=head.optional_meta("sent")
            )
        if type(count) is not int or count < 1:
            raise head.damaged("its number of parts is unreadable")
        if head.execute("select 1 from pieces limit 1"):
            return RunRecord(header, [Journal(_from_pieces(head, number)) for number in range(count)])
        return RunRecord(header, [Journal(_opened(_beside(path, number))) for number in range(count)])


def read_recipe(path: Path) -> bytes | None:
    with contextlib.closing(Database.open(path, FORMAT)) as head:
        found = head.execute("select value from meta where name = 'recipe'")
    return bytes(found[0][0]) if found else None


def save_as_one_file(run: RunRecord, path: Path, about: About, recipe: bytes | None) -> None:
    """Save a run as a single plan file that can be handed on. The file appears only once it is whole and durable."""
    if len(run.parts) == 1:
        _save_part(run.parts[0], path, about, recipe)
        return
    with _new_head(run, path, about, recipe) as head:
        for number, part in enumerate(run.parts):
            with part.file.as_file() as file, disk_errors(file), file.open("rb") as stream:
                pieces = iter(partial(stream.read, _PIECE_BYTES), b"")
                head.execute_many("insert into pieces values (?, ?)", ((number, piece) for piece in pieces))


def save_in_home(run: RunRecord, path: Path, about: About | None, recipe: bytes | None) -> None:
    """Save a run in the local folder of runs, with a file for each key range. The one at `path` appears last."""
    run.check_is_whole()
    if len(run.parts) == 1:
        _save_part(run.parts[0], path, about, recipe)
        return
    paths = [_beside(path, number) for number in range(len(run.parts))]
    try:
        with _new_head(run, path, about or run.header.about, recipe):
            for part, own in zip(run.parts, paths, strict=True):
                with disk_errors(own):
                    own.unlink(missing_ok=True)  # From an attempt that was killed.
                _save_part(part, own)
    except BaseException:
        with contextlib.suppress(OSError):
            for own in () if path.exists() else paths:
                own.unlink(missing_ok=True)
        raise


def save_forgotten(run: RunRecord, path: Path) -> None:
    """Replace a run's file with a stub that keeps its metadata and status, but none of its keys or values."""
    with contextlib.closing(NewFile(path.parent, FORMAT)) as stub:
        _start(stub.database, FORMAT.schema, run.header, run.header.about)
        stub.database.set_meta("status", run.status)
        stub.database.set_meta("sent", run.sent_by_part())
        stub.publish(path, run.header.version, overwrite=True)


def replace_part(run: RunRecord, path: Path, number: int, part: Part) -> None:
    """Atomically replace the changes of key range `number` in the saved run at `path`."""
    if len(run.parts) == 1:
        _save_part(part, path, run.header.about, read_recipe(path), overwrite=True)
    else:
        _save_part(part, _beside(path, number), overwrite=True)


def _save_part(
    part: Part, path: Path, about: About | None = None, recipe: bytes | None = None, overwrite: bool = False
) -> None:
    with contextlib.closing(NewFile(path.parent, FORMAT)) as copy:
        part.copy_to(copy.database, about)
        _add_recipe(copy.database, recipe)
        copy.publish(path, part.version, overwrite)


def _add_recipe(database: Database, recipe: bytes | None) -> None:
    if recipe:
        database.execute("insert or replace into meta values ('recipe', ?)", recipe)


@contextlib.contextmanager
def _new_head(run: RunRecord, path: Path, about: About, recipe: bytes | None) -> Iterator[Database]:
    with contextlib.closing(NewFile(path.parent, FORMAT)) as head:
        _start(head.database, _PIECES, run.header, about)
        head.database.set_meta("parts", len(run.parts))
        _add_recipe(head.database, recipe)
        yield head.database
        head.publish(path, _VERSION_OF_A_HEAD)


def _start(database: Database, schema: str, header: Header, about: About) -> None:
    database.start_filling(schema)
    database.set_meta("header", header.describe())
    database.set_meta("about", asdict(about))
    if header.redoes:
        database.set_meta("redoes", asdict(header.redoes))


def _beside(head: Path, number: int) -> Path:
    return head.with_suffix(f".{number}.part")


def _opened(path: Path) -> Part:
    """Open a file of planned changes at once, so that it stays readable if another process deletes or moves its run."""
    return Part(Parcel(FORMAT, path, opened=Database.open(path, FORMAT)))


def _from_pieces(head: Database, number: int) -> Part:
    pieces = head.stream("select data from pieces where part = ? order by rowid", number)
    with temporary_file(FORMAT) as file:
        with disk_errors(file.path), file.path.open("wb") as stream:
            stream.writelines(piece for (piece,) in pieces)
        return Part.of(Database.take_over(file, FORMAT))
