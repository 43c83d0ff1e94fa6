"""Shell completion of run ids, and of the names in the pipeline that is already typed."""

from __future__ import annotations

import click
from click.shell_completion import CompletionItem

import flowstate


def complete_states(context: click.Context, computations: bool, incomplete: str) -> list[str]:
    try:
        with flowstate.open(
            context.params.get("address") or "",
            proxy=context.params.get("proxy"),
            spec=context.params.get("spec"),
        ) as pipeline:
            parts = [found.state.partition("/") for found in pipeline.states()]
    except flowstate.FlowStateError:
        return []
    if computations:
        names = list(dict.fromkeys(computation for computation, _, _ in parts))
    else:
        bare = [name for _, _, name in parts if name != "*"]
        names = ["".join(label) for label in parts if label[2] in bare]
        names += [name for name in bare if incomplete and bare.count(name) == 1]
    return [name for name in names if name.startswith(incomplete) and name.isprintable()]


def complete_runs(incomplete: str) -> list[CompletionItem]:
    """The shell's completions for a RUN argument: run ids if it starts with a digit, as ids do, and else files."""
    if incomplete and not incomplete[0].isdigit():
        return [CompletionItem(incomplete, "file")]
    return [
        CompletionItem(run.id)
        for run in flowstate.runs(shared=False)
        if run.id and run.id.startswith(incomplete)
    ]
