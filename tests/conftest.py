"""Sets up the tests' processes. The shared fixtures are in tests/fixtures, by subject."""

# The harness sets the libraries' threads, so it comes before any of them.
from tests import harness

# isort: split
import contextlib
import gc

import pytest
import tensorflow as tf
from hypothesis import settings
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context

from tffair import console

pytest_plugins = [f"tests.fixtures.{name}" for name in ("data", "hub", "plugins", "speed", "runs")]

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure():
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 3)
    # TensorFlow would wrap each eager op, at each new shape, in a graph of its own.
    context.ensure_initialized()
    pywrap_tfe.TFE_ContextSetRunEagerOpAsFunction(context.context()._handle, False)
    tf.random.set_seed(0)  # Once a test has made ops deterministic, random ones need a seed.


def pytest_collection_finish():
    gc.freeze()


def pytest_sessionfinish():
    gc.freeze()  # Or pytest would spend ten seconds on collecting the dead graphs.


def pytest_collection_modifyitems(items):
    for item in items:
        if {"shared_run", "prepared", "train_weights", "released"} & set(item.fixturenames):
            item.add_marker("slow")
    # The longest must not be left to the end.
    items.sort(key=lambda item: "two_workers" not in item.name and "a_guide_runs" not in item.name)


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory, worker_id):
    """One for all the test processes."""
    return tmp_path_factory.getbasetemp() if worker_id == "master" else tmp_path_factory.getbasetemp().parent


@pytest.fixture(scope="session", autouse=True)
def _isolated(shared_folder):
    with pytest.MonkeyPatch.context() as patch:
        (shared_folder / "cache").mkdir(exist_ok=True)
        patch.setenv("XDG_CACHE_HOME", str(shared_folder / "cache"))
        patch.setenv("PYTHONPATH", str(harness.ROOT))
        yield


@pytest.fixture(autouse=True)
def _as_on_the_command_line(request):
    """The tests call a command's function in the place of the command, so it prints and names flags."""
    is_library = request.node.get_closest_marker("library") is not None
    with contextlib.nullcontext() if is_library else console.printing(as_command=True):
        yield
