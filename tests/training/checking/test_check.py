import getpass
import os
import platform
import subprocess
import sys
import tempfile

import pytest
import tensorflow as tf

import launch.check
import tffair
from tffair.errors import TffairError
from tffair.methods.partial_fc import ShardedCentres
from tffair.notes import Note
from tffair.training import hardware
from tffair.training.checking import running
from tffair.training.checking.checks import DeviceChecks, Skipped
from tffair.training.checking.running import anonymised
from tffair.training.optimisation import Sgd

# The real worker, around checks that go wrong in every way.
FAULTY = """
import getpass, os, pathlib, platform, sys, time, types

class Skipped(Exception):
    pass

class DeviceChecks:
    def __init__(self, folder, flags):
        self.flags = flags
        (folder / "left").touch()
    def __getattr__(self, name):
        return lambda: print("Noise") or f"Given {self.flags}."
    def float32(self):
        raise KeyError(f"{pathlib.Path.home()}/secret/faces.csv of {getpass.getuser()}@{platform.node()}")
    def rlrbn(self):
        raise Skipped("No search.")
    def gac(self):
        print(f"Check failed on {platform.node()}", file=sys.stderr, flush=True)
        os._exit(134)
    def partial_fc(self):
        time.sleep(600)

sys.modules["tffair.training.checking.checks"] = types.SimpleNamespace(
    DeviceChecks=DeviceChecks, Skipped=Skipped
)
from tffair.training.checking.running import main
main()
"""


@pytest.mark.long
def test_the_command_passes_and_leaves_nothing(tmp_path):
    moved = {name: str(tmp_path) for name in ("HOME", "TMPDIR", "XDG_CACHE_HOME")}
    inherited = {name: value for name, value in os.environ.items() if name not in running._FOLDERS}
    done = subprocess.run(
        [sys.executable, "-m", "launch", "check"],
        cwd=tmp_path,
        env={**inherited, **moved},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    states = {name: done.stdout.split(f"\n{name} ")[1].split()[0] for name in running.CHECKS}
    assert states.pop("Mixed precision") == (
        "skipped" if hardware.best_precision() == "float32" else "passed"
    )
    assert set(states.values()) == {"passed"}
    assert f"tensorflow {tf.__version__}" in " ".join(done.stdout.split())
    assert "1 x CPU" in done.stdout
    assert list(tmp_path.iterdir()) == []


def test_it_goes_on_after_an_error_a_crash_and_a_hang(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(running, "WORKER", [sys.executable, "-c", FAULTY])
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path / "Ann Lee"))
    monkeypatch.setenv("LOGNAME", "alee")
    assert launch.check.main(["--devices=2", "--timeout=5"]) == 3

    printed = capsys.readouterr().out
    for expected in [
        "KeyError at running.py",
        "'.../faces.csv of <user>@<host>'",
        "No search.",
        "ended with status 134",
        "Check failed on <host>",
        "longer than --timeout=5 seconds",
        "Given {'devices': 2}.\n6 passed, 3 failed, 1 skipped.\n",
    ]:
        assert expected in printed
    assert list(tmp_path.iterdir()) == []


@pytest.mark.library
def test_a_program_gets_the_result_and_no_error(monkeypatch, capsys):
    monkeypatch.setattr(running, "WORKER", [sys.executable, "-c", "exit('No TensorFlow')"])
    checked = tffair.check()
    assert not checked["passed"]
    assert [each["name"] for each in checked["checks"] if "No TensorFlow" in each["detail"]] == list(
        running.CHECKS
    )
    assert checked["versions"]["tffair"] in tffair.to_json(checked)
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('File "/home/Ann Lee/env/lib/ops.py", line 3', 'File ".../ops.py", line 3'),
        ("No space in /home/Ann Lee.", "No space in /folder."),
        ("/scratch/lab7/cuda/lib.so: bad", ".../lib.so: bad"),
        ("/scratch/alee", ".../<user>"),
        (r"at C:\Users\other\x.py", r"at ...\x.py"),
        ("node7:12:34 NCCL WARN at NODE7.uni.edu", "<host>:12:34 NCCL WARN at <host>"),
        ("/tmp/work/dal/state is damaged", ".../state is damaged"),
        ("On /job:localhost/replica:0/task:0/device:GPU:0, encoder/stem/Conv2D kaleed", None),
    ],
)
def test_an_error_names_no_user_machine_or_folder(text, expected, monkeypatch):
    monkeypatch.setenv("HOME", "/home/Ann Lee")
    monkeypatch.setattr(getpass, "getuser", lambda: "alee")
    monkeypatch.setattr(platform, "node", lambda: "node7.uni.edu")
    assert anonymised(text, "/tmp/work") == (expected or text)


def test_a_gpu_that_tensorflow_cannot_use_is_a_failure(tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "gpu_notes", lambda: [Note("gpu_unused", "It is unused.")])
    with pytest.raises(TffairError, match=r"2 x CPU.*It is unused"):
        DeviceChecks(tmp_path, {"devices": 2}).devices()


def test_products_in_tf32_are_a_failure(tmp_path, monkeypatch):
    def rounded(values):
        return tf.cast(tf.cast(values, tf.float16), tf.float32)  # It has as many digits as TF32.

    assert "off by" in DeviceChecks(tmp_path, {}).float32()
    exact = tf.nn.conv2d
    monkeypatch.setattr(
        tf.nn, "conv2d", lambda maps, kernel, *rest: exact(rounded(maps), rounded(kernel), *rest)
    )
    with pytest.raises(TffairError, match="too much for float32"):
        DeviceChecks(tmp_path, {}).float32()


@pytest.mark.long
def test_a_run_that_learns_nothing_is_a_failure(tmp_path, monkeypatch):
    monkeypatch.setattr(Sgd, "update_step", lambda *_: None)
    with pytest.raises(TffairError, match="learnt nothing"):
        DeviceChecks(tmp_path, {}).dal()


@pytest.mark.long
def test_centres_that_are_not_restored_are_a_failure(tmp_path, monkeypatch):
    monkeypatch.setattr(ShardedCentres, "restore", lambda self, file: None)
    with pytest.raises(TffairError, match="resumed adam run differs"):
        DeviceChecks(tmp_path, {}).resuming()


@pytest.mark.long
def test_without_tf_agents_the_search_is_skipped_and_fixed_margins_train(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tf_agents", None)
    with pytest.raises(Skipped, match=r"Only fixed margins were checked.*The search needs TF-Agents"):
        DeviceChecks(tmp_path, {}).rlrbn()
    assert (tmp_path / "mrbn/report.json").exists()
