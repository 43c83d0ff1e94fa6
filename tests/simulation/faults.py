"""The network between the processes and the cluster, and all that can go wrong at a request.

A fault is a function of the world, the process and its request. It returns the reply, or raises.
"""

import contextlib

import greenlet

from tests.simulation import rivals
from tests.simulation.internals import LEASE_SECONDS
from tests.simulation.loop import Process
from tests.standin import YtError
from tests.standin.cluster import is_tablet_id

FAULTS = []
# How often faults come at a request, against 0.2 for any other. They matter most around a batch's commit.
_EXPOSURE = {"set": 6, "start_operation": 12, "start_transaction": 1, "commit_transaction": 2, "lock": 1}
_EXPOSURE_IN_A_BATCH = {"start_transaction": 8, "commit_transaction": 20, "insert_rows": 2, "lookup_rows": 1}
_DECISIVE = 6
# In a world with windows: the chance that a worker writes during a request.
_WORK = 0.02


def deliver(world, request):
    """Carry a request there and back. Both ways take a random time, in which other processes go on."""
    process, chance = world.loop.process, world.chance
    _travel(world)
    if world.loop.time < process.cut_off_until:
        raise ConnectionError("the network is down")
    exposure = _exposure(request)
    if world.controller and chance.random() < _WORK:
        rivals.work(world)
    process.countdown -= exposure >= _DECISIVE
    if exposure >= _DECISIVE and process.countdown == 0:
        cuts = [frozen] * 4 + [killed, killed, outage, interrupted]
        strike = chance.choice(
            [*cuts, killed, interrupted, *[pipeline_starts] * 3] if world.controller else cuts
        )
    elif world.faults and chance.random() < process.risk * exposure:
        strike = chance.choice(world.faults)
    else:
        return _arrive(world, process, request)
    world.log(f"{strike.__name__.replace('_', ' ')}, at {request.command}")
    return strike(world, process, request)


def _exposure(request):
    parameters = request.parameters
    if parameters.get("flow_command") == "set-pipeline-dynamic-spec":
        return 20
    is_in_a_batch = parameters.get("type") == "tablet" or is_tablet_id(parameters.get("transaction_id", ""))
    return (_EXPOSURE_IN_A_BATCH if is_in_a_batch else _EXPOSURE).get(request.command, 0.2)


def _travel(world):
    world.loop.sleep(0.0002 + world.chance.random() ** 4 * 0.02)


def _arrive(world, process, request):
    try:
        return world.execute(process, request)
    finally:
        _travel(world)


def _arrive_unheard(world, process, request):
    with contextlib.suppress(YtError):
        world.execute(process, request)


def fault(weight):
    """Add a fault to those that a world draws from."""

    def add(strike):
        FAULTS.extend([strike] * weight)
        return strike

    return add


@fault(weight=1)
def lost_request(world, process, request):
    raise ConnectionError("the request was lost")


@fault(weight=1)
def lost_reply(world, process, request):
    _arrive_unheard(world, process, request)
    raise ConnectionError("the reply was lost")


@fault(weight=1)
def throttled(world, process, request):
    raise YtError("The request queue is full", 904)


@fault(weight=2)
def outage(world, process, request):
    """It outlasts the retries, and may outlast the lease."""
    process.cut_off_until = world.loop.time + world.chance.uniform(1, 2 * LEASE_SECONDS)
    return world.chance.choice([lost_request, lost_reply, late_request])(world, process, request)


@fault(weight=2)
def late_request(world, process, request):
    """The client gives up on a request that is still on its way. The abort that follows a commit may be lost."""
    delay = world.chance.choice([0.05, 0.3, 2, 4 * LEASE_SECONDS]) * world.chance.random()

    def arrive():
        world.loop.sleep(delay)
        _arrive_unheard(world, process, request)

    world.start(Process(f"a late {request.command}"), arrive)
    if world.chance.random() < 0.7:
        process.cut_off_until = max(process.cut_off_until, world.loop.time + 0.05)
    raise ConnectionError("no reply came in time")


@fault(weight=3)
def killed(world, process, request):
    """Its last request is lost, or arrives now, or arrives late."""
    with contextlib.suppress(ConnectionError):
        world.chance.choice([lost_request, lost_reply, late_request])(world, process, request)
    world.loop.kill(process)


@fault(weight=1)
def interrupted(world, process, request):
    """Ctrl-C. It reaches only a command's main thread, and leaves any other alone."""
    if greenlet.getcurrent() is not process.command.main:
        return _arrive(world, process, request)
    with contextlib.suppress(ConnectionError):
        world.chance.choice([lost_request, lost_reply, late_request])(world, process, request)
    raise KeyboardInterrupt


@fault(weight=5)
def frozen(world, process, request):
    """All its threads stop until its lease is over. Then it goes on as if nothing had happened."""
    process.frozen_until = world.loop.time + LEASE_SECONDS * world.chance.uniform(1.5, 6)
    if world.chance.random() < 0.7:
        _travel(world)
    return _arrive(world, process, request)


@fault(weight=1)
def leases_expire(world, process, request):
    """The master has heard no pings for a while, from anyone."""
    master = world.cluster.master
    for transaction in list(master.transactions.values()):
        master.end(transaction)
    return _arrive(world, process, request)


@fault(weight=1)
def node_lost(world, process, request):
    """The scheduler replaces a job that is still running, and may be frozen."""
    world.scheduler.lose(process)
    return world.chance.choice([frozen, _arrive])(world, process, request)


@fault(weight=2)
def rival_writes(world, process, request):
    rivals.write_a_row(world)
    return _arrive(world, process, request)


@fault(weight=2)
def pipeline_starts(world, process, request):
    rivals.start_the_pipeline(world)
    return _arrive(world, process, request)
