"""Runs the examples in the docs. `python -m tests.manual` rewrites their output and the two references."""

import os
import re
import subprocess
import sys
import tempfile
from datetime import datetime, timedelta, timezone
from pathlib import Path

import click
import pexpect

from flowstate.cli.help import GROUPS, OWN_OPTIONS, grouped
from flowstate.cli.main import flowstate
from tests.reference import PAGE, Reference

ROOT = Path(__file__).parent.parent
REFERENCE = ROOT / "docs/commands.md"
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```console" in page.read_text()
]
BLOCK = re.compile(r"(?:In `([\w./-]+)`:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)
NAMED_FILE = re.compile(r"^(?:#|//) (\S+\.\w+)\n")


def reference():
    """Each command with its own options, and then each shared group of options once."""
    root = click.Context(
        flowstate,
        info_name="flowstate",
        terminal_width=100,
        max_content_width=100,
        **flowstate.context_settings,
    )
    parts = ["# Commands\n\nGenerated from `--help` by `python -m tests.manual`.\n"]
    shared = {
        title: max((grouped(context).get(title, []) for context in commands(root)), key=len)
        for title in GROUPS
    }
    for context in commands(root):
        formatter, sections = context.make_formatter(), grouped(context)
        context.command.format_usage(context, formatter)
        context.command.format_help_text(context, formatter)
        if own := sections.pop(OWN_OPTIONS, None):
            with formatter.section(OWN_OPTIONS):
                formatter.write_dl(own, col_max=24)
        for title, records in sections.items():
            assert set(records) <= set(shared[title]), f"{title} differs in {context.command_path}"
        links = ", ".join(link(title, records, shared[title]) for title, records in sections.items())
        name = context.command_path.removeprefix("flowstate ")
        parts.append(f"## {name}\n\n```text\n{formatter.getvalue()}```\n\nIt also takes: {links}.\n")
    parts.append("## Shared options\n")
    for title, records in shared.items():
        rows = "".join(
            "| `{}` | {} |\n".format(name.replace("|", "\\|"), meaning) for name, meaning in records
        )
        parts.append(f"### {title}\n\n| Option | Does |\n|---|---|\n{rows}")
    return "\n".join(parts)


def link(title, records, whole_group):
    """A link to a group of options, which names those of them that a command lacks, or the few that it has."""
    has, lacks = (
        [f"`{re.search(r'--[a-z-]+', name)[0]}`" for name, _ in part]
        for part in (records, [record for record in whole_group if record not in records])
    )
    detail = f" (only {', '.join(has)})" if len(has) <= len(lacks) else f" (but not {', '.join(lacks)})"
    return f"[{title.lower()}](#{title.lower().replace(' ', '-')}){detail if lacks else ''}"


def commands(parent):
    """The context of each command that can be run, in the order of `--help`."""
    for name in parent.command.list_commands(parent):
        context = click.Context(parent.command.get_command(parent, name), parent, name)
        yield from commands(context) if isinstance(context.command, click.Group) else [context]


def as_on_a_fixed_day(found):
    """A time that is counted from now, moved to the day of the examples."""
    days = round((datetime.fromisoformat(found[0]) - datetime.now(timezone.utc)) / timedelta(days=1))
    return (
        (datetime(2026, 2, 3, 2, 41, 7, tzinfo=timezone.utc) + timedelta(days)).isoformat()
        if abs(days) < 60
        else found[0]
    )


def with_real_output(page, folder):
    """The page, with what each `$` line prints on a terminal, in a folder where the demo has run."""
    environment = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}",
        "HOME": str(folder),
        "FLOWSTATE_HOME": str(folder / "home"),
        "LANG": "C.UTF-8",
        "TERM": "dumb",
    }
    build = "import flowstate.testing; flowstate.testing.make_demo('demo.flowstate')"
    subprocess.run([sys.executable, "-c", build], cwd=folder, env=environment, check=True)
    runs = {}

    def run(command):
        with pexpect.spawn(
            "bash", ["-c", command], cwd=folder, env=environment, dimensions=(50, 100), timeout=120
        ) as shell:
            output = shell.read().decode().replace("\r\n", "\n").replace(str(folder.resolve()), "~/work")
        assert "This is a bug" not in output and "Traceback" not in output, output
        output = re.sub(
            r"\d{8}-\d{6}-\w{6}",
            lambda run: runs.setdefault(run[0], f"20260203-03{len(runs) + 10}00-4be1a7"),
            output,
        )
        return f"$ {command}\n" + re.sub(r"\d{4}-\d\d-\d\dT[\d:]+\+00:00", as_on_a_fixed_day, output)

    def block(match):
        introduced, language, body = match.groups()
        if name := introduced or next(iter(NAMED_FILE.findall(body.partition("\n")[0] + "\n")), None):
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(body)
        if language != "console":
            return match[0]
        return (
            f"```console\n{''.join(run(line[2:]) for line in body.splitlines() if line.startswith('$ '))}```"
        )

    return BLOCK.sub(block, page.read_text())


if __name__ == "__main__":
    REFERENCE.write_text(reference())
    PAGE.write_text(Reference().text())
    for path in PAGES:
        with tempfile.TemporaryDirectory() as scratch:
            path.write_text(with_real_output(path, Path(scratch)))
