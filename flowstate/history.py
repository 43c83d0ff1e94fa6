"""Finding runs: in this machine's home, in a pipeline's shared one, or in a file."""

from __future__ import annotations

import contextlib
import os
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from flowstate import clock
from flowstate.applying import gate
from flowstate.errors import RefusedError, StoreError, UsageError
from flowstate.reporting import Progress, counted, first_few, spelled, warn
from flowstate.run import Run
from flowstate.runs import forget
from flowstate.runs.header import RUN_ID, Header
from flowstate.runs.history import History, Listing
from flowstate.runs.home import Home
from flowstate.runs.record_file import open_run
from flowstate.runs.shared_home import SharedHome
from flowstate.runs.standing import UNFINISHED
from flowstate.runs.whereabouts import Whereabouts
from flowstate.settings import FilePath, Schema, Settings, When
from flowstate.storage.opening import open_store, reopen_store
from flowstate.storage.store import Store
from flowstate.values import times
from flowstate.values.codecs import Codecs


def find_run(
    id_or_path: FilePath,
    home: FilePath | None = None,
    *,
    pipeline: str | None = None,
    proxy: str | None = None,
    client: Any = None,
    read_only: bool = False,
    config: FilePath | None = None,
    progress: Progress | None = None,
    yson: bool = False,
    raw: bool = False,
    proto: Schema | None = None,
    include: Iterable[FilePath] = (),
    undeclared: bool = False,
) -> Run:
    """Find a run by its id, or open a saved plan or a run by its file's path.

    With the address of a shared `pipeline`, the run is looked for there too, and is written through that address.
    The other arguments are those of `open` and `Pipeline.state`.
    """
    settings, reference = Settings.of(proxy, client, read_only, config, home, progress), os.fspath(id_or_path)
    local, is_id = settings.home, RUN_ID.fullmatch(reference) is not None
    store = open_store(pipeline, proxy, settings.client_config) if pipeline else None
    if is_id and store is None and not local.holds(reference) and (noted := local.shared_runs(reference)):
        store = reopen_store(noted[reference], settings.client_config)
    kept_in = settings.home_of(store) if store else None
    listing, path = kept_in.listing(reference) if is_id and isinstance(kept_in, SharedHome) else None, None
    if listing is None:
        path = (
            None
            if is_id and local.holds(reference)
            else _existing_file(reference, pipeline or str(local.path))
        )
        with contextlib.closing(open_run(path) if path else local.open(reference)) as file:
            listing = Listing.of(file)
    where = Whereabouts(
        listing, local, settings.client_config, store.location if store else None, path, store, kept_in
    )
    return Run(where, settings, settings.codecs(yson, raw, proto, include), undeclared)


def _existing_file(reference: str, searched: str) -> Path:
    if not Path(reference).exists():
        if "//" in reference:
            lister = spelled("pipeline.runs()", f"flowstate history --pipeline {shlex.quote(reference)}")
            raise UsageError(f"{reference} is neither a run nor a file. To list a pipeline's runs: {lister}")
        lister, there = spelled("flowstate.runs()", "flowstate history"), spelled("pipeline=", "--pipeline")
        raise UsageError(
            f"{reference} is neither a run in {searched} nor a file. {lister} lists runs.\n"
            f"A colleague's run is found with {there}, if that pipeline is shared."
        )
    return Path(reference).absolute()


def runs(
    home: FilePath | None = None,
    *,
    client: Any = None,
    read_only: bool = False,
    forgotten: bool = False,
    shared: bool = True,
) -> list[Run]:
    """List the runs that were made from a `home` folder, by default this user's, newest first.

    Runs whose data has been deleted are left out, unless `forgotten`. For runs that a shared pipeline keeps, it asks
    the cluster, and warns if it cannot reach that. `shared=False` asks no cluster, and leaves them out.
    """
    settings = Settings.of(client=client, read_only=read_only, home=home)
    found = {run.id: run for run in _listed(settings.home, None, settings, forgotten)}
    made_here = settings.home.shared_runs() if shared else {}
    for location in sorted(set(made_here.values()), key=str):
        try:
            there = runs_of(reopen_store(location, settings.client_config), settings, forgotten)
        except (StoreError, UsageError, RefusedError) as error:
            warn(f"The runs that {location} keeps are left out: {error}")
        else:
            found |= {run.id: run for run in there if run.id in made_here}
    return sorted(found.values(), key=lambda run: run._header.time_ns, reverse=True)


def runs_of(store: Store, settings: Settings, forgotten: bool) -> list[Run]:
    """The runs that were made on the pipeline or snapshot in `store`, newest first."""
    place = store.location.path, store.location.snapshot_id
    listed = _listed(settings.home_of(store), store, settings, forgotten)
    return [
        run for run in listed if run.shared_in or (run.pipeline, run._header.location.snapshot_id) == place
    ]


def _listed(home: Home, store: Store | None, settings: Settings, forgotten: bool) -> list[Run]:
    history, found = home.history(), []
    for listing in history.runs.values():
        if forgotten or not listing.is_forgotten:
            where = Whereabouts(listing, settings.home, settings.client_config)
            if listing.shared_in:
                where.known_store, where.known_home = store, home
            found.append(Run(where, settings, Codecs(), False, listed_in=history))
    return found


def forget_runs(listed: Iterable[Run], older_than: When, *, dry_run: bool = False) -> list[Run]:
    """Delete the backups of the `listed` runs that are `older_than` an age, and return those runs.

    They can then never be undone. Unfinished runs are kept, with a warning. A `dry_run` deletes nothing.
    """
    before = times.parse_age(older_than, clock.now())
    aged = [run for run in listed if run._header.began_at < before and not run.forgotten]
    old = [run for run in aged if run.status != UNFINISHED]
    going = {run._header.id for run in old}
    if staying := [run._header.id for run in aged if run._header.id not in going]:
        force = spelled("forget(force=True)", "flowstate history RUN --forget --force")
        warn(
            f"Keeping {counted(len(staying), 'unfinished run')}, with keys and values: {first_few(staying, 20)}.\n"
            f"Finish or undo each, or forget it with {force}."
        )
    if not dry_run:
        _forget_each(old)
    return old


def _forget_each(old: list[Run]) -> None:
    """Delete each run's backup. A run that is being written stops no other, and a failure says which are gone."""
    gone: list[Header] = []
    refusals: dict[str, RefusedError] = {}
    histories: dict[Home, History] = {}
    try:
        for run in old:
            gate.check_not_read_only(run._settings.read_only)
            home, run._listed_in = run._where.home_for_forgetting(), None
            histories[home] = histories.get(home) or home.history()
            try:
                forget.forget(run._header, home, force=False)
                gone.append(run._header)
            except RefusedError as error:
                refusals[run._header.id] = error
    finally:
        for history in histories.values():
            forget.warn_of_copies(gone, history)
        if 0 < len(gone) < len(old):
            warn(f"Forgot {len(gone):,} of {counted(len(old), 'run')}: {', '.join(run.id for run in gone)}.")
    if refusals:
        reasons = dict.fromkeys(map(str, refusals.values()))
        raise RefusedError("\n".join([f"These runs are not forgotten: {', '.join(refusals)}.", *reasons]))
