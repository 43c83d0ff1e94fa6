"""Standard streams that are closed, full or taken over by a script."""

import json
import os
import resource
import subprocess
import sys

import pytest

from tests.harness import WORDS, P, word

SET = ("set", P, WORDS, "hello", "--field", "count=4", "--commit")


def run(*arguments, prepare=None, stdout=subprocess.PIPE, **environment):
    command = [sys.executable, "-m", "flowstate", *arguments]
    return subprocess.run(
        command,
        stdout=stdout,
        stderr=subprocess.PIPE,
        preexec_fn=prepare,
        env=os.environ | environment,
        check=False,
    )


def test_unbuffered_output_that_does_not_fit_is_an_error(cli, shop):
    shop.put_payload("counter", "/sketch", ["big"], b"x" * 100_000)
    with (cli.folder / "copy").open("wb") as copy:
        done = run(
            *("get", P, "sketch", "big", "--as", "raw"),
            stdout=copy,
            prepare=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
            PYTHONUNBUFFERED="1",
        )
    assert (done.returncode, b"stdout" in done.stderr) == (6, True)


@pytest.mark.parametrize(
    ("closed", "arguments", "status"),
    [
        (0, ("set", P, WORDS, "hello", "--file", "-", "--commit"), 2),
        (0, ("clear", P, WORDS, "--keys", "-", "--commit"), 2),
        (0, SET[:-1], 3),
        (1, ("get", P, WORDS, "hello"), 6),
        (2, ("get", P, WORDS, "hello"), 0),
        (2, ("get", P, WORDS, "nope"), 1),
    ],
)
def test_a_closed_stream_gives_the_code_of_what_happened(shop, closed, arguments, status):
    assert run(*arguments, prepare=lambda: os.close(closed)).returncode == status
    assert shop.cluster.rows_written == 0


def test_a_summary_that_cannot_be_printed_does_not_hide_its_run(cli):
    done = run(*SET, "--format", "json", prepare=lambda: os.close(1))
    assert (
        f"Applied: 1 updated. To undo: flowstate undo {cli.lines('history')[0]['run']}"
        in done.stderr.decode()
    )


@pytest.mark.parametrize(
    "mischief",
    [
        "sys.stdout = io.TextIOWrapper(sys.stdout.buffer)",
        "sys.stdout.close(); sys.stderr.close()",
        "sys.stdout = open(sys.stdout.fileno(), 'w')",
        "os.system('echo noise')",
        "os.chdir('/')",
        "logging.disable()",
    ],
)
def test_nothing_that_a_script_does_to_the_process_changes_the_outcome(cli, shop, mischief):
    body = "def migrate(ctx, key):\n    ctx.state('word-state', key).get()['count'] += 1"
    script, keys = (
        cli.write("m.py", f"import io, logging, os, sys\n{mischief}\n{body}"),
        cli.write("k", "hello\nnope"),
    )
    done = cli.process("migrate", P, WORDS, script, "--keys", keys, "--plan", "p.plan", "--format", "json")
    assert (json.loads(done.stdout)["updated"], "nope" in done.err) == (1, True)
    cli.commit("apply", "p.plan")
    assert word(shop, "hello")["count"] == 4
