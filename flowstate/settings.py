"""What a pipeline or a run was opened with. Everything made from it keeps the same."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypedDict

from flowstate.errors import UsageError
from flowstate.flow.keys import Key
from flowstate.reporting import Progress, spelled
from flowstate.states.catalog import Catalog
from flowstate.states.given_spec import GivenSpec
from flowstate.storage.opening import split_address
from flowstate.storage.store import Store
from flowstate.values.codecs import CodecChoice, Codecs
from flowstate.values.files.config import Config, read_config

if TYPE_CHECKING:
    from flowstate.runs.home import Home
    from flowstate.runs.local_home import LocalHome
    from flowstate.selecting.criteria import Criteria
    from flowstate.storage.table_reader import UserTable

FilePath = str | os.PathLike[str]


class StateOptions(TypedDict, total=False):
    """The keyword arguments of every call that names states: how to read them, and which names to accept."""

    yson: bool
    raw: bool
    proto: type | str | None
    include: Iterable[FilePath]
    undeclared: bool


class SelectOptions(TypedDict, total=False):
    """The keyword arguments that select keys. `State.select` describes them."""

    keys: Iterable[object] | FilePath | IO[Any] | None
    prefix: object
    match: object
    where: str | Callable[[Key, Any], object] | None
    shard: str | None
    sample: float | None
    older_than: timedelta | datetime | str | None
    newer_than: timedelta | datetime | str | None
    limit: int | None


class ScanOptions(StateOptions, SelectOptions, total=False):
    """The keyword arguments of a call that both names states and selects keys."""


@dataclass(frozen=True)
class Settings:
    """The arguments of `open`. Paths are absolute, so that a change of folder does not move them."""

    proxy: str | None
    client_config: Any
    asked_read_only: bool
    config: Path | None
    named_home: Path | None
    progress: Progress | None
    starts_empty: bool = False
    spec: GivenSpec | None = None

    @classmethod
    def of(
        cls,
        proxy: str | None = None,
        client: Any = None,
        read_only: bool = False,
        config: FilePath | None = None,
        home: FilePath | None = None,
        progress: Progress | None = None,
    ) -> Settings:
        home = home or os.environ.get("FLOWSTATE_HOME")
        config, home = (Path(path).expanduser().absolute() if path else None for path in (config, home))
        return cls(proxy, client and client.config, read_only, config, home, progress)

    @property
    def read_only(self) -> bool:
        asked_by_environment = os.environ.get("FLOWSTATE_READ_ONLY", "").strip().lower()
        return self.asked_read_only or asked_by_environment not in ("", "0", "false", "no", "off")

    @cached_property
    def home(self) -> LocalHome:
        import platformdirs

        from flowstate.runs.local_home import LocalHome

        return LocalHome(self.named_home or platformdirs.user_state_path("flowstate"))

    def home_of(self, store: Store) -> Home:
        """The home of a store's runs, as it is now: its pipeline's own folder, or else the local one."""
        from flowstate.runs.sharing import home_of

        return home_of(store, self.home)

    def configured(self) -> Config:
        """What its flowstate.toml says now."""
        return read_config(self.config) if self.config else Config()

    def codecs(self, options: StateOptions) -> Codecs:
        for name in options.keys() - StateOptions.__annotations__:
            raise TypeError(f"unexpected keyword argument {name!r}")
        folders = options.get("include") or ()
        folders = [folders] if isinstance(folders, (str, os.PathLike)) else folders
        include = tuple(Path(folder).absolute() for folder in folders)
        named = [CodecChoice(name) for name in ("yson", "raw") if options.get(name)]
        if (proto := options.get("proto")) is not None:
            named.append(CodecChoice("proto", proto, include, Path.cwd()))
        if len(named) > 1:
            raise UsageError(
                spelled("Give one of yson=True, raw=True and proto=.", "Give --as or --proto, not both.")
            )
        return Codecs(
            next(iter(named), None),
            {name: choice.including(include) for name, choice in self.configured().codecs.items()},
            include,
        )

    def table(self, source: object, beside: Store) -> UserTable | None:
        """The table that `//path` or `cluster://path` names, and None for anything else.

        A bare path is on `proxy`, or else on the cluster of the store that it is `beside`.
        """
        name = os.fspath(source) if isinstance(source, (str, os.PathLike)) else None
        if not (isinstance(name, str) and "//" in name and (address := split_address(name))):
            return None
        from flowstate.storage.table_reader import UserTable

        proxy = address[0] or self.proxy or beside.location.cluster or None
        return UserTable(name, address[1], proxy, self.client_config)

    def criteria(self, store: Store, options: Mapping[str, Any]) -> Criteria:
        """What the arguments of `State.select` ask of a store's keys."""
        from flowstate.selecting.criteria import Criteria

        if table := self.table(options.get("keys"), store):
            from flowstate.selecting.key_table import KeyTable

            options = {**options, "keys": KeyTable(table)}
        return Criteria.parse(**options)

    def catalog(self, store: Store, options: StateOptions) -> Catalog:
        return Catalog(
            store,
            self.codecs(options),
            options.get("undeclared", False),
            self.progress,
            self.starts_empty,
            self.spec,
        )
