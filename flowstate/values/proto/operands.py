"""Wrappers through which a user's filter expression reads a protobuf message.

They make an enum equal to its name, and make it an error to compare a number with text.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from flowstate.errors import UsageError
from flowstate.values.proto import reflection
from flowstate.values.proto.givens import enum_number


def _comparable(field: Any, other: Any) -> Any:
    """Prepare `other` for comparison with a protobuf field's value: an enum's name becomes its number.

    Any other text is refused for a field that is not text, since it could never be equal.
    """
    if not isinstance(other, (str, bytes)) or reflection.kind(field) in ("string", "message"):
        return other
    if field.enum_type is not None and isinstance(other, str):
        return enum_number(field.enum_type, other)
    raise UsageError(f"{field.full_name} is not text, so it never equals {other!r}. Leave the quotes out.")


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Build a comparison method, such as `__eq__`, for a protobuf number that may be compared with an enum's name."""

    def method(self: Any, other: Any) -> Any:
        plain = float(self) if isinstance(self, float) else int(self)
        return compare(plain, _comparable(self.field, other))

    return method


class Number:
    """The value of a numeric or enum protobuf field in a user's expression.

    An enum can be compared with its names. Comparing with any other text raises UsageError.
    """

    field: Any
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)


class _Integer(Number, int):
    __hash__ = int.__hash__


class _Real(Number, float):
    __hash__ = float.__hash__


def _forwarded(function: Callable[..., Any]) -> Callable[..., Any]:
    """Build a method for the Message wrapper that calls `function` on the protobuf messages inside its operands."""

    def method(*operands: Any) -> Any:
        return function(*(item._message if isinstance(item, Message) else item for item in operands))

    return method


class Message:
    """A protobuf message in a user's expression, wrapped so that comparisons with its fields are checked for type.

    Anything but a field is passed on to the message itself.
    """

    __slots__ = ("_message",)

    def __init__(self, message: Any) -> None:
        self._message = message

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._message, name)
        if name == "Extensions":
            return _Extensions(value)
        field = self._message.DESCRIPTOR.fields_by_name.get(name)
        return value if field is None else _field(field, value)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, (str, bytes, int, float)):
            name = self._message.DESCRIPTOR.full_name
            raise UsageError(
                f"A {name} is a message, so it never equals {other!r}. Compare one of its fields."
            )
        return bool(self._message == (other._message if isinstance(other, Message) else other))

    __bool__, __len__, __iter__ = _forwarded(bool), _forwarded(len), _forwarded(iter)
    __str__, __repr__ = _forwarded(str), _forwarded(repr)
    __contains__, __getitem__ = _forwarded(operator.contains), _forwarded(operator.getitem)
    __add__, __sub__ = _forwarded(operator.add), _forwarded(operator.sub)
    __radd__ = _forwarded(lambda message, other: other + message)
    __rsub__ = _forwarded(lambda message, other: other - message)


class _List(list[Any]):
    """A repeated protobuf field in a user's expression. `in` refuses a misspelt enum name even if the list is empty."""

    def __init__(self, field: Any, items: Any) -> None:
        super().__init__(_single(field, item) for item in items)
        self._field = field

    def __contains__(self, item: object) -> bool:
        return super().__contains__(_comparable(self._field, item))


class _Map(Mapping[Any, Any]):
    """A protobuf map field in a user's expression. As in protobuf, a missing key gives the default value."""

    def __init__(self, field: Any, items: Any) -> None:
        self._key_field, self._value_field = reflection.entry_fields(field)
        self._items = items

    def __getitem__(self, key: Any) -> Any:
        return _single(self._value_field, self._items[_comparable(self._key_field, key)])

    def __contains__(self, key: object) -> bool:
        return _comparable(self._key_field, key) in self._items

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401 - this is `get`.

    def __iter__(self) -> Iterator[Any]:
        return (_single(self._key_field, key) for key in self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return repr(self._items)


class _Extensions(Mapping[Any, Any]):
    """A protobuf message's `Extensions` in a user's expression: their wrapped values, by their descriptors."""

    def __init__(self, extensions: Any) -> None:
        self._extensions = extensions

    def __getitem__(self, field: Any) -> Any:
        return _field(field, self._extensions[field])

    def __contains__(self, field: object) -> bool:
        return field in self._extensions

    def __iter__(self) -> Iterator[Any]:
        yield from self._extensions

    def __len__(self) -> int:
        return len(self._extensions)


def _field(field: Any, value: Any) -> Any:
    """Wrap the value of a protobuf field, which may be a list or a map, for use in a user's expression."""
    if not reflection.is_repeated(field):
        return _single(field, value)
    return _Map(field, value) if reflection.is_map(field) else _List(field, value)


def _single(field: Any, value: Any) -> Any:
    """Wrap one scalar or message of a protobuf field for a user's expression. Strings and booleans need no wrapper."""
    kind = reflection.kind(field)
    if kind in ("string", "boolean"):
        return value
    if kind == "message":
        return Message(value)
    number = _Real(value) if kind == "double" else _Integer(value)
    number.field = field
    return number
