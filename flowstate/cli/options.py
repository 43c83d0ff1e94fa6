"""The arguments and options that commands share."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import click
from click.shell_completion import CompletionItem

from flowstate.allowances import ALLOWANCES
from flowstate.cli.arguments import Arguments
from flowstate.cli.help import Command

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

_NEGATIVE_NUMBER = re.compile(r"-(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|-inf")
# Hides a negative number from the option parser. Unicode keeps this code point for such use.
_MARK = "\ufdd0"


class _Command(Command):
    """A command that takes a negative number as an argument, with no `--` before it."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = [param for param in self.params if isinstance(param, click.Option) and not param.is_flag]
        taking_values = {name for option in options for name in option.opts}
        marked = [
            _MARK + argument
            if _NEGATIVE_NUMBER.fullmatch(argument) and before not in taking_values
            else argument
            for before, argument in zip(["", *args], args, strict=False)
        ]
        rest = super().parse_args(ctx, marked)
        ctx.params.update((name, _unmarked(value)) for name, value in list(ctx.params.items()))
        return rest


def _unmarked(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_unmarked, value))
    return value.removeprefix(_MARK) if isinstance(value, str) else value


def command(
    name: str, *decorators: Decorator, essentials: Sequence[str] = ()
) -> Callable[[Callable[..., int | None]], click.Command]:
    """Make a command of a function, which gets the shared options as Arguments, and its own by name.

    `essentials` names the few options that most uses need, which `-h` lists. The function's docstring is the
    help: what the command does, then any details, and last its examples.
    """

    def decorate(function: Callable[..., int | None]) -> click.Command:
        @functools.wraps(function)
        def callback(**options: Any) -> int | None:
            context = click.get_current_context()
            with Arguments.take(options, context.find_root().params, context) as given:
                return function(given, **options)

        made = click.command(name, cls=_Command)(_all(*decorators, _CONNECTION)(callback))
        made.essentials = essentials
        return made

    return decorate


def _all(*decorators: Decorator) -> Decorator:
    return lambda function: functools.reduce(
        lambda inner, outer: outer(inner), reversed(decorators), function
    )


def _complete_states(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[str]:
    from flowstate.cli.completion import complete_states

    return complete_states(ctx, param.name == "computation", incomplete)


def _complete_allowances(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[str]:
    return [name for name in ALLOWANCES if name.startswith(incomplete)]


def state_name(metavar: str) -> Decorator:
    return click.argument("state_name", metavar=metavar, shell_complete=_complete_states)


def run_argument(required: bool = True) -> Decorator:
    def complete(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        from flowstate.cli.completion import complete_runs

        return complete_runs(incomplete)

    return file_argument("run", required=required, shell_complete=complete)


def file_argument(name: str = "file", **settings: Any) -> Decorator:
    return click.argument(name, type=click.Path(readable=False), **settings)


def output_format(*extra: str) -> Decorator:
    *others, last = forms = ["text", "yson", "json", *extra]
    return click.option(
        "--format",
        "form",
        type=click.Choice(forms),
        metavar="FORMAT",
        help=f"Print {', '.join(others)} or {last}.",
    )


def single(*names: str, **settings: Any) -> Decorator:
    """Declare an option that may be given only once, since "the last one wins" could write what was not meant."""

    def only(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> str | None:
        if len(values) > 1:
            hint = {"--where": ' Join the conditions with "and".', "--key": " For several keys, use --keys."}
            raise click.BadOptionUsage(
                names[0], f"{names[0]} is given twice.{hint.get(names[0], '')}", context
            )
        return values[0] if values else None

    return click.option(*names, multiple=True, callback=only, **settings)


def flag(*names: str, help: str) -> Decorator:
    return click.option(*names, is_flag=True, help=help)


_CONNECTION = _all(
    click.option("--proxy", metavar="CLUSTER", help="The cluster of a //path, in place of YT_PROXY."),
    click.option("--config", type=click.Path(), metavar="FILE", help="Settings, in place of flowstate.toml."),
    flag("--read-only", help="Refuse every write, as FLOWSTATE_READ_ONLY=1 does."),
    flag("-v", "--verbose", help="Show each request on stderr."),
)
SPEC = single(
    "--spec",
    type=click.Path(readable=False),
    metavar="FILE",
    help="Read PIPELINE as if this were its spec. FILE is a pipeline.yson or a snapshot.",
)
PIPELINE = _all(file_argument("address", metavar="PIPELINE"), SPEC)
TO_SPEC = single("--to-spec", type=click.Path(readable=False), metavar="FILE", help="The spec to write into.")
RUNS_OF = single(
    "--pipeline",
    "runs_of",
    metavar="PIPELINE",
    help="Look among this pipeline's runs. A write then goes through this address.",
)
WAS = single("--was", metavar="SOURCE", help="The schema that the stored values were written in.")
FORMAT = output_format()
UNDECLARED = flag("--undeclared", help="Reach a state or computation that the spec does not declare.")
STATE_NAME = state_name("STATE")
ANY_STATE_NAME = click.argument("state_name", metavar="[STATE]", default="", shell_complete=_complete_states)
STATE = _all(
    PIPELINE,
    STATE_NAME,
    single("--partition", metavar="ID", help="STATE is this partition's state, and takes no key."),
)
STATES = click.argument("state_names", metavar="[STATE]...", nargs=-1, shell_complete=_complete_states)
COMPUTATION = click.argument("computation", shell_complete=_complete_states)
ANY_COMPUTATION = click.argument("computation", required=False, shell_complete=_complete_states)
KEY = _all(
    click.argument("key_arguments", metavar="[KEY]...", nargs=-1),
    single("--key", "key_text", metavar="KEY", help="The key as a YSON or JSON list, or a map by column."),
)
CODEC = _all(
    click.option(
        "--as", "codec_name", type=click.Choice(["yson", "raw"]), help="Read values as YSON or as bytes."
    ),
    click.option(
        "--proto",
        metavar="SOURCE",
        help="Read values as this protobuf: file.proto:pkg.Message. A Python module:Class also works.",
    ),
    click.option(
        "-I",
        "--include",
        type=click.Path(),
        multiple=True,
        metavar="DIR",
        help="A folder with the imports of a .proto file.",
    ),
)
SELECTION = _all(
    flag("--all", "everything", help="Every key."),
    single(
        "--keys",
        "key_file",
        type=click.Path(readable=False),
        metavar="FILE",
        help="The keys in a file, a static //table, or - (stdin). Its header may name only some columns.",
    ),
    click.option(
        "--match",
        metavar="COLUMN=V",
        multiple=True,
        help="Keys with V in this column. For reading, a bare V matches any column. Repeat it for alternatives.",
    ),
    click.option(
        "--prefix",
        metavar="V",
        multiple=True,
        help="Keys whose first column is V. Repeat it for the next columns.",
    ),
    single(
        "--where",
        metavar="EXPR",
        help="Keys for which this Python expression is true. It sees value, key, its columns, size and written_at.",
    ),
    single("--sample", metavar="N%", help="This share of the keys: the same ones each time."),
    single("--shard", metavar="I/N", help="The I-th of N key ranges, from 0."),
)
AGE = _all(
    single("--older-than", metavar="T", help="Keys last written before T, such as 30d or 2030-01-31."),
    single(
        "--newer-than",
        metavar="T",
        help="Keys last written since T. flowstate's own writes and undos count; reading does not.",
    ),
)
WITH_TIMERS = flag("--with-timers", help="Include the selected keys' timers.")
TIMER_SELECTION = _all(
    single("--stream", metavar="NAME", help="Timers of this stream."),
    single("--id", "message_id", metavar="ID", help="Timers with this message id."),
    single("--due-before", metavar="T", help="Timers that fire before T: now, -1h or 2030-01-31."),
    single("--due-after", metavar="T", help="Timers that fire at T or later."),
    flag("--orphans", help="Timers whose key holds no state."),
)
DEFAULT = click.option(
    "--default", metavar="V", help="What to use if the key has no value. By itself it is never written."
)
INPUT_FORMAT = click.option(
    "--input-format",
    type=click.Choice(["yson", "json", "raw", "hex"]),
    help="How the value is written. By default: JSON if it is valid, else the codec's text.",
)
COMMIT = flag("--commit", "--yes", "-y", "commit", help="Write without asking.")
CONFIRMATION = _all(COMMIT, flag("--dry-run", help="Show what would change, and write nothing."))
ALLOW = click.option(
    "--allow",
    shell_complete=_complete_allowances,
    metavar="NAME",
    multiple=True,
    help="Go ahead despite one refusal, whose message gives the NAME.",
)
GATE = _all(flag("--force", help="Write to a paused pipeline."), ALLOW)
WINDOW = _all(
    flag("--restart", help="Stop the pipeline for this, then start it again."),
    flag("--stop", help="Stop the pipeline for this, and leave it stopped."),
    single(
        "--stop-timeout",
        metavar="T",
        help="How long to wait for the pipeline to stop, and to catch up with it. By default 10m.",
    ),
)
_WRITING = _all(
    WINDOW,
    click.option(
        "--plan",
        "plan_file",
        type=click.Path(),
        metavar="FILE",
        help="Save the changes for flowstate apply, and write nothing.",
    ),
    click.option(
        "--max-changes", type=click.IntRange(0), metavar="N", help="Refuse a run with more changes."
    ),
    click.option("-m", "--message", metavar="TEXT", help="Why: history lists it with the run."),
    flag("--skip-conflicts", help="Write all but the keys that have changed meanwhile."),
    GATE,
)
WRITE = _all(CONFIRMATION, _WRITING)
AGAIN = flag("--again", help="Run a migration that has run before.")
OPERATION_OPTIONS = _all(
    click.option("--pool", metavar="NAME", help="The operation's pool."),
    click.option("--image", metavar="IMAGE", help="Its jobs' Docker image, which needs only Python."),
    click.option("--job-proxy", metavar="CLUSTER", help="The cluster's address as its jobs see it."),
    click.option(
        "--job-python",
        metavar="3.N",
        help="The jobs' Python version, if this machine is not Linux with the same one.",
    ),
    single("--operation-spec", metavar="YSON", help="Anything else for the operation's spec."),
    click.option(
        "--ship",
        type=click.Path(),
        multiple=True,
        metavar="PATH",
        help="A file or folder that the script needs.",
    ),
)
JOBS = _all(
    click.option(
        "-j",
        "--jobs",
        type=int,
        metavar="N",
        help="Work in N processes, each on a part of the keys. For a run that has parts: how many at once.",
    ),
    flag(
        "--operation",
        help="Run the parts as jobs on the cluster, by default 32. The pipeline must be shared.",
    ),
    OPERATION_OPTIONS,
)
MIGRATION = _all(SELECTION, AGE, AGAIN, CODEC, WRITE, JOBS, FORMAT, UNDECLARED)
