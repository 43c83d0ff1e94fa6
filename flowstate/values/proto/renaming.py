"""The `--rename` and `--drop` rules for converting values to a new protobuf schema, as a tree by the old names."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from flowstate.errors import UsageError
from flowstate.reporting import did_you_mean
from flowstate.values.proto import reflection

_PROTO_STEP = re.compile(r"\[[^]]*\]|[^/.]+")


@dataclass(eq=False)
class Rules:
    """Whether a conversion to a new protobuf schema renames or drops a field or an enum value.

    Rules form a tree: `inside` has those of the names nested in this one, and the root stands for the whole value.
    """

    path: str = ""
    new_name: str | None = None
    is_dropped: bool = False
    is_used: bool = False
    inside: dict[str, Rules] = field(default_factory=dict)

    @classmethod
    def parse(cls, renames: Mapping[str, str], drops: Iterable[str], old: Any, new: Any) -> Rules:
        """Build the tree of a schema conversion's rules from the paths of the fields to rename and to drop.

        The paths are checked against the message types `old` and `new`. For a conversion from YSON, `old` is None.
        """
        root = cls()
        for path, new_name in [*renames.items(), *((path, None) for path in drops)]:
            steps = _PROTO_STEP.findall(path) if old else list(filter(None, path.split("/")))
            if not steps or new_name == "":
                raise UsageError(
                    f'"{path}" needs a field\'s path, and a rename its new name: events/url=path.'
                )
            rule = root
            for step in steps:
                rule = rule.inside.setdefault(step, cls(f"{rule.path}/{step}".lstrip("/")))
            if rule.new_name or (rule.is_dropped and new_name):
                raise UsageError(f'"{rule.path}" is renamed or dropped twice.')
            rule.new_name, rule.is_dropped = new_name, new_name is None
        root._check(old, new)
        return root

    def at(self, name: str) -> Rules:
        """The rules that say whether a schema conversion renames or drops the nested field or enum value `name`.

        Asking marks them as used. A name with no rules gives NO_RULES.
        """
        if (rule := self.inside.get(name)) is None:
            return NO_RULES
        rule.is_used = True
        return rule

    def _check(self, old: Any, new: Any) -> None:
        """Refuse a rename or drop of a name that the `old` protobuf type lacks, or a rename to one that `new` lacks."""
        if old is None and new is not None and new.full_name in reflection.FREE_FORM:
            new = None  # A Struct takes any name, so there is nothing to check.
        olds, news = _members(old), _members(new)
        for name, rule in self.inside.items():
            is_unknown_field = rule.is_dropped and name.removeprefix("-").isdecimal()
            if old is not None and name not in olds and not is_unknown_field:
                raise UsageError(f'The old schema has no "{rule.path}". {did_you_mean(name, list(olds))}')
            if new is not None and rule.new_name and rule.new_name not in news:
                raise UsageError(
                    f'The new schema has no "{rule.new_name}" to rename "{rule.path}" to. '
                    f"{did_you_mean(rule.new_name, list(news))}"
                )
            rule.is_used = old is not None
            if old is not None and rule.inside and olds.get(name) is None:
                raise UsageError(
                    f'"{rule.path}" is neither a message nor an enum, so it has no names inside.'
                )
            rule._check(olds.get(name), news.get(rule.new_name or name))

    def unused(self) -> list[str]:
        """The paths of the rename and drop rules that no converted value has matched so far.

        YSON has no schema, so only the values can show that a path is a typo.
        """
        return [rule.path for rule in self._leaves() if not rule.is_used and rule.path]

    def _leaves(self) -> Iterator[Rules]:
        if not self.inside:
            yield self
        for rule in self.inside.values():
            yield from rule._leaves()


NO_RULES = Rules()


def _members(descriptor: Any) -> dict[str, Any]:
    """The names that a rename or drop rule may use inside a protobuf type: a message's fields, or an enum's values.

    Each maps to its own message or enum type, or to None.
    """
    if descriptor is None:
        return {}
    if not hasattr(descriptor, "fields"):
        return dict.fromkeys(descriptor.values_by_name)
    items = {reflection.name_of(own): reflection.item_field(own) for own in reflection.all_fields(descriptor)}
    return {name: item.message_type or item.enum_type for name, item in items.items()}
