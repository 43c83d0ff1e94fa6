"""The HTTP face of a Cluster, on 127.0.0.1 only."""

import contextlib
import itertools
import json
import socket
import socketserver
import threading
import traceback
import zlib
from http.server import BaseHTTPRequestHandler

from yt import yson

from .cluster import Request
from .values import YtError, loads

# name: input type, output type, volatile, heavy
COMMANDS = {
    "get": ("null", "structured", False, False),
    "list": ("null", "structured", False, False),
    "exists": ("null", "structured", False, False),
    "generate_timestamp": ("null", "structured", False, False),
    "get_version": ("null", "structured", False, False),
    "get_current_user": ("null", "structured", False, False),
    "check_permission": ("null", "structured", False, False),
    "select_rows": ("null", "tabular", False, True),
    "lookup_rows": ("tabular", "tabular", False, True),
    "insert_rows": ("tabular", "structured", True, True),
    "delete_rows": ("tabular", "structured", True, True),
    "flow_execute": ("structured", "structured", True, True),
    "start_transaction": ("null", "structured", True, False),
    "ping_transaction": ("null", "structured", True, False),
    "commit_transaction": ("null", "structured", True, False),
    "abort_transaction": ("null", "structured", True, False),
    "create": ("null", "structured", True, False),
    "set": ("structured", "structured", True, False),
    "remove": ("null", "structured", True, False),
    "move": ("null", "structured", True, False),
    "lock": ("null", "structured", True, False),
    "mount_table": ("null", "structured", True, False),
    "unmount_table": ("null", "structured", True, False),
    "write_file": ("binary", "structured", True, True),
    "read_file": ("null", "binary", False, True),
    "get_file_from_cache": ("null", "structured", False, False),
    "put_file_to_cache": ("null", "structured", True, False),
    "write_table": ("tabular", "structured", True, True),
    "concatenate": ("null", "structured", True, False),
    "read_table": ("null", "tabular", False, True),
    "start_operation": ("null", "structured", True, False),
    "get_operation": ("null", "structured", False, False),
    "abort_operation": ("null", "structured", True, False),
    "list_jobs": ("null", "structured", False, False),
    "get_job_stderr": ("null", "binary", False, True),
}
DESCRIPTOR_FIELDS = ("name", "input_type", "output_type", "is_volatile", "is_heavy")


class DropConnection(Exception):
    """Raise from `Cluster.before` or `Cluster.after` to lose the request or its reply."""


@contextlib.contextmanager
def serve(cluster, *, balanced=False, discoverable=True, token=None, hosts=None):
    """Yield the address that a user would put in YT_PROXY.

    By default that is a control proxy, which names two data proxies in /hosts. With `balanced`,
    one address hides several proxies in turn, so no tablet transaction can be kept. Unless
    `discoverable`, there is one proxy and it serves no /hosts. Given `hosts`, its one proxy names those.
    """
    servers = [Proxy() for _ in range(3 if discoverable and not (balanced or hosts) else 1)]
    addresses = [f"127.0.0.1:{server.server_address[1]}" for server in servers]
    for server, address in zip(servers, addresses, strict=True):
        server.cluster, server.token, server.discoverable = cluster, token, discoverable
        server.hosts = hosts or addresses[1:] or addresses
        server.is_control = not hosts and address not in server.hosts
        server.identities = itertools.count() if balanced else itertools.repeat(address)
    try:
        yield addresses[0]
    finally:
        cluster.scheduler.stop()
        for server in servers:
            server.stop()


class Proxy(socketserver.ThreadingTCPServer):
    """A server on a free port, which answers from when it is made until it is stopped, and never polls."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self._is_stopped = False
        self._thread = threading.Thread(target=self._accept, daemon=True)
        self._thread.start()

    def stop(self):
        self._is_stopped = True
        socket.create_connection(self.server_address).close()  # This wakes the thread.
        self._thread.join()
        self.server_close()

    def handle_error(self, *_):
        """Clients are killed on purpose."""

    def _accept(self):
        while not self._is_stopped:
            self.handle_request()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1  # The headers and the body of a reply go in one packet.

    def log_message(self, *_):
        pass

    def do_GET(self):
        body = self.read_body()
        route = self.path.partition("?")[0]
        command = route.removeprefix("/api/v4/")
        if route == "/api/v4":
            listed = [
                dict(zip(DESCRIPTOR_FIELDS, (name, *rest), strict=True)) for name, rest in COMMANDS.items()
            ]
            self.reply(200, json.dumps(listed).encode())
        elif route == "/hosts" and self.server.discoverable:
            self.reply(200, json.dumps(self.server.hosts).encode())
        elif route == "/auth/whoami":
            self.reply(200, json.dumps({"login": self.server.cluster.access.user}).encode())
        elif command not in COMMANDS:
            self.fail(404, YtError(f"The stand-in has no {route}"))
        elif self.server.token and self.headers.get("Authorization") != f"OAuth {self.server.token}":
            self.fail(401, YtError("Authentication failed", 900))
        elif self.server.is_control and COMMANDS[command][3]:
            self.fail(503, YtError("A control proxy does not serve heavy requests"))
        else:
            self.run(command, body)

    do_PUT = do_POST = do_GET

    def run(self, command, body):
        parameters = loads(self.headers.get("X-YT-Parameters", "{}").encode())
        if self.command == "POST" and body:
            parameters |= loads(body)
        output = parameters.get("output_format", "yson")
        try:
            if {str(output), str(parameters.get("input_format", "yson"))} != {"yson"}:
                raise YtError("The stand-in speaks YSON only")
            request = Request(command, parameters, body, next(self.server.identities))
            result = self.server.cluster.execute(request)
        except DropConnection:
            self.close_connection = True
        except YtError as error:
            self.fail(400, error)
        except Exception:
            self.fail(400, YtError(f"The stand-in itself failed: {traceback.format_exc()}"))
        else:
            flavour = getattr(output, "attributes", {}).get("format", "binary")
            shape = "list_fragment" if COMMANDS[command][1] == "tabular" else "node"
            data = (
                result
                if COMMANDS[command][1] == "binary"
                else yson.dumps(result, yson_format=flavour, yson_type=shape)
            )
            extra = yson.dumps(request.response_parameters, yson_format="text").decode()
            self.reply(
                200, data, {"X-YT-Response-Parameters": extra} if request.response_parameters else None
            )

    def read_body(self):
        if self.headers.get("Transfer-Encoding") == "chunked":
            chunks = []
            while size := int(self.rfile.readline(), 16):
                chunks.append(self.rfile.read(size))
                self.rfile.readline()
            self.rfile.readline()
            body = b"".join(chunks)
        else:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        # The client labels its bodies gzip but frames them as zlib; 47 accepts both.
        return zlib.decompress(body, 47) if body and self.headers.get("Content-Encoding") == "gzip" else body

    def fail(self, status, error):
        inner = {"code": error.code, "message": str(error), "attributes": error.attributes}
        text = json.dumps({"code": 1, "message": "Request failed", "attributes": {}, "inner_errors": [inner]})
        headers = {"X-YT-Error": text, "X-YT-Response-Code": "1", "Content-Type": "application/json"}
        self.reply(status, text.encode(), headers)

    def reply(self, status, body, headers=None):
        self.send_response_only(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
