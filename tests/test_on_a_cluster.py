"""Sharing and an operation, on a pipeline that is built only through the client.

FLOWSTATE_TEST_PROXY runs this on a real cluster, under //tmp. There FLOWSTATE_TEST_OPERATION may give the
arguments of `flowstate.Operation`, as a YSON map.
"""

import os
import uuid

import pytest
import yt.wrapper
from yt.yt.flow.library.python.pipeline_tables import PIPELINE_TABLES

import flowstate
from tests.shop import DATA
from tests.standin import Cluster, serve
from tests.standin.values import loads

REAL_PROXY = os.environ.get("FLOWSTATE_TEST_PROXY")
CONFIG = yt.wrapper.default_config.get_config_from_env() if REAL_PROXY else None
OPERATION = flowstate.Operation(**loads(os.environ.get("FLOWSTATE_TEST_OPERATION", "{}").encode()))
KEYS = [f"w{number}" for number in range(20)]


@pytest.fixture
def client():
    if REAL_PROXY:
        yield yt.wrapper.YtClient(REAL_PROXY, config=CONFIG)
    else:
        with serve(Cluster()) as address:
            yield yt.wrapper.YtClient(address)


@pytest.fixture
def path(client):
    """A stopped pipeline with no controller."""
    root = f"//tmp/flowstate-{uuid.uuid4().hex}"
    client.create("map_node", root, attributes={"pipeline_format_version": 1})
    for name in ("states", "flow_state_obsolete"):
        schema = list(PIPELINE_TABLES[name]["schema"])
        client.create("table", f"{root}/{name}", attributes={"dynamic": True, "schema": schema})
        client.mount_table(f"{root}/{name}", sync=True)
    saved = {
        "spec": {"value": loads((DATA / "shop.yson").read_bytes())["spec"]},
        "dynamic_spec": {"value": {"target_state": "stopped"}},
        "flow_view": {"execution_spec": {"pipeline_state": {"value": "stopped"}}},
    }
    client.insert_rows(
        f"{root}/flow_state_obsolete", [{"key": key, "value": value} for key, value in saved.items()]
    )
    yield root
    client.remove(root, recursive=True, force=True)


def test_an_operation_migrates_and_a_colleague_undoes_it(client, path, tmp_path):
    (script := tmp_path / "add.py").write_text(
        'def migrate(ctx, key):\n    ctx.state("word-state", key).get()["n"] += 1\n'
    )
    with flowstate.open(path, client=client) as pipeline:
        pipeline.share()
        words = pipeline.state("counter/word-state")
        words.select(keys=KEYS).plan_set({"n": 1}).apply()
        run = words.select().plan_migrate(script, jobs=2, operation=OPERATION).apply(check_first=False)
        assert (run.summary.updated, {value["n"] for _, value in words.select()}) == (20, {2})
        flowstate.find_run(run.id, tmp_path / "other", pipeline=path, client=client).plan_undo().apply()
        assert (run.status, {value["n"] for _, value in words.select()}) == ("undone", {1})
