"""A sample pipeline with one state of every kind. `python -m tests.shop` serves it for an hour."""

import argparse
import time
from pathlib import Path

from yt import yson

from tests.standin import Cluster, serve
from tests.standin.flow import Pipeline, pack
from tests.standin.values import loads

DATA = Path(__file__).parent / "data"
PATH = "//home/shop/pipeline"
PARTITION = "a1-b2-c3-d4"


def keyed_table(cluster, path, key_schema, **value_types):
    keys = [column | {"sort_order": "ascending"} for column in key_schema]
    return cluster.create_table(
        path, keys + [{"name": name, "type": kind} for name, kind in value_types.items()]
    )


def build(cluster):
    shop = Pipeline(cluster, PATH, loads((DATA / "shop.yson").read_bytes()))
    visits = shop.spec["computations"]["visits"]
    country_key = visits["external_state_joiners"]["/country"]["join_on"]["key_schema_override"]
    shop.totals = keyed_table(
        cluster, "//home/shop/totals", visits["group_by_schema"], hits="int64", note="string", extra="any"
    )
    shop.totals.put({"user": "ann", "day": yson.YsonUint64(7), "hits": 3, "note": "new"})
    keyed_table(cluster, "//home/shop/countries", country_key, title="string").put(
        {"code": "fr", "title": "France"}
    )
    shop.put_payload("counter", "/word-state", ["hello"], b'{"word"="hello";"count"=3;}')
    shop.put_payload("counter", "/sketch", ["hello"], b"\x08\x96\x01\xff\n")
    shop.put_payload("counter", "/profile", ["hello"], b"\x08\x01\x12\x03Ann\x98\x06\x07")
    shop.put_payload("visits", "/pages", ["ann", 7], b'{"seen"=["/";"/cart";];}', packed=True)
    shop.put_payload("reader", "/seen", ["0f" * 16, 0], b'{"messages"=12;}')
    shop.put_row("reader", "/$active_source/v0", ["queue", "0f" * 16, 0], state={"offset": 12})
    shop.put_row("ledger", "/balance", [-5], state={"cents": yson.YsonUint64(500), "open": True})
    shop.put_row("ledger", "/balance", [6], **pack({"cents": yson.YsonUint64(1), "open": False}))
    cluster.tables[f"{PATH}/partition_states"].put(
        {"partition_id": PARTITION, "name": "/cursor", "state": {"at": 9}}
    )
    shop.put_timer("visits", ["ann", 7], "m1", 1_900_000_000)
    return shop


def add_words(shop, count, packed=False):
    """Keys w0, w1, ... with count=N, split over four tablets."""
    for number in range(count):
        word = f"w{number}"
        payload = yson.dumps(
            {"word": word, "count": number, "tags": ["a", "b"], "last": {"at": 1_700_000_000 + number}}
        )
        shop.put_payload("counter", "/word-state", [word], payload, packed)
    shop.states.pivot_keys = [[], *(["counter", [yson.YsonUint64(quarter << 62)]] for quarter in (1, 2, 3))]


def page_timers(shop, computation):
    """As if the computation kept its timers in pages, which flowstate cannot read."""
    schema = [{"name": "computation_id", "type": "string"}]
    keyed_table(shop.cluster, f"{PATH}/timer_page_meta", schema, count="int64").put(
        {"computation_id": computation}
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--words", type=int, default=1000)
    parser.add_argument("--run-state", default="stopped")
    options = parser.parse_args()
    pipeline = build(Cluster())
    pipeline.set_run_state(options.run_state)
    add_words(pipeline, options.words)
    with serve(pipeline.cluster) as address:
        print(f"export YT_PROXY={address}  # pipeline {PATH}", flush=True)
        time.sleep(3600)
