import gzip
import json
import socket
import struct
import threading
from types import SimpleNamespace

import pytest
from yt import yson

import flowstate
from flowstate.storage import connection
from flowstate.storage.opening import open_store
from flowstate.storage.retry import retry
from flowstate.storage.store import CommitFailedError, TransientError
from tests.harness import WORDS, P, at, contents, word
from tests.shop import add_words
from tests.standin import DropConnection, YtError, serve, server

SET = ("set", P, WORDS, "hello", "--field", "count=4")


def test_a_get_makes_few_requests(cli, shop):
    cli("get", P, WORDS, "hello")
    assert shop.cluster.calls == {"get": 2, "flow_execute": 1, "lookup_rows": 1}


def test_a_stopped_pipeline_needs_no_controller(cli, shop):
    shop.stop_controller()
    cli.commit(*SET)
    assert word(shop, "hello")["count"] == 4


def test_a_dead_address_is_named_and_not_waited_for(cli, clock, elsewhere):
    err = cli("get", f"{elsewhere}:{P}", WORDS, "hello", status=6, FLOWSTATE_RETRY_SECONDS="").err
    assert f"No answer from {elsewhere}" in err
    assert "Trying again" not in err
    assert clock.now == pytest.approx(8)


def test_a_bad_token_is_neither_retried_nor_shown(cli, shop):
    with serve(shop.cluster, token="right") as address:
        cli("get", P, WORDS, "hello", "--proxy", address, YT_TOKEN="right")
        done = cli("get", P, WORDS, "hello", "--proxy", address, "--verbose", YT_TOKEN="s3cret", status=6)
    assert "YT_TOKEN" in done.err
    assert "s3cret" not in done.err
    assert done.err.count("> get") == 1


def test_with_discovery_off_only_the_given_address_is_used(cli, shop):
    with serve(shop.cluster, discoverable=False) as address:
        cli.commit(*SET, YT_PROXY=address, YT_USE_HOSTS="0")
    assert word(shop, "hello")["count"] == 4


def test_a_balancer_is_refused_unless_allowed(cli, shop):
    with serve(shop.cluster, balanced=True) as address:
        assert "--allow no-transaction" in cli(*SET, "--commit", YT_PROXY=address, status=3).err
        assert shop.cluster.rows_written == 0
        cli.commit(*SET, YT_PROXY=address, FLOWSTATE_ALLOW="no-transaction")
    assert word(shop, "hello")["count"] == 4


@pytest.mark.parametrize("fault", [DropConnection(), YtError("Tablet is not mounted", 1702)])
def test_a_page_that_fails_is_fetched_again_with_no_row_lost_or_repeated(cli, shop, small_pages, fault):
    add_words(shop, 100)
    shop.cluster.after = at("select_rows", fault, skip=2, times=2)
    assert sorted(line["value"]["count"] for line in cli.lines("scan", P, WORDS)) == sorted([3, *range(100)])


def test_a_scan_stays_under_the_clusters_limits_even_for_a_rare_name(cli, shop):
    add_words(shop, 2000)
    shop.cluster.input_row_limit = shop.cluster.output_row_limit = 300
    assert len(cli.lines("scan", P, WORDS)) == 2001
    assert cli.lines("scan", P, "sketch", "--keys-only") == [{"key": ["hello"]}]


def test_a_name_that_turns_rare_is_still_found(cli, shop):
    add_words(shop, 2000)
    ordered = [row["key"][1] for row in shop.states.rows.values() if row["name"] == "/word-state"]
    for key in ordered[:40] + ordered[-1:]:
        shop.put_payload("counter", "/word-state-v2", [key], b"1")
    shop.cluster.input_row_limit = 500
    assert [line["key"][0] for line in cli.lines("scan", P, "word-state-v2")] == ordered[:40] + ordered[-1:]


def test_an_answer_too_large_to_hold_is_cut_and_continued(cli, shop, monkeypatch):
    monkeypatch.setattr(connection, "MOST_PAGE_BYTES", 1000)
    add_words(shop, 60)
    shop.put_payload("counter", "/word-state", ["whale"], b'{count=0;pad="%b"}' % (b"x" * 5000))
    assert cli.commit("set", P, WORDS, "--all", "--field", "count=-1")["updated"] == 62
    assert [line["value"]["count"] for line in cli.lines("scan", P, WORDS)] == [-1] * 62


OK = b"HTTP/1.1 200 OK\r\n"
GZIP = b"Content-Encoding: gzip\r\n"
INCREMENT = "def migrate(ctx, key):\n    ctx.state('word-state', key).get()['count'] += 1\n"


def sized(body, headers=b""):
    return OK + headers + b"Content-Length: %d\r\n\r\n" % len(body) + body


def chunked(body, headers=b"", trailers=b""):
    chunk = b"%x\r\n%b\r\n" % (len(body), body) if body else b""
    return OK + headers + b"Transfer-Encoding: chunked\r\n\r\n" + chunk + b"0\r\n" + trailers + b"\r\n"


def error_trailers(code):
    return b'X-YT-Error: {"code": %d, "message": "Tablet failed"}\r\nX-YT-Response-Code: %d\r\n' % (
        code,
        code,
    )


def first_row(body):
    """The body up to a row boundary. Of a single node or row, nothing."""
    rows = list(yson.loads(body, yson_type="list_fragment", raw=True)) if body.endswith(b";") else []
    return rows[0] if len(rows) > 1 else b""


def unfinished_gzip(body):
    return gzip.compress(first_row(body))[:-8]


WHOLE = {
    "chunked": chunked,
    "chunked gzip": lambda body: chunked(gzip.compress(body), GZIP),
    "sized gzip": lambda body: sized(gzip.compress(body), GZIP),
    "gzip until close": lambda body: OK + GZIP + b"\r\n" + gzip.compress(body),
    "a trailer of success": lambda body: chunked(body, trailers=error_trailers(0)),
}
INCOMPLETE = {
    "in the headers": lambda body: OK,
    "no body": lambda body: sized(body)[: -len(body)],
    "at a row": lambda body: sized(body)[: -len(body)] + first_row(body),
    "last byte": lambda body: sized(body)[:-1],
    "no length": lambda body: OK + b"\r\n" + first_row(body),
    "in a chunk": lambda body: chunked(body)[:-8],
    "between chunks": lambda body: chunked(first_row(body))[:-5],
    "before the trailers": lambda body: chunked(first_row(body))[:-2],
    "error trailer": lambda body: chunked(first_row(body), trailers=error_trailers(1)),
    "sized gzip": lambda body: sized(unfinished_gzip(body), GZIP),
    "chunked gzip": lambda body: chunked(unfinished_gzip(body), GZIP),
    "corrupt gzip": lambda body: sized(b"not gzip", GZIP),
    "in a frame": lambda body: chunked(
        b"\1" + struct.pack("<i", len(body)) + first_row(body), b"X-YT-Framing: 1\r\n"
    ),
    "bad frame": lambda body: chunked(b"\7", b"X-YT-Framing: 1\r\n"),
}


@pytest.fixture
def send_as(monkeypatch):
    """Have the proxy send a command's next replies as the bytes that `wire` makes, and hang up."""

    def arrange(command, wire, times=1):
        reply, sent = server.Handler.reply, []

        def rewired(self, status, body, headers=None):
            if f"/api/v4/{command}" not in self.path or len(sent) >= times:
                return reply(self, status, body, headers)
            sent.append(body)
            self.close_connection = True
            return self.wfile.write(wire(body).replace(OK, OK + b"Connection: close\r\n", 1))

        monkeypatch.setattr(server.Handler, "reply", rewired)
        return sent

    return arrange


@pytest.mark.parametrize("fault", INCOMPLETE)
@pytest.mark.parametrize(
    "command", ["get", "flow_execute", "select_rows", "lookup_rows", "commit_transaction"]
)
def test_an_incomplete_reply_loses_no_key_and_migrates_none_twice(cli, shop, send_as, command, fault):
    add_words(shop, 5)
    sent = send_as(command, INCOMPLETE[fault])
    assert cli.commit("migrate", P, WORDS, cli.write("m.py", INCREMENT))["updated"] == 6
    assert [word(shop, f"w{number}")["count"] for number in range(5)] == [1, 2, 3, 4, 5]
    assert sent


@pytest.mark.parametrize("wire", [sized, chunked, WHOLE["chunked gzip"], WHOLE["gzip until close"]])
def test_a_reply_that_is_cut_at_any_byte_is_a_transient_error(shop, send_as, wire):
    link = connection.Connection(None)
    query = {"query": "* from [//home/shop/countries] limit 5"}
    cut = SimpleNamespace(at=None)
    sent = send_as("select_rows", lambda body: wire(body)[: cut.at], times=1000)
    assert len(link.rows("select_rows", query).rows) == 1
    for cut.at in range(len(wire(sent[0]))):
        with pytest.raises(TransientError):
            link.rows("select_rows", query)


@pytest.mark.parametrize("fault", INCOMPLETE)
def test_a_commit_with_an_incomplete_reply_may_have_landed(shop, send_as, fault):
    send_as("commit_transaction", INCOMPLETE[fault])
    with open_store(P).transaction() as transaction, pytest.raises(TransientError) as raised:
        transaction.commit()
    assert not isinstance(raised.value, CommitFailedError)


@pytest.mark.parametrize("form", WHOLE)
def test_a_whole_reply_is_taken_in_any_form_even_with_no_rows(cli, shop, send_as, form):
    send_as("", WHOLE[form], times=1000)
    assert cli.commit(*SET, FLOWSTATE_RETRY_SECONDS="0")["updated"] == 1
    shop.states.rows.clear()
    assert cli.lines("scan", P, WORDS, FLOWSTATE_RETRY_SECONDS="0") == []


def test_a_page_that_we_cut_ourselves_is_no_incomplete_reply(cli, shop, send_as, monkeypatch):
    monkeypatch.setattr(connection, "MOST_PAGE_BYTES", 1000)
    add_words(shop, 60)
    send_as("select_rows", WHOLE["chunked gzip"], times=1000)
    assert len(cli.lines("scan", P, WORDS, FLOWSTATE_RETRY_SECONDS="0")) == 61


def test_a_denial_in_the_trailers_is_not_retried(cli, send_as):
    sent = send_as("lookup_rows", lambda body: chunked(b"", trailers=error_trailers(901)), times=1000)
    assert "denied access" in cli("get", P, WORDS, "hello", status=6).err
    assert len(sent) == 1


@pytest.mark.parametrize(
    "error",
    [
        *(YtError("Not now", code) for code in (3, 116, 904, 1701, 1702, 1703, 1704, 1707)),
        *(YtError("Not now", code) for code in (1722, 1723, 1724, 1725, 1732, 1740)),
        YtError("Cannot read from a tablet during smooth movement"),
        YtError("Chunk fragment reader has exceeded its retry count limit"),
    ],
    ids=lambda error: f"{error.code} {error}",
)
def test_a_transient_error_that_passes_at_once_is_retried_in_silence(cli, shop, error):
    shop.cluster.before = at("lookup_rows", error, times=3)
    done = cli("get", P, WORDS, "hello", "--format", "json")
    assert (json.loads(done.stdout)["count"], done.err) == (3, "")


@pytest.mark.parametrize("command", ["get", "lookup_rows", "commit_transaction"])
@pytest.mark.parametrize(("setting", "seconds", "warnings"), [("", 180, 6), ("20.5", 20.5, 1), ("0", 0, 0)])
def test_a_cluster_that_answers_is_waited_for_aloud(cli, shop, clock, command, setting, seconds, warnings):
    shop.cluster.before = at(command, YtError("Request is throttled", 1725), times=1000)
    err = cli(*SET, "--commit", status=6, FLOWSTATE_RETRY_SECONDS=setting).err
    assert clock.now == pytest.approx(seconds)
    assert err.count("throttled. Trying again") == warnings
    assert err.count("FLOWSTATE_RETRY_SECONDS") == 1


def test_a_wait_at_every_page_does_not_flood(clock, caplog):
    for _ in range(5):
        hook = at("read", TransientError("Throttled."), times=7)
        retry(lambda hook=hook: hook(SimpleNamespace(command="read")))
    assert caplog.text.count("Throttled") == 1


def test_a_retry_around_one_that_gave_up_does_not_start_over(clock):
    def fail():
        raise TransientError("Throttled.")

    with pytest.raises(TransientError):
        retry(lambda: retry(fail, at_most=1))
    assert clock.now == pytest.approx(1)


@pytest.mark.parametrize("setting", ["soon", "-1", "nan", "inf"])
def test_a_bad_retry_time_is_refused_before_any_request(cli, shop, setting):
    assert "FLOWSTATE_RETRY_SECONDS" in cli(*SET, "--commit", status=2, FLOWSTATE_RETRY_SECONDS=setting).err
    assert not shop.cluster.calls


def test_work_that_meets_no_fault_does_not_import_tenacity(cli):
    err = cli.process(*SET, "--commit", python=("-X", "importtime", "-m", "flowstate")).err
    assert "flowstate.storage.retry" in err
    assert "tenacity" not in err


def test_a_commit_that_failed_to_prepare_certainly_failed_and_means_no_balancer(cli, shop, monkeypatch):
    def wrap_a_lost_transaction(self, status, error):
        inner = {"code": 11000, "message": "No such transaction"}
        text = json.dumps({"code": error.code, "message": str(error), "inner_errors": [inner]})
        self.reply(status, text.encode(), {"X-YT-Error": text, "X-YT-Response-Code": "1"})

    monkeypatch.setattr(server.Handler, "fail", wrap_a_lost_transaction)
    shop.cluster.before = at("commit_transaction", YtError("Participant failed to prepare", 11004), times=5)
    with open_store(P).transaction() as transaction, pytest.raises(CommitFailedError):
        transaction.commit()
    assert cli.commit(*SET)["updated"] == 1


@pytest.mark.parametrize("code", [1, 3, 100, 119, 3302])
def test_a_controller_that_fails_is_asked_once_and_the_saved_state_still_guards(cli, shop, code):
    shop.cluster.before = hook = at("flow_execute", YtError("No controller", code), times=1000)
    assert cli.commit(*SET)["updated"] == 1
    assert hook.seen == 1
    shop.set_run_state("working")
    cli("clear", P, WORDS, "hello", "--commit", status=3)


def test_a_controller_that_hangs_is_asked_once_and_is_no_dead_proxy(cli, shop, monkeypatch):
    monkeypatch.setattr(connection, "_CONTROLLER_TIMEOUT_MS", 50)
    released = threading.Event()
    shop.cluster.before = hook = at("flow_execute", released.wait, times=1000)
    try:
        err = cli(*SET, "--commit", "--verbose").err
    finally:
        released.set()
    assert (hook.seen, err.count("using proxy"), word(shop, "hello")["count"]) == (1, 1, 4)
    assert "No answer" not in err


def test_a_proxy_that_dies_at_the_controllers_request_is_named(cli, shop):
    def die(request):
        if request.command != "get":
            raise DropConnection

    shop.cluster.before = die
    assert "No answer from" in cli("get", P, WORDS, "hello", status=6).err


def test_a_cut_answer_of_the_controller_is_asked_for_again(shop, send_as):
    shop.run_state = "working"  # The saved row still says "stopped".
    send_as("flow_execute", INCOMPLETE["no body"])
    assert open_store(P).run_state().effective == "working"


def test_a_controller_that_denies_access_is_not_bypassed(cli, shop):
    shop.cluster.before = at("flow_execute", YtError("Access denied", 901))
    assert "denied access" in cli("get", P, WORDS, "hello", status=6).err


def test_the_saved_run_state_takes_one_lookup(shop):
    shop.stop_controller()
    assert open_store(P).run_state().at_rest
    assert shop.cluster.calls["lookup_rows"] == 1


def test_a_missing_cluster_is_asked_for_in_the_readers_words(cli, monkeypatch):
    monkeypatch.delenv("YT_PROXY")
    assert "--proxy" in cli("get", P, WORDS, "hello", status=2).err
    with pytest.raises(flowstate.UsageError, match="pass proxy="):
        flowstate.open(P)


@pytest.mark.parametrize("kind", ["states", "timers", "external", "none"])
def test_only_a_commit_to_a_chaos_table_goes_without_the_lease(shared, shop, kind):
    before, leases = contents(shop), []
    tables = {"states": f"{P}/states", "timers": f"{P}/timers", "external": "//home/shop/totals"}
    if kind in tables:
        shop.cluster.make_chaos(tables[kind])

    def watch(request):
        if request.command == "commit_transaction" and "-30002-" in request.parameters["transaction_id"]:
            leases.append("prerequisite_transaction_ids" in request.parameters)

    shop.cluster.before = watch
    run = shared.commit("clear", P, "visits/*", "--all", "--with-timers")["run"]
    assert contents(shop) != before
    shared.commit("undo", run)
    assert leases == [kind == "none"] * 2


@pytest.fixture
def elsewhere(shop):
    """The cluster that a joiner's path names. As an address, it refuses every connection."""
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        name = f"127.0.0.1:{port.getsockname()[1]}"
        joiner = shop.spec["computations"]["visits"]["external_state_joiners"]["/country"]
        joiner["parameters"]["path"] = f'<cluster="{name}">//home/shop/countries'
        yield name


def test_a_joiner_that_names_this_cluster_is_read_through_the_address_in_use(cli, shop, elsewhere):
    shop.cluster.attributes["//sys"]["cluster_name"] = elsewhere
    assert cli.json("get", P, "visits/country", "fr") == {"title": "France"}


def test_another_clusters_name_is_resolved_by_the_alias_that_the_error_offers(cli, shop, elsewhere):
    get = ("get", P, "visits/country", "fr")
    aliases = cli(*get, status=6).err.partition("YT_PROXY_URL_ALIASING_CONFIG='")[2].partition("'")[0]
    with serve(shop.cluster) as address:
        assert cli.json(*get, YT_PROXY_URL_ALIASING_CONFIG=aliases.replace("HOST", address)) == {
            "title": "France"
        }
