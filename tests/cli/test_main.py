import re
import shlex

import click
import pytest

from flowstate.cli.help import GROUPS
from flowstate.cli.main import COMMANDS, flowstate
from flowstate.testing import make_demo
from tests import manual
from tests.harness import WORDS, P, run_in_process

NAMES = [name for section in COMMANDS.values() for name in section]
RUN_MAIN = "import flowstate.cli.main as m; m.main()"


def imported_by(cli, code, *arguments):
    script = f"import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr)); {code}"
    return set(cli.process(*arguments, python=("-c", script)).err.split())


def test_nothing_heavy_is_imported_before_it_is_needed(cli):
    assert not {"click", "yt", "typing"} & (imported_by(cli, "import flowstate") - imported_by(cli, "pass"))
    for option in ("-h", "--help"):
        assert not {"yt", "rich", "sqlite3"} & imported_by(cli, RUN_MAIN, option)
    assert "yt.wrapper" not in imported_by(cli, RUN_MAIN, "demo")
    assert not {"rich", "sqlite3", "google.protobuf"} & imported_by(cli, RUN_MAIN, "get", P, WORDS, "hello")
    assert not {"pyarrow", "textual"} & imported_by(cli, RUN_MAIN, "export", P, WORDS, "words.csv")


def test_the_demo_runs_without_the_compiled_yson_parser(cli):
    shown = cli.process(
        "demo", python=("-c", f"import sys; sys.modules['yt_yson_bindings'] = None; {RUN_MAIN}")
    ).out
    assert "Applied: 1 deleted" in shown
    assert "Nothing to write: 1 unchanged" in shown


def test_the_demo_leaves_the_values_that_the_manual_starts_from(cli):
    cli("demo")
    make_demo("fresh.flowstate")
    assert cli("diff", "demo.flowstate", "fresh.flowstate").out == ""


def test_the_demo_replaces_only_its_own_file(cli):
    cli("demo")
    cli("demo", FLOWSTATE_READ_ONLY="1")
    cli("snapshot", "demo.flowstate", "mine.flowstate")
    for name in ("mine.flowstate", "profile.proto"):
        assert "never overwrites" in cli("demo", name, status=2).err


def test_every_example_in_the_help_runs(cli):
    cli.write("rename.py", 'def migrate(ctx, key):\n    ctx.state("word-state-v2", key).set(1)')
    cli.write("totals.csv", "user,day,hits\nbob,1,1")
    cli("export", P, "totals", "//home/shop/recounted")
    for version, number in (("v1", 99), ("v2", 3)):
        fields = f"int64 id = 1; string name = 2; int64 age = {number};"
        cli.write(f"{version}.proto", f'syntax = "proto3"; message Profile {{ {fields} }}')
    for name in NAMES:
        examples = re.findall(rf"^    flowstate ({name}\b.*)", cli(name, "--help").out, re.MULTILINE)
        assert examples, name
        for example in examples:
            confirmation = (
                ["--dry-run"]
                if name in ("set", "clear", "edit", "import", "restore", "convert", "move")
                else ["--commit"] * (name in ("apply", "undo", "share"))
            )
            status = int(name == "check" and "--proto" in example)  # The sample holds an unknown field.
            if name == "browse":
                with cli.terminal(*shlex.split(example)) as child:
                    child.expect("hello")
            elif name == "edit":
                cli.process(*shlex.split(example), *confirmation, EDITOR="true")
            else:
                cli(*shlex.split(example), *confirmation, status=status)


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("flowstate sn", "snapshot"),
        ("flowstate undo x --allow shar", "shared-table"),
        ("flowstate scan --keys-", "--keys-only"),
        (f"flowstate get {P} counter/sk", "counter/sketch"),
        (f"flowstate inspect {P} vi", "visits"),
    ],
)
def test_completion(cli, typed, offered):
    environment = {
        "_FLOWSTATE_COMPLETE": "bash_complete",
        "COMP_WORDS": typed,
        "COMP_CWORD": str(typed.count(" ")),
    }
    assert cli.process(**environment).out.split() == [f"plain,{offered}"]


def all_commands():
    """The words that name each command, with the top-level one and `timers` itself."""
    leaves = manual.commands(click.Context(flowstate))
    return [[], ["timers"], *(context.command_path.split() for context in leaves)]


def examples_in(text):
    return [shlex.split(line) for line in re.findall(r"^ +(flowstate .*/.*)", text.replace("\\\n", ""), re.M)]


@pytest.mark.parametrize("words", all_commands(), ids=" ".join)
def test_short_help_fits_one_screen_with_the_same_examples_and_points_to_the_rest(words):
    short, long = (run_in_process([*words, option]).out for option in ("-h", "--help"))
    lines = short.splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) <= 80, short
    assert "Example" in short and lines[-1].endswith(" ".join(["flowstate", *words, "--help"]))
    assert examples_in(short) == examples_in(long.partition("Example")[2])
    assert "--undeclared" not in short


def test_short_help_names_every_command_and_is_what_no_arguments_print():
    short, bare = run_in_process(["-h"]).out, run_in_process([])
    assert set(NAMES) <= set(re.findall(r"\w+", short))
    assert (bare.status, bare.err) == (2, short)


def test_every_option_in_a_group_exists():
    contexts = manual.commands(click.Context(flowstate))
    options = {name for context in contexts for option in context.command.params for name in option.opts}
    assert {name for names in GROUPS.values() for name in names} <= options


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("scna", "flowstate -h"),
        ("get", "flowstate get -h"),
        ("timers list", "flowstate timers list -h"),
        ("get P S --undeclard", "flowstate get --help"),
        ("scan P S --limit x", "flowstate scan --help"),
        ("scan P S --shard 0/2 --shard 1/2", "flowstate scan --help"),
    ],
)
def test_a_usage_error_points_to_the_help_that_answers_it(typed, advice):
    assert run_in_process(typed.split()).err.endswith(f"See: {advice}\n")


def test_version_and_a_mistyped_command(cli):
    assert re.fullmatch(r"flowstate \d+\.\d+\.\d+\n", cli("--version").out)
    assert 'Did you mean "scan"' in cli("scna", status=2).err
