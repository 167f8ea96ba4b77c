import contextlib
import json
import signal
import socket

import numpy as np
import pandas as pd
import pytest

import tffair
from tests import harness
from tffair.training import checkpoints, cluster

# One process of a cluster. It lists the files that it reads to train on.
WORKER = """
import json, os, signal, sys
from tffair.methods.rlrbn.method import RlRbn
from launch.train import main
from tffair.training.pipeline import batches
from tffair.training import cluster, inputs
from tffair.training.callbacks import SaveEpoch

cluster._CHUNK = 2**14
read, end_step, callbacks = batches.for_tensorflow, SaveEpoch.on_train_batch_end, RlRbn.callbacks

def listed(files):
    os.write(1, f"Read {len(files)} files.\\n".encode())
    return read(files)

def fatal(self, batch, logs):
    end_step(self, batch, logs)
    if self.model.adversaries and self.model.step == int(sys.argv[1]):  # The classifier has none.
        os.kill(os.getpid(), signal.SIGKILL)

def straying(self, extract):
    own = callbacks(self, extract)
    stray = type(own[0])(on_epoch_end=lambda *_: self.set_margins(dict.fromkeys(self.sizes, 0.5)))
    return [*own, stray]

batches.for_tensorflow, SaveEpoch.on_train_batch_end = listed, fatal
if json.loads(os.environ["TF_CONFIG"])["task"]["index"]:
    RlRbn.callbacks = straying  # It must give way to the chief's margins.
if not int(sys.argv[1]):  # Only a worker that is to be killed holds its images in memory. The rest stream.
    inputs._NUMBERS_IN_MEMORY = 0
sys.exit(main(sys.argv[2:]))
"""


def two_workers(flags, folders, fatal_steps=(0, 0)):
    """Returns each worker's status and output."""
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in folders]
        jobs = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in servers]}
    processes = [
        harness.start(
            WORKER,
            str(step),
            *(f"--{flag}={value}" for flag, value in {**own, "out": out}.items()),
            log=out.with_suffix(".log"),
            TF_CONFIG=json.dumps({"cluster": jobs, "task": {"type": "worker", "index": index}}),
            TMPDIR=str(out.parent),
        )
        for index, (own, out, step) in enumerate(zip(flags, folders, fatal_steps, strict=True))
    ]
    return list(map(harness.status, processes)), [out.with_suffix(".log").read_text() for out in folders]


@pytest.mark.long
def test_two_workers_lose_one_resume_and_match_one_process(
    all_methods, all_methods_run, tmp_path, saved_state
):
    flags, chief, other, alone = all_methods, tmp_path / "chief", tmp_path / "other", all_methods_run
    statuses, said = two_workers([flags] * 2, [chief, other], fatal_steps=(0, 5))
    assert statuses == [1, -signal.SIGKILL], said
    assert "Another worker stopped" in said[0]
    assert "Traceback" not in said[0]
    assert checkpoints.last_epoch(chief / "checkpoints") == 1

    statuses, said = two_workers([flags] * 2, [chief, other])
    assert statuses == [0, 0], said
    for text in said:
        assert "Resuming after epoch 1." in text
        assert "2 x CPU of 2 workers" in text
        assert "Read 7 files." in text
        assert "Read 14 files." not in text
        assert "Last margins" in text
    assert not other.exists()

    found, wanted = saved_state(chief), saved_state(alone)
    assert found.keys() == wanted.keys()
    for name in wanted:
        np.testing.assert_allclose(found[name], wanted[name], rtol=1e-3, atol=2e-4, err_msg=name)
    histories = (pd.read_csv(run / "history.csv").drop(columns="images_per_second") for run in (chief, alone))
    pd.testing.assert_frame_equal(*histories, rtol=1e-3, atol=1e-4)


@pytest.mark.long
def test_a_worker_with_other_settings_stops_both(tiny, tmp_path):
    statuses, said = two_workers([tiny, {**tiny, "seed": 1}], [tmp_path / "chief", tmp_path / "other"])
    assert statuses == [1, 1], said
    assert "differs from the chief: --seed was 0 and is now 1" in said[1]


def config(task=("worker", 0), **jobs):
    return json.dumps({"cluster": jobs, "task": dict(zip(("type", "index"), task, strict=False))})


A, B, C = (f"127.0.0.1:{port}" for port in (1, 2, 3))


@pytest.mark.parametrize(
    ("text", "count"),
    [("", 1), (" {} ", 1), (config(worker=[A]), 1), (config(("worker", "1"), chief=[A], worker=[B, C]), 3)],
)
def test_workers_are_counted(monkeypatch, text, count):
    monkeypatch.setenv("TF_CONFIG", text)
    assert cluster.configured_workers() == count


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{'cluster': {}}", "is not JSON"),
        ("[]", 'needs a "cluster"'),
        (config(worker=A), 'needs a "cluster"'),
        (config(worker=[A], ps=[B]), 'has the job "ps"'),
        (config(worker=[A, "127.0.0.1"]), "HOST:PORT of its own"),
        (config(worker=[A, A]), "HOST:PORT of its own"),
        (config(("chief", 0), chief=[A, B]), "more than one chief"),
        (config(("worker", 2), worker=[A, B]), 'needs a "task"'),
        (config((), worker=[A, B]), 'needs a "task"'),
    ],
)
def test_a_faulty_tf_config_is_named(monkeypatch, text, message):
    monkeypatch.setenv("TF_CONFIG", text)
    with pytest.raises(tffair.InputError, match=message):
        cluster.configured_workers()


@pytest.mark.parametrize(
    ("flags", "message"),
    [({"devices": 2}, "Drop --devices"), ({"batch_size": 2}, "among 3 devices"), ({}, "the first thing")],
)
def test_what_a_cluster_cannot_do_is_refused(monkeypatch, prepared, tiny, tmp_path, flags, message):
    prepared()
    monkeypatch.setenv("TF_CONFIG", config(worker=[A, B, C]))
    with pytest.raises(tffair.InputError, match=message):
        tffair.train(**{**tiny, **flags}, out=tmp_path)
