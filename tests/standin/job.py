"""One job: a real process in a fresh sandbox, and the things that happen to jobs on a cluster."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

from yt import yson

from .values import as_bytes, is_string

DEFAULT_MEMORY_LIMIT = 512 * 2**20


class Job:
    """`state` is what the scheduler believes. The process of a lost job outlives it."""

    def __init__(self, job_id, task, cookie, folder):
        self.id, self.task, self.cookie, self.folder = job_id, task, cookie, folder
        self.sandbox = folder / "sandbox"
        self.state, self.error, self.abort_reason = "running", None, None
        self.process = None

    def start(self, spec, files, python, environment):
        """`python` is all that the job's image adds to the system's tools: no packages come with it."""
        self.memory_limit = spec.get("memory_limit", DEFAULT_MEMORY_LIMIT)
        image, artifacts = self.folder / "image", self.folder / "artifacts"
        for folder in (
            self.sandbox / "tmp",
            self.sandbox / spec.get("tmpfs_path", "."),
            image / "bin",
            artifacts,
        ):
            folder.mkdir(parents=True, exist_ok=True)
        (image / "bin/python3").symlink_to(python)
        (image / "pyvenv.cfg").write_text(
            f"home = {Path(python).parent}\ninclude-system-site-packages = false\n"
        )
        for number, (name, content, executable) in enumerate(files):
            artifact, link = artifacts / str(number), self.sandbox / name
            artifact.write_bytes(content)
            artifact.chmod(0o555 if executable else 0o444)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(artifact)
        basics = {"HOME": str(self.sandbox), "TMPDIR": str(self.sandbox / "tmp")}
        path, command = f"{image}/bin:/usr/bin:/bin", spec["command"]
        if "docker_image" in spec:
            basics["PATH"] = path
        else:  # The shell still finds programs, by a PATH of its own that it does not export.
            command = f"PATH={shlex.quote(path)}; {command}"
        with (self.folder / "stdout").open("wb") as stdout, (self.folder / "stderr").open("wb") as stderr:
            self.process = subprocess.Popen(
                ["/bin/bash", "-c", command],
                cwd=self.sandbox,
                env=basics | spec.get("environment", {}) | environment,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )

    def kill(self):
        """The process crashes, so the job counts as failed."""
        self._signal(signal.SIGKILL)

    def preempt(self, reason="preemption"):
        """The job is aborted and runs again. That is not a failure."""
        self.lose(reason)
        self.kill()

    def lose(self, reason="node_offline"):
        """Its node drops out: a second job with the same cookie starts while this process goes on."""
        if self.state == "running":
            self.state, self.abort_reason = "aborted", reason

    def freeze(self):
        self._signal(signal.SIGSTOP)

    def thaw(self):
        self._signal(signal.SIGCONT)

    def output(self, name):
        path = self.folder / name
        return path.read_bytes() if path.exists() else b""

    def poll(self):
        if self.state == "running" and self._memory() > self.memory_limit:
            self.fail("Memory limit exceeded", 1200)
        if self.process and self.process.returncode is None and (code := self.process.poll()) is not None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)  # Nothing that a job started outlives it.
            if code:
                self.fail(f"User job failed: process exited with code {code}", 1205)
            elif self.state == "running":
                self.state = "completed"

    def fail(self, message, code=1):
        if self.state == "running":
            self.state, self.error = "failed", {"code": code, "message": message, "attributes": {}}
            self.kill()

    def _signal(self, number):
        if self.process and self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, number)

    def _memory(self):
        """Resident bytes of the job's session, or 0 on a system with no /proc."""
        pages = 0
        for name in os.listdir("/proc") if sys.platform == "linux" else ():  # noqa: PTH208 - a Path for each is slow.
            with contextlib.suppress(OSError):
                if name.isdigit() and os.getsid(int(name)) == self.process.pid:
                    pages += int(Path("/proc", name, "statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE")


def vault_variables(vault):
    """The whole vault as YSON, and a variable for each scalar in it."""
    variables = {"YT_SECURE_VAULT": yson.dumps(vault, yson_format="text")} if vault else {}
    for name, value in vault.items():
        if is_string(value):
            variables[f"YT_SECURE_VAULT_{name}"] = as_bytes(value)
        elif isinstance(value, (int, float)):
            variables[f"YT_SECURE_VAULT_{name}"] = str(
                int(value) if isinstance(value, yson.YsonUint64) else value
            ).lower()
    return variables
