"""The kinds of cluster that the contract tests run on. FLOWSTATE_TEST_PROXY adds a real one, used under //tmp."""

import contextlib
import os
import time
import uuid
from unittest.mock import patch

import yt.wrapper

from flowstate.storage import connection
from tests.simulation.cluster import URL, MemoryCluster, MemoryTransport
from tests.standin import Cluster, serve

ROOT = f"//tmp/flowstate-{uuid.uuid4().hex}"
_REAL_PROXY = os.environ.get("FLOWSTATE_TEST_PROXY")
_REAL_CONFIG = _REAL_PROXY and yt.wrapper.default_config.get_config_from_env()


class OurOwn:
    """A cluster that lives in this process."""

    config = None

    def __init__(self, cluster, proxy):
        self._cluster, self.proxy = cluster, proxy
        self.keeps_versions = isinstance(cluster, MemoryCluster)

    def make(self, folder, attributes, schemas):
        self._cluster.attributes[folder] = attributes
        for path, schema in schemas.items():
            self._cluster.create_table(path, schema)

    def let_pass(self, seconds):
        self._cluster.advance(seconds)


class Real:
    proxy, config, keeps_versions = _REAL_PROXY, _REAL_CONFIG, True

    def __init__(self):
        self.client = yt.wrapper.YtClient(self.proxy, config=self.config)

    def make(self, folder, attributes, schemas):
        self.client.create("map_node", folder, attributes=attributes)
        for path, schema in schemas.items():
            self.client.create("table", path, attributes={"dynamic": True, "schema": schema})
            self.client.mount_table(path, sync=True)

    def let_pass(self, seconds):
        time.sleep(seconds)


@contextlib.contextmanager
def stand_in():
    with serve(cluster := Cluster()) as address:
        yield OurOwn(cluster, address)


@contextlib.contextmanager
def in_memory():
    cluster = MemoryCluster()
    with patch.object(connection, "open_transport", lambda *_: MemoryTransport(cluster.execute)):
        yield OurOwn(cluster, URL)


@contextlib.contextmanager
def real():
    side = Real()
    try:
        yield side
    finally:
        side.client.remove(ROOT, recursive=True, force=True)


SIDES = [stand_in, in_memory, real] if _REAL_PROXY else [stand_in, in_memory]
