"""These tests need no TensorFlow. `.ci/check-server` runs them without it, and without our conftest.py."""

import os
import re
import shutil

import pytest
from hypothesis import settings

import tffair  # It turns off the libraries' telemetry before any test imports them.
from benchmarks.deploy.server_client import started
from tests.manual import transcripts

_OF_GRPC_ITSELF = re.compile("InitializeLog|Compression algorithm")

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    for item in items:
        if "trial" in item.fixturenames:
            item.add_marker("slow")


@pytest.fixture(scope="session")
def trial(tmp_path_factory):
    """A copy of the folder that the README leaves."""
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    return shutil.copytree(transcripts.left_by_the_readme(shared), own / "servers-trial")


@pytest.fixture(scope="session")
def served(trial):
    return tffair.export(run=trial / "runs/fair", out=trial / "served", format="server", aligned=True)


@pytest.fixture(scope="session")
def model(served):
    return tffair.load(served)


@pytest.fixture(scope="session")
def faces(trial):
    """Five each of ten people."""
    return [file.read_bytes() for file in sorted(trial.glob("faces/images/person1?/*.jpg"))]


@pytest.fixture(scope="module")
def server(served, tmp_path_factory):
    """Whatever a module's tests send it, it must log nothing, and end well."""
    log = tmp_path_factory.mktemp("server") / "log"
    with started([f"--model={served}"], log) as running:
        yield running
    assert running.process.returncode == 0
    _, _, logged = log.read_text().partition("Stop it with Ctrl-C.\n")
    assert [line for line in logged.splitlines() if not _OF_GRPC_ITSELF.search(line)] == []
