"""The guards that keep a `migrate`, a `convert` or a `move` from being applied to the same keys twice."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from flowstate.errors import RefusedError
from flowstate.flow.keys import StoredKey
from flowstate.reporting import spelled
from flowstate.runs.header import Header, Migration, new_header
from flowstate.runs.history import History
from flowstate.selecting.criteria import Criteria
from flowstate.selecting.shard import Shard
from flowstate.states.catalog import Catalog
from flowstate.states.state import StateSpec


def migration_header(
    catalog: Catalog,
    command: str,
    label: str,
    criteria: Criteria,
    name: str,
    digest: str,
    path: str | None = None,
) -> Header:
    """Build the header of a run that migrates the state `label`, with what is needed to recognize a repeat.

    Another migration is the same if its `name` or its `digest` is. Where runs are shared on the cluster, so is one with
    the same `path` from the current folder.
    """
    shard, is_sample = criteria.shard, criteria.sample is not None or catalog.store.is_sample
    migration = Migration(name, digest, label, shard.index, shard.count, is_sample=is_sample)
    header = new_header(catalog.store, command, migration)
    return replace(header, about=replace(header.about, script=path))


def admitted(
    header: Header, aliases: Sequence[str], history: History, again: bool, fail_fast: bool
) -> Header:
    """Check a new run's header against past runs, and return the header to plan with.

    A repeated migration gets a warning or, to `fail_fast`, is refused; `again` allows it. `aliases` are other digests
    that an earlier run of the migration may have recorded.
    """
    if header.migration and aliases and not again:
        header = _as_recorded(header, header.migration, aliases, history)
    return history.admit(header, again, fail_fast)


def _as_recorded(header: Header, migration: Migration, aliases: Sequence[str], history: History) -> Header:
    """Give a migration's header the digest that an earlier run of it recorded, if any, so that guards find that run.

    A plan made on a snapshot may be applied to the snapshot's pipeline, so that pipeline's runs count too.
    """
    for location in (header.location, header.origin):
        for digest in (migration.digest, *aliases):
            known = replace(header, migration=replace(migration, digest=digest))
            try:
                history.check_not_repeated(replace(known, location=location))
            except RefusedError:
                return known
    return header


def check_within_shard(created: list[tuple[StateSpec, StoredKey]], migrated: StateSpec, shard: Shard) -> None:
    """Refuse a migration of one shard that creates keys in another, since that shard would migrate them again."""
    is_ours = shard.test(migrated.key)
    for state, key in created if shard.count > 1 else ():
        is_migrated = state.address == migrated.address or (
            migrated.is_wildcard and state.computation == migrated.computation
        )
        if is_migrated and migrated.key.fits(state.owner(key)) and not is_ours(state.owner(key)):
            raise RefusedError(
                f"The migration creates {state.name_key(key)}, outside shard {shard}. Another shard would migrate "
                f"that key again.\nRun without {spelled('shard=', '--shard')}, or write to another state."
            )
