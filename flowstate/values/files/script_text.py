"""Hashing a migration script by its text, so that it is recognized in any encoding and with any line endings."""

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
    """The hashes by which a migration script is recognized as having run before. The first is the one to record.

    That is the hash of its text as plain UTF-8. The rest are of the same text saved in other ways, since earlier
    releases recorded the hash of the file as it was.
    """
    files = [*(file for text in _texts(source) for file in _saved(text)), source]
    return list(dict.fromkeys(hashlib.sha256(file.replace(b"\r\n", b"\n")).hexdigest() for file in files))


def _texts(source: bytes) -> list[str]:
    """Every text that may be the same Python script as this file, for recognizing a migration that has run before.

    They are its decoded text, and the variants in which an editor dropped or changed the `# coding:` comment.
    """
    try:
        text = _with_newlines(source.decode("utf-16" if source.startswith(UTF16_MARKS) else "utf-8-sig"))
    except UnicodeError:
        return _texts_by_cookie(source)
    return [text, *_with_other_cookies(text)]


def _texts_by_cookie(source: bytes) -> list[str]:
    """Every text that may be the same Python script as this file, which is in the encoding that its comment names.

    There are none if Python could not read the file either.
    """
    if cookie := _COOKIE.match(_with_newlines(source.decode("latin-1"))):
        with contextlib.suppress(UnicodeError, LookupError):
            text = _with_newlines(source.decode(cookie["name"]))
            return [*_with_other_cookies(text), text]
    return []


def _with_newlines(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text)


def _with_other_cookies(text: str) -> Iterator[str]:
    """If a Python script has a `# coding:` comment: its text without it, and then with the comment saying utf-8."""
    if cookie := _COOKIE.match(text):
        yield text[: cookie.start("line")] + text[cookie.end("line") :]
        yield text[: cookie.start("name")] + "utf-8" + text[cookie.end("name") :]


def _saved(text: str) -> Iterator[bytes]:
    """The bytes of a text in each encoding and line ending that an editor may save it with, plain UTF-8 first."""
    forms = [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be")]
    if cookie := _COOKIE.match(text):
        forms.append(("", cookie["name"]))
    for mark, encoding in forms:
        for ending in ("\n", "\r\n"):
            with contextlib.suppress(UnicodeError, LookupError):
                yield (mark + text.replace("\n", ending)).encode(encoding)
