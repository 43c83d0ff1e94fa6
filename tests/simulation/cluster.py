"""A cluster in memory: the stand-in's tables and Cypress, by the simulated clock and with no HTTP."""

import contextlib
import io
from typing import NamedTuple

from yt import yson
from yt.wrapper import default_config
from yt.wrapper.errors import YtResponseError

from flowstate import clock
from flowstate.storage import failures
from tests.standin import Cluster, YtError
from tests.standin.cluster import Attributes, Request
from tests.standin.master import Master
from tests.standin.server import COMMANDS
from tests.standin.values import loads

# A reserved name, which no host can have.
URL = "http://memory.invalid"
_CONFIG = default_config.get_default_config()
_FORMAT = yson.to_yson_type("yson", {"enable_null_to_yson_entity_conversion": False})
_TABLET_TRANSACTION_SECONDS = 60


class Version(NamedTuple):
    """What a row held until a commit replaced it."""

    replaced_at: int
    table: object
    key: tuple
    row: dict | None


class _Master(Master):
    def now(self):
        return clock.now() + self.skew

    def expire(self):
        """Only transactions: no schedule lasts until a node's expiration time, and looking for one is slow."""
        for transaction in list(self.transactions.values()):
            if (self.now() - transaction.pinged_at) * 1000 > transaction.timeout:
                self.end(transaction)


class MemoryCluster(Cluster):
    """Unlike the stand-in it keeps old versions, so that a transaction reads rows as they were when it started."""

    def __init__(self):
        super().__init__()
        self.master = _Master()
        self.attributes = Attributes(self.master)
        self.versions = []

    def timestamp(self, table=None):
        return yson.YsonUint64(int(clock.now()) << 30 | next(self._serial))

    def commit(self, writes):
        """Write rows as a Flow worker would, past the proxy."""
        self._commit(writes)

    def writes_of(self, transaction_id):
        """The list in which a tablet transaction gathers its writes."""
        return self._transactions[transaction_id].writes

    def _transaction(self, request):
        transaction = super()._transaction(request)
        if transaction and clock.now() - (transaction.started_at >> 30) > _TABLET_TRANSACTION_SECONDS:
            raise YtError("The transaction has expired", 11000)
        return transaction

    def _commit(self, writes):
        now = self.timestamp()
        self.versions += [Version(now, table, key, table.rows.get(key)) for table, key, *_ in writes]
        super()._commit(writes)

    def _lookup_rows(self, request):
        rows = super()._lookup_rows(request)
        transaction = self._transaction(request)
        if transaction and self.versions and self.versions[-1].replaced_at > transaction.started_at:
            table = self._table(request.parameters["path"])
            newer = (
                old
                for old in self.versions
                if old.table is table and old.replaced_at > transaction.started_at
            )
            then = {old.key: old.row for old in reversed(list(newer))}
            return [
                then.get(table.parse_key(key), row) for key, row in zip(request.rows(), rows, strict=True)
            ]
        return rows


class MemoryTransport:
    """The other side of `flowstate.storage.connection.Transport`. `deliver` takes a Request to the cluster."""

    url, config = URL, _CONFIG

    def __init__(self, deliver):
        self._deliver = deliver

    def request(self, command, parameters, body, timeout_ms):
        if command in ("create", "start_operation"):  # The cluster keeps these, so it needs its own copy.
            parameters = loads(yson.dumps(parameters, yson_format="binary"))
        try:
            reply = self._deliver(Request(command, parameters | {"input_format": _FORMAT}, body or b"", URL))
        except YtError as error:
            sent = YtResponseError({"code": error.code, "message": str(error), "attributes": {}})
            raise failures.translate(sent, command, URL, URL) from None
        except OSError as error:
            raise failures.translate(error, command, URL, URL) from None
        if (kind := COMMANDS[command][1]) != "binary":
            shape = "list_fragment" if kind == "tabular" else "node"
            reply = yson.dumps(reply, yson_format="binary", yson_type=shape)
        return contextlib.nullcontext(io.BytesIO(reply))

    def token(self):
        return None

    def close(self):
        pass
