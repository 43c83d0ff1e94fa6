"""Parsing protobuf messages from the text format and from canonical JSON, with errors that a user can act on."""

from __future__ import annotations

from typing import Any

from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError, EncodeError

from flowstate.errors import UsageError
from flowstate.reporting import shortened
from flowstate.values.proto import bad_strings, reflection, strict_json
from flowstate.values.syntax import BadSyntaxError


def merge_text(message: Any, text: str) -> None:
    """Fill an empty protobuf message by parsing protobuf's text format. A proto2 string need not be UTF-8."""
    try:
        _parse_text(message, text)
    except BadSyntaxError as error:
        if "'utf-8' codec" not in error.reason:
            raise
        tolerant = bad_strings.tolerant_class(message.DESCRIPTOR)()
        _parse_text(tolerant, text)
        try:
            message.ParseFromString(reflection.serialize(tolerant))
        except (DecodeError, UnicodeDecodeError):
            raise error from None


def _parse_text(message: Any, text: str) -> None:
    try:
        text_format.Parse(text, message, descriptor_pool=message.DESCRIPTOR.file.pool)
    except text_format.ParseError as error:
        reason = str(error).split(" : ", 1)[-1]
        reason = reason if len(reason) <= 300 else f"{reason[:140]} … {reason[-160:]}"
        raise BadSyntaxError("protobuf text", reason, error.GetLine() or 1, error.GetColumn() or 1) from None
    except RecursionError:
        raise UsageError("The message nests too deeply.") from None
    except (ValueError, TypeError, EncodeError) as error:
        raise UsageError(f"Not valid protobuf text: {error}") from None


def merge_json(message: Any, node: Any) -> None:
    """Fill an empty protobuf message from parsed JSON. Raises UsageError for JSON that does not fit exactly."""
    name = message.DESCRIPTOR.full_name
    if node == {} and name != reflection.VALUE:
        return
    try:
        node = strict_json.checked(message.DESCRIPTOR, node)
        json_format.ParseDict(node, message, descriptor_pool=message.DESCRIPTOR.file.pool)
    except UsageError:
        raise
    except RecursionError:
        raise UsageError("The message nests too deeply.") from None
    except (
        json_format.ParseError,
        EncodeError,
        ValueError,
        TypeError,
        AttributeError,
        OverflowError,
    ) as error:
        example = " A time looks like 2030-01-31T12:00:00Z." if name == reflection.TIMESTAMP else ""
        raise UsageError(
            f"Not a valid {name}: {shortened(' '.join(str(error).split()), 400)}{example}"
        ) from None
