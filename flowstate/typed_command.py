"""The command line of a write, as typed. Its run keeps it, to say later how to redo the keys that were skipped."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class TypedCommand:
    """A command line that made a write: its `name`, and the `words` after its pipeline.

    Words that name keys, or say how to apply the write, are left out.

    `paths` are the places of the words that start with a file in `folder`, where it was typed. One that has no
    `--keys` option can only be repeated whole.
    """

    name: str
    words: Sequence[str]
    paths: Sequence[int]
    folder: str
    takes_keys: bool

    def redoing(self, pipeline: str, key_file: Path, flags: Sequence[str]) -> str | None:
        """The command line for only the keys in `key_file`, from the current folder. None if it needs several lines."""
        words = [self._from_here(word) if at in self.paths else word for at, word in enumerate(self.words)]
        keys = ["--keys", str(key_file)] if self.takes_keys else []
        line = " ".join([shlex.join(["flowstate", *self.name.split(), pipeline, *words, *keys]), *flags])
        return line if line.isprintable() else None

    def from_anywhere(self) -> list[str]:
        """The command's name and words with absolute paths, which are the same from whichever folder it is typed."""
        paths = {at: str(Path(self.folder, self.words[at]).resolve()) for at in self.paths}
        return [self.name, *(paths.get(at, word) for at, word in enumerate(self.words))]

    def _from_here(self, word: str) -> str:
        """A path in the command, as it must be typed from the current folder.

        On another machine it stays relative: a colleague has the same files in another checkout.
        """
        is_elsewhere = Path(self.folder) != Path.cwd() and starts_with_file(Path(self.folder), word)
        return str(Path(self.folder, word)) if is_elsewhere else word


def starts_with_file(folder: Path, word: str) -> bool:
    """Whether a command's word names a file in `folder`, as a path or as a schema such as `file.proto:Message`."""
    if word.startswith("//") or "://" in word:  # It is on a cluster.
        return False
    return any(path and (folder / path).exists() for path in (word, word.rpartition(":")[0]))
