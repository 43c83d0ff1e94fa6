"""The arguments of `flowstate.open`, which every state, plan and run made from that pipeline inherits."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from flowstate.allowances import Allowances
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
    from flowstate.applying.options import WriteOptions
    from flowstate.runs.home import Home
    from flowstate.runs.local_home import LocalHome
    from flowstate.selecting.criteria import Criteria
    from flowstate.storage.table_reader import UserTable

# The types of arguments that many public calls share.
FilePath = str | os.PathLike[str]
Schema = type | str
Keys = Iterable[object] | FilePath | IO[Any]
Condition = str | Callable[[Key, Any], object]
When = datetime | timedelta | str
Duration = timedelta | float | str


@dataclass(frozen=True)
class Settings:
    """The arguments of `flowstate.open`. Paths are absolute, so that a change of folder does not move them."""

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
        """Where a pipeline's runs and backups are kept: on its cluster if it is shared, or else on this machine."""
        from flowstate.runs.sharing import home_of

        return home_of(store, self.home)

    def configured(self) -> Config:
        """The contents of the flowstate.toml that `config` names, read afresh. They are empty if it names none."""
        return read_config(self.config) if self.config else Config()

    def codecs(self, yson: bool, raw: bool, proto: Schema | None, include: Iterable[FilePath]) -> Codecs:
        """Work out how to decode values, from a call's `yson`, `raw` or `proto` argument and from flowstate.toml."""
        given = [include] if isinstance(include, (str, os.PathLike)) else include or ()
        folders = tuple(Path(folder).absolute() for folder in given)
        named = [CodecChoice(name) for name, is_named in (("yson", yson), ("raw", raw)) if is_named]
        if proto is not None:
            named.append(CodecChoice("proto", proto, folders, Path.cwd()))
        if len(named) > 1:
            raise UsageError(
                spelled("Give one of yson=True, raw=True and proto=.", "Give --as or --proto, not both.")
            )
        return Codecs(
            next(iter(named), None),
            {name: choice.including(folders) for name, choice in self.configured().codecs.items()},
            folders,
        )

    def catalog(
        self,
        store: Store,
        yson: bool = False,
        raw: bool = False,
        proto: Schema | None = None,
        include: Iterable[FilePath] = (),
        undeclared: bool = False,
    ) -> Catalog:
        """Make the catalog of a pipeline's or a snapshot's states, to be decoded as `yson`, `raw` or `proto` say.

        The arguments are those of `Pipeline.state`.
        """
        codecs = self.codecs(yson, raw, proto, include)
        return Catalog(store, codecs, undeclared, self.progress, self.starts_empty, self.spec)

    def criteria(
        self,
        store: Store,
        keys: Keys | None,
        prefix: object,
        match: object,
        where: Condition | None,
        older_than: When | None,
        newer_than: When | None,
        sample: float | None,
        shard: str | None,
        limit: int | None,
    ) -> Criteria:
        """Parse the arguments of `State.select` into the tests that a store's keys must pass."""
        from flowstate.selecting.criteria import Criteria

        named: object = keys
        if table := self.table(keys, store):
            from flowstate.selecting.key_table import KeyTable

            named = KeyTable(table)
        return Criteria.parse(named, prefix, match, where, older_than, newer_than, sample, shard, limit)

    def write_options(
        self,
        allow: Iterable[str],
        restart: bool = False,
        stop: bool = False,
        stop_timeout: Duration | None = None,
        force: bool = False,
        skip_conflicts: bool = False,
        max_changes: int | None = None,
        again: bool = False,
    ) -> WriteOptions:
        """Gather the arguments of `Plan.apply` into a write's options, with whether the pipeline is read-only."""
        from flowstate.applying.options import WriteOptions

        return WriteOptions(
            allow=Allowances(allow),
            restart=restart,
            stop=stop,
            stop_timeout=stop_timeout,
            force=force,
            skip_conflicts=skip_conflicts,
            max_changes=max_changes,
            again=again,
            read_only=self.read_only,
        )

    def cluster_of(self, address: FilePath, beside: Store) -> str | None:
        """The cluster that a `//path` is on: the one that it names, else `proxy`, else that of the store `beside` it.

        None leaves the choice to the client.
        """
        named, _ = split_address(os.fspath(address)) or (None, "")
        return named or self.proxy or beside.location.cluster or None

    def table(self, source: object, beside: Store) -> UserTable | None:
        """The static table to read if the user's `source` is `//path` or `cluster://path`.

        None if it is anything else.
        """
        name = os.fspath(source) if isinstance(source, (str, os.PathLike)) else None
        if not (isinstance(name, str) and "//" in name and (address := split_address(name))):
            return None
        from flowstate.storage.table_reader import UserTable

        return UserTable(name, address[1], self.cluster_of(name, beside), self.client_config)
