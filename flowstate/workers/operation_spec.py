"""Building a YTsaurus operation's spec: flowstate's defaults, then the user's spec, then the fixed settings."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce

from yt.common import update

from flowstate.errors import UsageError
from flowstate.flow import yson
from flowstate.flow.spec import dig
from flowstate.flow.yson import Value
from flowstate.limits import MIB
from flowstate.reporting import spelled
from flowstate.workers.options import Operation

START = "start_job.py"

_TASK = "parts"
# A job's memory: enough for a page of the largest values, with its changes.
_MEMORY_BYTES = 2048 * MIB
_FAILED_JOBS = 10
_PASSED_ON = ("FLOWSTATE_RETRY_SECONDS",)
_OURS = (("alias",), ("tasks", _TASK, "command"), ("tasks", _TASK, "job_count"))


def users_spec(operation: Operation) -> dict[str, Value]:
    """Parse the operation spec that the user gave. Raises UsageError if it is malformed or sets a reserved field."""
    option = spelled("Operation(spec=…)", "--operation-spec")
    try:
        given = operation.spec or {}
        spec = yson.loads(given.encode() if isinstance(given, str) else yson.dumps(dict(given)))
    except (yson.YsonError, TypeError, ValueError) as error:
        raise UsageError(f"{option} is not YSON: {error}.") from None
    tasks = spec.get("tasks", {}) if isinstance(spec, Mapping) else None
    if not isinstance(tasks, Mapping) or any(
        name != _TASK or not isinstance(tasks[name], Mapping) for name in tasks
    ):
        raise UsageError(
            f"{option} is a map, whose one task is {_TASK}: {{tasks={{{_TASK}={{cpu_limit=2}}}}}}."
        )
    for path in _OURS:
        if dig(spec, *path) is not None:
            raise UsageError(f"{option} cannot set {'/'.join(path)}, which flowstate needs for itself.")
    return dict(spec)


def with_defaults(given: Operation, defaults: Operation) -> Operation:
    """Fill in the operation options that the user left out from `defaults`, and merge the two specs.

    A pool or an image in the given spec counts as given.
    """
    spec = users_spec(given)
    has_pool, has_image = "pool" in spec, dig(spec, "tasks", _TASK, "docker_image") is not None
    return replace(
        given,
        pool=given.pool or (None if has_pool else defaults.pool),
        image=given.image or (None if has_image else defaults.image),
        job_python=given.job_python or defaults.job_python,
        spec=update(users_spec(defaults), spec),
    )


def operation_spec(
    operation: Operation,
    title: str,
    alias: str,
    count: int,
    at_once: int,
    python: str,
    files: Sequence[str],
    token: str | None,
    client_settings: Mapping[str, str],
) -> dict[str, Value]:
    environment = {**client_settings, **{name: os.environ[name] for name in _PASSED_ON if name in os.environ}}
    defaults = {
        "title": title,
        "max_failed_job_count": max(_FAILED_JOBS, count),
        # A second job of a part would only wait for the first one's lease.
        "max_speculative_job_count_per_task": 0,
        "tasks": {_TASK: {"memory_limit": _MEMORY_BYTES, "environment": environment}},
    }
    users = users_spec(operation)
    task = {
        # Without an image only the shell has a PATH, and Python needs it to find its own executable.
        "command": f"export PATH; {shlex.join(['python3', START, python])}",
        "job_count": count,
        "file_paths": [*(dig(users, "tasks", _TASK, "file_paths") or ()), *files],
        "environment": {"YT_ALLOW_HTTP_REQUESTS_TO_YT_FROM_JOB": "1"},
        "docker_image": operation.image,
    }
    ours = {
        "alias": alias,
        "pool": operation.pool,
        "resource_limits": {"user_slots": at_once} if at_once < count else None,
        "secure_vault": {"YT_TOKEN": token} if token else None,
        "tasks": {_TASK: _without_nulls(task)},
    }
    return dict(reduce(update, [defaults, users, _without_nulls(ours)]))


def _without_nulls(options: dict[str, Value]) -> dict[str, Value]:
    return {name: value for name, value in options.items() if value is not None}
