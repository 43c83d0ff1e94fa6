"""The command `doctor`, which checks a pipeline and its cluster before flowstate is relied on there."""

from __future__ import annotations

from flowstate.cli import options
from flowstate.cli.arguments import Arguments
from flowstate.cli.options import command


@command(
    "doctor",
    options.file_argument("address", metavar="PIPELINE"),
    options.single("--scratch", metavar="//DIR", help="Try writing too, in a new folder there."),
    options.flag("--operation", help="With --scratch: try writing from a job too."),
    options.OPERATION_OPTIONS,
    options.FORMAT,
    essentials=["--scratch", "--operation", "--pool", "--format"],
)
def doctor_command(given: Arguments, scratch: str | None) -> int:
    """Try what flowstate assumes of a pipeline and its cluster. Run it first on any cluster.

    It never writes to PIPELINE. Each check prints a line: ok, warning, failed or skipped. Exits 1 if any
    failed. The report holds no key, value or token, so it can be pasted into a bug report.

    \b
    Examples:
      flowstate doctor //home/shop/pipeline
      flowstate doctor //home/shop/pipeline --scratch //tmp
    """
    from flowstate.cli.views.diagnoses import show_diagnoses

    report = given.doctor(scratch)
    show_diagnoses(given.terminal, report)
    return int(any(line.status == "failed" for line in report))
