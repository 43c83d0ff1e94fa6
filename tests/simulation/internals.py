"""Every private name of the product that the simulation needs, but for those in `planted.py`."""

import importlib
import pkgutil
import weakref
from unittest.mock import patch

from flowstate import reporting
from flowstate.applying import comparison, pace, windowed, write
from flowstate.reading import review
from flowstate.storage import cypress, database, retry
from flowstate.workers import bundle, worker

# Shorter than the real one, so that those who wait for it look fewer times.
LEASE_SECONDS = 5
WORKER_MODULE = worker.__name__
FRESH_GLOBALS = None, 0.0


def import_everything():
    """The product imports much of itself late. In a schedule that would draw on its chance, and see its patches."""
    for package in ("flowstate.applying", "flowstate.planning", "flowstate.runs", "flowstate.workers"):
        for module in pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}."):
            importlib.import_module(module.name)
    importlib.import_module("tenacity")


def swap_globals(values):
    """Put in the module globals of one process, and return those that were there."""
    outer = reporting._listener, retry._quiet_until
    reporting._listener, retry._quiet_until = values
    return outer


def set_batch_rows(rows):
    comparison.BATCH_ROWS = rows


def run_worker(inputs, number):
    worker.Worker(inputs, number, None).run()


def watching_plans(current_world, changes_of):
    """Patches that show the world each plan as it is about to be written, since catching up replaces it."""
    begin, catch_up = write.Write._begin, windowed.catch_up
    read_at = weakref.WeakKeyDictionary()

    def watched_catch_up(*arguments):
        world = current_world()
        read_at[world.loop.process] = world.ledger.now
        return catch_up(*arguments)

    def watched_begin(self, run, lease):
        world = current_world()
        if world.controller and not run.header.undoes:
            changes = changes_of(review.changes(run, self.catalog.choices))
            world.enter_plan(changes, read_at.pop(world.loop.process, None))
        return begin(self, run, lease)

    return [
        patch.object(windowed, "catch_up", watched_catch_up),
        patch.object(write.Write, "_begin", watched_begin),
    ]


def replacements():
    return [
        # Jobs run this process's code, so none is sent.
        patch.object(bundle, "packages", lambda *_: []),
        patch.object(bundle, "write", lambda archive, members: archive.write_bytes(b"code")),
        patch.object(comparison, "BATCH_ROWS", comparison.BATCH_ROWS),
        # Two writers of a shared run then have larger batches than one, as dozens really do.
        patch.object(pace, "_USUAL_SECONDS", 0.04),
        patch.object(cypress, "TIMEOUT_SECONDS", LEASE_SECONDS),
        patch.object(cypress, "_PING_SECONDS", LEASE_SECONDS / 3),
        # SQLite would wait in real time, in which no other process runs.
        patch.object(database, "_BUSY_SECONDS", 0),
    ]
