# The harness sets the libraries' threads, so it comes before any of them.
from tests import harness

# isort: split
import contextlib
import functools
import gc
import http.server
import os
import sys
import threading
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from filelock import FileLock
from hypothesis import settings
from PIL import Image
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context

import tffair
from tffair import console, discovery, formats, outputs, registry, storage
from tffair.audit.pages import figures, labels
from tffair.deploy.exporting.formats import PLUGIN_FORMATS
from tffair.matching.remedies.remedy import FITTED_PARTS
from tffair.models import backbones
from tffair.training import running
from tffair.training.devices import DeviceSettings, make_strategy
from tffair.training.job import prepare_job
from tffair.training.loop import batches_from, build_trainer
from tffair.training.recipe import Recipe
from tffair.training.request import TrainRequest
from tffair.training.sweeps import processes

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")

TINY = {
    "synthetic_people": 16,
    "synthetic_held_out": 3,
    "synthetic_images": 6,
    "synthetic_size": 24,
    "image_size": 20,
    "embedding_size": 16,
    "batch_size": 16,
    "epochs": 2,
    "steps_per_epoch": 3,
}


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


RENDER = figures.render
LOOKING_AT_CHARTS = {"audit", "sweeps", "launch"}


@pytest.fixture(autouse=True)
def _charts_built_but_not_rendered(request, monkeypatch):
    """Rendering takes a second for each report, and only a few folders' tests look at the result."""

    def build(drawing, kind="svg"):
        drawing(labels.short)
        return b"<svg/>"

    if request.path.parent.name not in LOOKING_AT_CHARTS:
        monkeypatch.setattr(figures, "render", build)


@pytest.fixture
def real_small():
    """Puts the real small backbone back."""
    with mock.patch.dict(backbones.BACKBONES, small=harness.SMALL):
        yield


@pytest.fixture
def optimised():
    """TensorFlow rewrites graphs, as it does for users."""
    harness.optimise_graphs(True)
    yield
    harness.optimise_graphs(False)


@pytest.fixture
def harnessed_workers(monkeypatch):
    program = (
        f"import tests.harness, runpy; runpy.run_module({processes.WORKER_MODULE!r}, run_name='__main__')"
    )
    monkeypatch.setattr(processes, "WORKER", [sys.executable, "-c", program])


@pytest.fixture
def no_plugins():
    """Undoes whatever the test registers or imports from a folder of its own."""
    path = list(sys.path)
    with (
        mock.patch.dict(registry.METHODS),
        mock.patch.dict(discovery.MODULES),
        mock.patch.object(discovery, "LOADED", set(discovery.LOADED)),
        mock.patch.dict(FITTED_PARTS),
        mock.patch.dict(PLUGIN_FORMATS),
        mock.patch.dict(backbones.BACKBONES),
    ):
        yield
    for name, module in list(sys.modules.items()):
        if str(Path(getattr(module, "__dict__", {}).get("__file__") or "").parent) in set(sys.path) - set(
            path
        ):
            del sys.modules[name]
    sys.path[:] = path
    discovery._load_installed.cache_clear()


@pytest.fixture
def examples(no_plugins):
    """The example plug-ins' files, loaded."""
    files = [str(file) for file in sorted(harness.ROOT.glob("examples/*.py"))]
    discovery.load_plugins(files)
    return files


@pytest.fixture(scope="session")
def tiny():
    """Flags for a run of a few seconds."""
    return TINY


@pytest.fixture(scope="session")
def shared_run(shared_folder):
    """Trains a run once for all the test processes. Copy it before changing it."""

    def train(name, **flags):
        with FileLock(shared_folder / f"{name}.lock"), mock.patch.object(figures, "render", RENDER):
            if not (shared_folder / name / "report.json").exists():
                tffair.train(out=shared_folder / name, **flags)
        return shared_folder / name

    return train


@pytest.fixture(scope="session")
def dal_run(shared_run):
    return shared_run("dal", **TINY, method="dal")


@pytest.fixture(scope="session")
def plain_run(shared_folder, train_weights):
    """It has checkpoints, but no export and no report."""
    with FileLock(shared_folder / "plain.lock"):
        return train_weights(shared_folder / "plain", **TINY)


@pytest.fixture(scope="session")
def all_methods():
    """Few and gentle steps do not amplify rounding, so other devices can be held to this run."""
    search = {"rlrbn_budget": 2, "rlrbn_probe_steps": 1, "rlrbn_dqn_steps": 100}
    return {
        **TINY,
        **search,
        "method": "gac,rlrbn,dal",
        "gac_classifier_length": 3,
        "gac_tau": -0.9,
        "learning_rate": 0.01,
        "batch_size": 14,
    }


@pytest.fixture(scope="session")
def all_methods_run(shared_run, all_methods):
    return shared_run("all-methods", **all_methods)


@pytest.fixture(scope="session")
def train_weights():
    """Trains as `train` does, and stops before the export and the audit."""

    class Trained(Exception):
        pass

    def stop(job, run):
        raise Trained

    def train(out, **flags):
        try:
            running.complete_run(TrainRequest.of(out, flags), stop)
        except Trained:
            return out

    return train


@pytest.fixture(scope="session")
def saved_state():
    """Reads every weight and optimiser slot of a run's newest checkpoint."""

    def read(run):
        reader = tf.train.load_checkpoint(str(max((run / "checkpoints").glob("epoch-*")) / "state"))
        return {key: reader.get_tensor(key) for key in reader.get_variable_to_shape_map() if "/" in key}

    return read


@pytest.fixture(scope="session")
def prepared():
    """Returns the job and the trainer of a tiny run, without a run folder."""

    def prepare(devices=1, xla=False, **flags):
        job = prepare_job(Recipe.from_flags({**TINY, **flags}))
        strategy = make_strategy(DeviceSettings(devices), job.recipe.sampler.batch_size)
        return job, build_trainer(job.recipe, job.methods, strategy, xla)

    return prepare


@pytest.fixture(scope="session")
def trained(prepared):
    """Takes some steps, and returns the weights before and after them, and the last step's logs."""

    @functools.cache
    def train(steps=3, **flags):
        job, trainer = prepared(**flags)
        if hasattr(trainer.optimizer, "loss_scale"):
            # From its high start, the scale would spend these few steps on halving.
            trainer.optimizer._loss_scale.current_loss_scale.assign(64)
        before = {name: weight.numpy() for name, weight in trainer.named_weights().items()}
        history = trainer.fit(batches_from(job, trainer), steps_per_epoch=steps, verbose=0).history
        after = {name: weight.numpy() for name, weight in trainer.named_weights().items()}
        return before, after, {name: values[-1] for name, values in history.items()}

    return train


@pytest.fixture(scope="session")
def real_data():
    if "TFFAIR_TEST_DATA" not in os.environ:
        pytest.skip("TFFAIR_TEST_DATA is unset")
    return Path(os.environ["TFFAIR_TEST_DATA"])


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A local stand-in for the model hub. It serves `content` at its `address`, and refuses all else."""

    class Hub(http.server.BaseHTTPRequestHandler):
        content = None
        address = None
        requests = []  # noqa: RUF012

        def do_HEAD(self):
            self.requests.append((self.path, self.headers))
            is_known = self.path == self.address
            self.send_response(200 if is_known and self.content else 403)
            for name, value in {
                "ETag": "e",
                "X-Repo-Commit": "0" * 40,
                "X-Xet-Hash": "e" * 64,
                "X-Xet-Refresh-Route": f"http://127.0.0.1:{self.server.server_port}/xet",
                "Content-Length": len(self.content or ""),
            }.items():
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(self.content or b"")

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for name in [name for name in sys.modules if name.startswith("huggingface_hub")]:
            monkeypatch.delitem(sys.modules, name)  # It reads its address when it is imported.
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        for name in ("HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_XET", "HF_HUB_OFFLINE", "HF_HOME"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HF_TOKEN", "hf_of_the_user")
        monkeypatch.setenv("HOME", str(tmp_path / "home"))
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setitem(sys.modules, "mtcnn", None)
        yield Hub
        server.shutdown()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def make_images(tmp_path, rng):
    """Writes images of noise under `tmp_path / "data"`, and returns that folder."""

    def make(paths, size=(24, 24)):
        for path in paths:
            file = tmp_path / "data" / path
            file.parent.mkdir(parents=True, exist_ok=True)
            # The guards take fine noise for a blank image, and coarse noise for a blurred one.
            cells = (24, 24) if size[0] > 32 else size
            noise = rng.integers(256, size=(*cells, 3), dtype=np.uint8)
            Image.fromarray(noise).resize(size[::-1], Image.Resampling.BILINEAR).save(file)
        return tmp_path / "data"

    return make


@pytest.fixture(scope="session")
def on_replicas():
    """Runs `function` on logical CPUs, cutting each array at `cuts`. Returns each replica's result."""

    def run(make_function, arrays, cuts):
        devices = [f"CPU:{n}" for n in range(len(cuts) + 1)]
        strategy = tf.distribute.MirroredStrategy(devices, tf.distribute.ReductionToOneDevice())
        with strategy.scope():
            function = make_function()
        shares = strategy.experimental_distribute_values_from_function(
            lambda context: [tf.constant(np.split(a, cuts)[context.replica_id_in_sync_group]) for a in arrays]
        )
        return strategy.experimental_local_results(strategy.run(function, args=shares))

    return run


@pytest.fixture(scope="session")
def planted():
    """Makes labels and embeddings. Group b's people look alike, and age moves every face along one axis."""

    def make(people=240, images=4, seed=0, alike=0.6, spread=1.0, width=24):
        rng, person = np.random.default_rng(seed), np.repeat(np.arange(people), images)
        centres = rng.normal(size=(people, width))
        centres[1::2] = spread * centres[1::2] + alike
        age = rng.integers(1, 80, len(person))
        vectors = centres[person] + 0.55 * rng.normal(size=(len(person), width))
        vectors[:, 0] += 2 * (np.log1p(age) - 3.4)
        table = pd.DataFrame(
            {
                "path": [f"p{each}/{n}.png" for n, each in enumerate(person)],
                "identity": [f"p{each}" for each in person],
                "group": np.array(["a", "b"])[person % 2],
                "age": age,
                "split": np.where(person // 2 % 2, "test", "train"),
            }
        )
        return table, vectors.astype(np.float32)

    return make


@pytest.fixture
def without_pages(monkeypatch):
    """Reports are written as JSON alone, which saves the time that their charts take."""
    monkeypatch.setattr(
        "tffair.audit.pages.page.write_report",
        lambda folder, report, **_: outputs.write_text(
            folder / "report.json", storage.json_text(formats.REPORT, report)
        ),
    )
