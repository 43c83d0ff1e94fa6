import os
import shutil
import sys

import pytest
from hypothesis import settings
from yt.wrapper.config_remote_patch import RemotePatchableValueBase

import flowstate
from flowstate.applying import comparison
from flowstate.storage import paging, retry
from tests import shop as sample
from tests.harness import Cli
from tests.standin import Cluster, serve
from tests.standin.clock import Clock

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test sees the user's cluster, token or runs."""
    for name in [name for name in os.environ if name.startswith(("YT_", "FLOWSTATE_"))]:
        monkeypatch.delenv(name)
    for name in ("NO_COLOR", "VISUAL", "CI", "PYTHONDONTWRITEBYTECODE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("FLOWSTATE_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("FLOWSTATE_TRACEBACK", "1")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("FLOWSTATE_RETRY_SECONDS", "10")
    # The client remembers //sys/client_config by address, and a stand-in may get the port of an earlier one.
    RemotePatchableValueBase._REMOTE_CACHE.clear()


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """The time that retries go by. No test waits for one."""
    clock = Clock()
    monkeypatch.setattr(retry, "clock", clock)
    monkeypatch.setattr(retry, "_quiet_until", 0.0)
    return clock


@pytest.fixture
def shop(monkeypatch):
    pipeline = sample.build(Cluster())
    with serve(pipeline.cluster) as address:
        monkeypatch.setenv("YT_PROXY", address)
        yield pipeline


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
