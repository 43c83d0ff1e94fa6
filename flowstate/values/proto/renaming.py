"""What `--rename` and `--drop` say about a conversion: a tree of rules, by the old names."""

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
    """The rules for one field or enum value, and for the names `inside` it."""

    path: str = ""
    new_name: str | None = None
    is_dropped: bool = False
    is_used: bool = False
    inside: dict[str, Rules] = field(default_factory=dict)

    @classmethod
    def parse(cls, renames: Mapping[str, str], drops: Iterable[str], old: Any, new: Any) -> Rules:
        """`old` and `new` are message types, which the paths are checked against. For YSON, `old` is None."""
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
        """The rules for a name inside this one."""
        if (rule := self.inside.get(name)) is None:
            return NO_RULES
        rule.is_used = True
        return rule

    def _check(self, old: Any, new: Any) -> None:
        if old is None and new is not None and new.full_name in reflection.FREE_FORM:
            new = None  # It takes any name.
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
        """The paths that no value had. YSON has no schema, so only the values can tell that one is a typo."""
        return [rule.path for rule in self._leaves() if not rule.is_used and rule.path]

    def _leaves(self) -> Iterator[Rules]:
        if not self.inside:
            yield self
        for rule in self.inside.values():
            yield from rule._leaves()


NO_RULES = Rules()


def _members(descriptor: Any) -> dict[str, Any]:
    """The names in a message or an enum type, each with the type that has the names inside it, if any."""
    if descriptor is None:
        return {}
    if not hasattr(descriptor, "fields"):
        return dict.fromkeys(descriptor.values_by_name)
    items = {reflection.name_of(own): reflection.item_field(own) for own in reflection.all_fields(descriptor)}
    return {name: item.message_type or item.enum_type for name, item in items.items()}
