"""`--job-python`: the real pip gets the jobs' packages, from a folder of small wheels and with no network."""

import importlib.metadata
import os
import sys
import sysconfig
import zipfile

import pytest
from packaging.requirements import Requirement

from flowstate.workers import bundle
from tests.harness import WORDS, P, word

LINUX = "manylinux2014_x86_64"
THIS, OTHER = "{}.{}".format(*sys.version_info), "3.12" if sys.version_info[:2] == (3, 10) else "3.10"
OPERATION = ("--operation", "--jobs", "1", "--commit", "--job-python")
REQUIRED = [Requirement(text) for text in importlib.metadata.requires("flowstate") if "extra ==" not in text]


@pytest.fixture
def index(tmp_path, monkeypatch):
    """The only place where pip looks."""
    (folder := tmp_path / "wheels").mkdir()
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(folder))
    return folder


def add_wheels(index, python, platform=LINUX):
    """For each dependency, a wheel of its lowest version, whose module `wheel_of_NAME` says what it was built for."""
    tag = "cp{0}-cp{0}-{1}".format(python.replace(".", ""), platform)
    for needed in REQUIRED:
        name = needed.name.replace("-", "_")
        (version,) = (bound.version for bound in needed.specifier if bound.operator == ">=")
        about = f"{name}-{version}.dist-info"
        with zipfile.ZipFile(index / f"{name}-{version}-{tag}.whl", "w") as wheel:
            wheel.writestr(f"wheel_of_{name}.py", f"BUILT_FOR = '{python} {platform}'")
            wheel.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
            wheel.writestr(f"{about}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n")
            wheel.writestr(f"{about}/RECORD", "")
            if (
                name == "ytsaurus_client"
            ):  # The wheels hold no real code, so a job borrows what is installed here.
                wheel.writestr(
                    "sitecustomize.py", f"import sys; sys.path += [{sysconfig.get_path('platlib')!r}]"
                )


@pytest.mark.parametrize(("python", "with_compiler"), [("3.10", False), ("3.13", True)])
def test_a_bundle_has_the_linux_wheels_for_that_python_and_no_more(index, tmp_path, python, with_compiler):
    for version in ("3.10", THIS, "3.13"):
        add_wheels(index, version)
        add_wheels(index, version, "macosx_11_0_arm64")
    members = {name: path for path, name in bundle.packages(python, with_compiler, tmp_path)}
    wheels = {name[9:-3]: path.read_text() for name, path in members.items() if name.startswith("wheel_of_")}
    assert set(wheels.values()) == {f"BUILT_FOR = '{python} {LINUX}'"}
    assert wheels.keys() >= {"ytsaurus_client", "ytsaurus_yson", "protobuf"}
    assert not wheels.keys() & {"click", "rich", "textual"}
    assert ("grpcio_tools" in wheels, "tomli" in wheels) == (with_compiler, python == "3.10")
    assert "flowstate/workers/worker.py" in members and "yt/__init__.py" not in members


def test_jobs_run_with_what_pip_got(shared, shop, index):
    script = """
        def migrate(ctx, key):
            ctx.state("word-state", key).set(__import__("wheel_of_orjson").BUILT_FOR)
    """
    add_wheels(index, THIS)
    shared("migrate", P, WORDS, shared.write("m.py", script), *OPERATION, THIS)
    assert word(shop, "hello") == f"{THIS} {LINUX}"


def test_a_version_that_the_jobs_do_not_have_is_answered_with_theirs(shared, shop, index):
    add_wheels(index, OTHER)
    assert f"--job-python {THIS}," in shared("clear", P, WORDS, "--all", *OPERATION, OTHER, status=2).err
    assert shop.cluster.rows_written == 0


def test_a_missing_wheel_is_named_and_no_operation_starts(shared, shop, index):
    add_wheels(index, OTHER)
    next(index.glob("orjson-*")).unlink()
    before = set(shop.cluster.master.nodes)
    err = shared("clear", P, WORDS, "--all", *OPERATION, OTHER, status=6).err
    assert f"pip could not get the Linux wheels for Python {OTHER}" in err and "orjson" in err
    assert (shop.cluster.scheduler.operations, set(shop.cluster.master.nodes)) == ({}, before)


@pytest.mark.parametrize("version", ["3.9", "3", "3.12.1", "2.7"])
def test_a_version_is_two_numbers_from_3_10_up(shared, version):
    assert 'from "3.10" up' in shared("clear", P, WORDS, "--all", *OPERATION, version, status=2).err
