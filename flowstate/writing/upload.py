"""A run on its way into a pipeline's folder."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from flowstate.writing.briefs import brief_of
from flowstate.writing.header import About
from flowstate.writing.parts import Parts
from flowstate.writing.progress import Marks, Progress
from flowstate.writing.run_file import RunFile, as_file
from flowstate.writing.shared_part import BRIEF, StagedPart

if TYPE_CHECKING:
    from flowstate.storage.cypress import MasterTransaction


class Upload:
    """The nodes that make a run at `path`. Parts that are on the cluster already are moved, and others are sent."""

    def __init__(self, run: Parts, about: About, path: str) -> None:
        self._run = run
        self._path = path
        self._staged = {number: part for number, part in enumerate(run.files) if isinstance(part, StagedPart)}
        self._has_briefs = len(run.files) > 1 or bool(self._staged)
        self.header = replace(run.header, about=about)
        self.copies = [] if self._staged or run.is_forgotten else list(map(self._numbered_copy, run.files))
        self.record = {
            "header": run.header.describe(),
            "about": asdict(about),
            "states": list(run.labels),
            "has_briefs": self._has_briefs,
            "drops_idle_reads": any(part.drops_idle_reads for part in self._staged.values()),
        } | ({"sent": run.sent_when_forgotten} if run.is_forgotten else {})

    def _numbered_copy(self, part: RunFile) -> RunFile:
        part.check_is_whole()
        copy = RunFile(part.database.scratch_copy, is_draft=True)
        copy.database.set_meta("about", asdict(self.header.about))
        copy.number_in_writing_order()
        return copy

    def send(self, transaction: MasterTransaction) -> None:
        run = self._run
        progress = {
            f"{number}": Progress(part.status, Marks(), part.counts()).describe()
            for number, part in enumerate(run.files)
        }
        attributes = {"run": self.record, "parts": progress, "forgotten": run.is_forgotten}
        transaction.create(self._path, "map_node", attributes)
        for number, staged in self._staged.items():
            for suffix in ("", BRIEF):
                transaction.move(f"{staged.node}{suffix}", f"{self._path}/{number}{suffix}")
        for number, copy in enumerate(self.copies):
            with copy.as_file() as file:
                transaction.write_file(f"{self._path}/{number}", file)
            if self._has_briefs:
                with as_file(brief_of(run.files[number]), copy.version) as file:
                    transaction.write_file(f"{self._path}/{number}{BRIEF}", file)

    def note_arrival(self) -> None:
        """Tell the parts that were moved where they are now."""
        for number, staged in self._staged.items():
            staged.node = f"{self._path}/{number}"
