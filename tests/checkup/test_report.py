"""What `doctor` prints, and what it refuses to begin."""

import pytest

from tests.harness import P
from tests.standin import YtError, serve, server

LEAK = 'Cannot read "secret-value" at [0#"secret-key"] with secret-token'


def test_each_check_is_one_line_and_only_a_failure_exits_1(cli, shop):
    shop.stop_controller()
    done = cli("doctor", P)
    assert [line.split()[:2] for line in done.out.splitlines()[2:4]] == [
        ["ok", "layout"],
        ["warning", "controller"],
    ]
    assert done.err == "6 checks: 4 ok, 1 warning, 1 skipped.\n"
    assert cli("--version").out.strip() in done.out
    shop.cluster.attributes[P]["pipeline_format_version"] = 2
    lines = cli.lines("doctor", P, status=1)
    assert [list(line) for line in lines] == [["check", "status", "detail"]] * 6


def test_on_a_terminal_a_detail_wraps_in_its_own_column(cli, shop):
    shop.stop_controller()
    lines = cli.screen("doctor", P, columns=80, NO_COLOR="1").splitlines()
    after = next(
        lines[number + 1] for number, line in enumerate(lines) if "No controller answers, as" in line
    )
    assert (after[:22].strip(), len(after) <= 80) == ("", True)


@pytest.mark.parametrize("code", [1, 901, 1702])
@pytest.mark.parametrize(
    "command",
    [
        "generate_timestamp",
        "start_transaction",
        "check_permission",
        "get",
        "flow_execute",
        "select_rows",
        "lookup_rows",
    ],
)
def test_no_output_holds_what_a_clusters_error_says_of_the_pipeline(cli, shop, command, code):
    def leak(request):
        if request.command == command and "//sys" not in str(request.parameters):
            raise YtError(LEAK + " secret-word", code)

    shop.cluster.before = leak
    done = cli("doctor", P, "--verbose", status=(0, 1))
    assert f"error 1{f', {code}' * (code > 1)} (its text is withheld)" in done.out + done.err
    assert "secret" not in done.out + done.err


def test_an_error_in_the_scratch_pipeline_is_shown_without_what_it_quotes(cli, shop):
    def leak(request):
        if request.command == "delete_rows":
            raise YtError(f'Column "name": {LEAK}')

    with serve(shop.cluster, token="secret-token") as address:
        shop.cluster.before = leak
        done = cli("doctor", P, "--scratch", "//tmp", "--proxy", address, status=1, YT_TOKEN="secret-token")
    assert 'failed delete_rows: Column "name": Cannot read … at … with …' in done.out
    assert "secret" not in done.out + done.err


def test_a_reply_that_is_not_yson_is_not_quoted(cli, shop, monkeypatch):
    reply = server.Handler.reply

    def garbled(handler, status, body, headers=None):
        reply(handler, status, b"{secret secret" if "select_rows" in handler.path else body, headers)

    monkeypatch.setattr(server.Handler, "reply", garbled)
    done = cli("doctor", P, status=1)
    assert "secret" not in done.out + done.err


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ((P, "--scratch", "//tmp", "--read-only"), 3, "--scratch"),
        ((P, "--operation"), 2, "--operation needs --scratch"),
        ((P, "--scratch", "//tmp", "--pool", "research"), 2, "Add --operation"),
        ((P, "--scratch", "//tmp", "--operation", "--operation-spec", "{"), 2, "not YSON"),
        ((P, "--scratch", "tmp"), 2, "such as //tmp"),
        ((P, "--scratch", ""), 2, "such as //tmp"),
        ((P, "--scratch", "localhost:1://tmp"), 2, "the pipeline's cluster"),
        ((P, "--scratch", P), 2, "inside the pipeline"),
        (("file.flowstate",), 2, "snapshot"),
        (("//home/shop/monday", "--scratch", "//tmp"), 2, "snapshot"),
    ],
)
def test_wrong_usage_prints_no_check_and_makes_nothing(cli, shop, arguments, status, cause):
    if "snapshot" in cause:
        cli("snapshot", P, arguments[0])
    nodes = set(shop.cluster.master.nodes)
    done = cli("doctor", *arguments, status=status)
    assert (done.out, cause in done.err, set(shop.cluster.master.nodes)) == ("", True, nodes)
