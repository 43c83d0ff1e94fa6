"""What keeps each test apart from the machine and from the other tests, and the fixtures that most of them use."""

import compileall
import gc
import importlib
import logging
import os
import pkgutil
import resource
import shutil
import signal
import sys
import tempfile

import pytest
from hypothesis import HealthCheck, settings
from yt.wrapper.config_remote_patch import RemotePatchableValueBase

import flowstate
from flowstate.applying import comparison
from flowstate.storage import paging, retry
from tests import shop as sample
from tests.harness import Cli
from tests.shortcuts import Shortcuts
from tests.standin import Cluster, serve
from tests.standin.clock import Clock

_MEMORY, _ROOM_BYTES = "/dev/shm", 4 * 2**30
_USERS_PREFIXES = ("YT_", "FLOWSTATE_", "XDG_", "TEXTUAL", "TTY_")
_USERS_VARIABLES = {
    *("CI", "COLORTERM", "COLUMNS", "EDITOR", "FORCE_COLOR", "LINES", "NO_COLOR", "VISUAL"),
    *("PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED", "PYTHONWARNINGS"),
}

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    max_examples=150,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Two more than there are cores, since many tests wait: for a poll, a terminal or the disk."""
    if "PYTEST_XDIST_AUTO_NUM_WORKERS" in os.environ:
        return None
    return 2 + (len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count())


def pytest_configure(config):
    _keep_files_in_memory(config)
    # Now, so that no process is writing a compiled file while an operation's bundle is being packed.
    compileall.compile_dir(flowstate.__path__[0], quiet=2)
    # A test's sockets may stay open until it ends, and macOS allows 256.
    files, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(files, min(most, 8192)), most))
    # `nohup` and `&` have us ignore these. A child would inherit that, but it does not inherit a handler.
    for stop in (signal.SIGHUP, signal.SIGINT):
        if signal.getsignal(stop) is signal.SIG_IGN:
            signal.signal(stop, lambda *_: None)


def _keep_files_in_memory(config):
    """A run is synced to disk at every step. With TMPDIR set, the tests' files go there, and are kept."""
    if "TMPDIR" in os.environ or not os.access(_MEMORY, os.W_OK):
        return
    if shutil.disk_usage(_MEMORY).free > _ROOM_BYTES and not os.statvfs(_MEMORY).f_flag & os.ST_NOEXEC:
        os.environ["TMPDIR"] = tempfile.tempdir = folder = tempfile.mkdtemp(dir=_MEMORY)
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


def pytest_collection_finish(session):
    """Hypothesis draws on the constants of the modules that are imported, which must not depend on earlier tests."""
    if any(item.get_closest_marker("hypothesis") for item in session.items):
        for module in pkgutil.walk_packages(flowstate.__path__, "flowstate."):
            if module.name != "flowstate.__main__":
                importlib.import_module(module.name)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol():
    """Collect cycles only between tests, and as the `shop` closes.

    A dropped plan removes its files from the cluster. In a thread of the stand-in, that would wait on itself, and
    in a later test it would move that test's clock and print in its output.
    """
    gc.collect()
    gc.freeze()  # So that the next collection looks only at what one test has made.
    gc.disable()
    return (yield)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test sees the user's cluster, token, runs or terminal, nor what another test has left in this process."""
    for name in list(os.environ):
        if name.startswith(_USERS_PREFIXES) or name in _USERS_VARIABLES:
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", f"127.0.0.1,{os.environ.get('no_proxy', '')}")
    monkeypatch.setenv("FLOWSTATE_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("FLOWSTATE_TRACEBACK", "1")
    monkeypatch.setenv("FLOWSTATE_RETRY_SECONDS", "10")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    # The client remembers //sys/client_config by address, and a stand-in may get the port of an earlier one.
    RemotePatchableValueBase._REMOTE_CACHE.clear()
    # A command sets these for the rest of its process.
    logging.getLogger("flowstate.requests").setLevel(logging.NOTSET)
    logging.getLogger("Yt").disabled = False
    imported = set(sys.modules)
    yield
    for name in sys.modules.keys() - imported:
        if str(getattr(sys.modules[name], "__file__", "")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture(scope="session")
def kept_shortcuts():
    with Shortcuts() as kept:
        yield kept


@pytest.fixture(autouse=True)
def shortcuts(request, kept_shortcuts, monkeypatch):
    if not request.node.get_closest_marker("from_scratch"):
        kept_shortcuts.take(monkeypatch)


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """The time that retries go by. No test waits for one."""
    clock = Clock()
    monkeypatch.setattr(retry, "clock", clock)
    monkeypatch.setattr(retry, "_quiet_until", 0.0)
    return clock


@pytest.fixture
def shop(request, monkeypatch):
    pipeline = sample.build(Cluster())
    with serve(pipeline.cluster) as address:
        monkeypatch.setenv("YT_PROXY", address)
        yield pipeline
        request.node.funcargs.clear()  # What other fixtures gave must clear up while there is a cluster.
        gc.collect()


@pytest.fixture
def cli(shop, tmp_path):
    shutil.copy(sample.DATA / "profile.proto", tmp_path)
    return Cli(tmp_path)


@pytest.fixture
def small_pages(monkeypatch):
    """Twenty rows are a page, and ten a batch."""
    monkeypatch.setattr(paging, "PAGE_ROWS", 20)
    monkeypatch.setattr(comparison, "BATCH_ROWS", 10)


@pytest.fixture
def pipeline(shop):
    with flowstate.open(sample.PATH) as opened:
        yield opened


@pytest.fixture
def shared(cli):
    cli("share", sample.PATH, "--commit")
    return cli
