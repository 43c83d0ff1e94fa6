import re
import shlex

import click
import pytest

from flowstate.cli.help import GROUPS
from flowstate.cli.main import COMMANDS, flowstate
from tests import manual
from tests.harness import WORDS, P

NAMES = [name for section in COMMANDS.values() for name in section]
RUN_MAIN = "import flowstate.cli.main as m; m.main()"


def imported_by(cli, code, *arguments):
    script = f"import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr)); {code}"
    return set(cli.process(*arguments, python=("-c", script)).err.split())


def test_nothing_heavy_is_imported_before_it_is_needed(cli):
    assert not {"click", "yt", "typing"} & (imported_by(cli, "import flowstate") - imported_by(cli, "pass"))
    assert not {"yt", "rich", "sqlite3"} & imported_by(cli, RUN_MAIN, "--help")
    assert "yt.wrapper" not in imported_by(cli, RUN_MAIN, "demo")
    assert not {"rich", "sqlite3", "google.protobuf"} & imported_by(cli, RUN_MAIN, "get", P, WORDS, "hello")
    assert not {"pyarrow", "textual"} & imported_by(cli, RUN_MAIN, "export", P, WORDS, "words.csv")


def test_the_demo_runs_without_the_compiled_yson_parser(cli):
    shown = cli.process(
        "demo", python=("-c", f"import sys; sys.modules['yt_yson_bindings'] = None; {RUN_MAIN}")
    ).out
    assert "Applied: 1 deleted" in shown
    assert "Nothing to write: 1 unchanged" in shown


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


def test_what_each_command_needs_first_fits_one_screen():
    root = click.Context(flowstate, info_name="flowstate", terminal_width=78, **flowstate.context_settings)
    options = set()
    for context in manual.commands(root):
        first = re.split(rf"\n\n(?:{'|'.join(GROUPS)}):\n", context.get_help())[0]
        assert len(first.splitlines()) <= 24, first
        assert "Example" in first
        options.update(name for option in context.command.params for name in option.opts)
    assert {name for names in GROUPS.values() for name in names} <= options


def test_version_and_a_mistyped_command(cli):
    assert re.fullmatch(r"flowstate \d+\.\d+\.\d+\n", cli("--version").out)
    assert 'Did you mean "scan"' in cli("scna", status=2).err
