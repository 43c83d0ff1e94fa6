"""The script that a job on the cluster starts with: it unpacks flowstate and the user's files, and runs the worker.

It imports nothing of flowstate, since the job's Python may not be the one that the code was packed for.
"""

import os
import platform
import sys
import tarfile
from pathlib import Path

# The start of a job's error when its Python does not fit the bundle. The launcher looks for it in stderr.
WRONG_PYTHON = "flowstate was bundled for another Python than this job's:"
# The archives that a job unpacks, into folders of the same names: flowstate with its dependencies, and the user's
# files, each under the absolute path that it has on the launcher's machine.
PACKAGES, SHIPPED = "packages", "shipped"
CA_BUNDLE_VARIABLE = "REQUESTS_CA_BUNDLE"


def this_python() -> str:
    return f"{sys.version_info[0]}.{sys.version_info[1]} {sys.platform} {platform.machine()}"


def main() -> None:
    """Start a job on the cluster: check its Python, unpack its code, and replace this process with the worker.

    The one argument is the Python that the code was packed for, as `this_python` spells it.
    """
    if sys.argv[1] != this_python():
        sys.exit(f"{WRONG_PYTHON} {this_python()}")
    for name in (PACKAGES, SHIPPED):
        with tarfile.open(f"{name}.tar.gz") as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(name)
    os.environ["PYTHONPATH"] = str(Path(PACKAGES).absolute())
    if bundle := os.environ.get(CA_BUNDLE_VARIABLE):  # The worker will change its working folder.
        os.environ[CA_BUNDLE_VARIABLE] = str(Path(bundle).absolute())
    if "YT_SECURE_VAULT_YT_TOKEN" in os.environ:
        os.environ["YT_TOKEN"] = os.environ["YT_SECURE_VAULT_YT_TOKEN"]
    os.dup2(2, 1)  # The scheduler keeps stderr, so what a script prints can be found.
    os.execv(sys.executable, [sys.executable, "-m", "flowstate.workers.worker"])


if __name__ == "__main__":
    main()
