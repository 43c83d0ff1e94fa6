"""Knowing a script by its text, whatever encoding and line endings an editor has saved it with."""

from __future__ import annotations

import codecs
import contextlib
import hashlib
import re
from collections.abc import Iterator

UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)

# Python's comment that names a file's encoding. It counts only in the first two lines.
_COOKIE = re.compile(r"(?:[ \t\f]*(?:#.*)?\n)??(?P<line>[ \t\f]*#.*?coding[:=][ \t]*(?P<name>[-\w.]+).*\n)")


def digests(source: bytes) -> list[str]:
    """The digest to record for a script, and then the others that a run of the same text may have recorded.

    The first is of the text as plain UTF-8. Earlier releases recorded that of the file, however it was saved.
    """
    files = [*(file for text in _texts(source) for file in _saved(text)), source]
    return list(dict.fromkeys(hashlib.sha256(file.replace(b"\r\n", b"\n")).hexdigest() for file in files))


def _texts(source: bytes) -> list[str]:
    """A script's text, and what it becomes where saving it as UTF-8 drops or changes the comment on its encoding."""
    try:
        text = _with_newlines(source.decode("utf-16" if source.startswith(UTF16_MARKS) else "utf-8-sig"))
    except UnicodeError:
        return _texts_by_cookie(source)
    return [text, *_with_other_cookies(text)]


def _texts_by_cookie(source: bytes) -> list[str]:
    """The same for a file in the encoding that its comment names. There are none if Python cannot read it either."""
    if cookie := _COOKIE.match(_with_newlines(source.decode("latin-1"))):
        with contextlib.suppress(UnicodeError, LookupError):
            text = _with_newlines(source.decode(cookie["name"]))
            return [*_with_other_cookies(text), text]
    return []


def _with_newlines(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text)


def _with_other_cookies(text: str) -> Iterator[str]:
    if cookie := _COOKIE.match(text):
        yield text[: cookie.start("line")] + text[cookie.end("line") :]
        yield text[: cookie.start("name")] + "utf-8" + text[cookie.end("name") :]


def _saved(text: str) -> Iterator[bytes]:
    """The files that hold a text, plain UTF-8 first."""
    forms = [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be")]
    if cookie := _COOKIE.match(text):
        forms.append(("", cookie["name"]))
    for mark, encoding in forms:
        for ending in ("\n", "\r\n"):
            with contextlib.suppress(UnicodeError, LookupError):
                yield (mark + text.replace("\n", ending)).encode(encoding)
