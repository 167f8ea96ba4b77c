import importlib
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tomli

import tffair
from launch import embed, evaluate, export, sample, train
from launch.__main__ import COMMANDS
from tests import harness
from tffair.settings import options_of

ROOT = Path(__file__).parents[2]


def python(*arguments, first=None):
    """The folder `first` leads Python's path."""
    environment = os.environ | ({} if first is None else {"PYTHONPATH": f"{first}{os.pathsep}{ROOT}"})
    command = [sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, cwd=first or ROOT, env=environment)


def test_a_sample_leaves_a_folder_with_other_files_alone(tmp_path, capsys):
    (tmp_path / "theirs.onnx").write_text("mine")
    assert sample.main([f"--out={tmp_path}"]) == 1
    assert "new or empty folder" in capsys.readouterr().err
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


@pytest.mark.slow
def test_a_new_process_divides_the_cpu_for_the_devices_flag(tiny, tmp_path):
    program = (
        "import sys; from launch import train; from tffair.training import loop;"
        "loop.fit = lambda *_: sys.exit(); train.main(sys.argv[1:])"
    )
    flags = [f"--{flag}={value}" for flag, value in {**tiny, "devices": 2, "out": tmp_path / "run"}.items()]
    harness.status(harness.start(program, *flags, log=tmp_path / "log"))
    assert "on 2 x CPU" in (tmp_path / "log").read_text()


def test_the_other_commands_write_their_files(dal_run, tmp_path):
    assert export.main([f"--run={dal_run}", f"--out={tmp_path / 'models'}"]) == 0
    model = f"--model={tmp_path / 'models/1'}"
    assert embed.main([model, "--data=synthetic", f"--out={tmp_path / 'e.npz'}"]) == 0
    with np.load(tmp_path / "e.npz") as stored:
        assert (stored["embedding"].shape, stored["synthetic"]) == ((240, 16), True)
    assert (
        evaluate.main([model, "--data=synthetic", "--fmr=0.1,0.05", "--threshold=0.5", f"--out={tmp_path}"])
        == 0
    )
    points = json.loads((tmp_path / "report.json").read_text())["operating_points"]
    assert [point.get("target_fmr") for point in points] == [0.1, 0.05, None]
    assert points[2]["threshold"] == 0.5


@pytest.mark.parametrize(
    ("command", "flags", "message"),
    [
        (train, ["--metod=dal"], "Did you mean: method"),
        (train, ["--epochs=many"], "--epochs=many"),
        (train, ["dal"], "Unexpected argument 'dal'"),
        (train, ["--data=nowhere"], "--data=nowhere does not exist"),
        (train, ["--flagfile=nowhere"], "nowhere"),
        (train, ["--out="], "--out is needed"),
        (train, [f"--out={__file__}/run"], "is a file"),
        (evaluate, ["--data=synthetic"], "Give one of --model, --embeddings and --scores"),
        (evaluate, ["--model={run}"], "Give --data, --pairs or both"),
        (evaluate, ["--model=nowhere", "--data=synthetic"], "--model=nowhere does not exist"),
        (evaluate, ["--model={run}/logs", "--data=synthetic"], "neither a run folder nor a SavedModel"),
        (evaluate, ["--model={run}", "--data=synthetic", "--out={run}"], "report would be lost"),
        (embed, ["--model={run}", "--data=synthetic", "--out=labels.csv"], "ends in .npz"),
        (export, ["--run=nowhere", "--out=a.onnx"], "--run=nowhere does not exist"),
        (export, ["--run={run}/encoder"], "not a run folder"),
        (export, ["--run={run}", "--out={run}/encoder"], "itself a SavedModel"),
    ],
)
def test_a_mistake_ends_with_one_line_and_a_status(command, flags, message, dal_run, capsys):
    capsys.readouterr()
    assert command.main([flag.format(run=dal_run) for flag in flags]) != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def listed_by(command, capsys, *flags):
    assert importlib.import_module(f"launch.{command}").main(flags) == 0
    return re.findall(r"^  --(\w+):", capsys.readouterr().out, re.MULTILINE)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_lists_a_few_flags_and_helpfull_lists_all(command, capsys):
    module = importlib.import_module(f"launch.{command}")
    with mock.patch("launch.cli.run") as run:
        module.main([])
    declared = run.call_args.kwargs
    groups = declared.get("settings", ())
    every_flag = {*declared["paths"], *options_of(groups({}) if callable(groups) else groups)}
    assert set(listed_by(command, capsys, "--helpfull")) == every_flag

    few = listed_by(command, capsys, "--help")
    assert len(few) <= (40 if command == "train" else 20)
    in_the_example = re.findall(r"--(\w+)", declared["help"].example)
    assert {*declared.get("required", ()), *in_the_example} <= set(few)


@pytest.mark.parametrize(("method", "flag"), [("gac", "gac_tau"), ("rlrbn", "policy"), ("dal", "dal_rise")])
def test_a_methods_flags_appear_with_that_method(method, flag, capsys):
    assert flag not in listed_by("train", capsys, "--help")
    assert flag not in listed_by("train", capsys, "--method=distil", "--help")
    listed = listed_by("train", capsys, f"--method=arcface,{method}", "--help")
    assert {flag, "margin"} <= set(listed)
    assert len(listed) <= 40


def test_the_program_names_its_commands():
    done = python("-m", "launch", "trian")
    assert done.returncode == 2
    assert "evaluate" in done.stderr


def test_the_public_api_loads_tensorflow_only_on_use():
    assert all(callable(getattr(tffair, name)) for name in tffair.__all__)
    imports = "import sys, tffair, tffair.audit.report.assembling, tffair.audit.pages.summary"
    assert python("-c", imports + "; print('tensorflow' in sys.modules)").stdout == "False\n"


def test_make_says_when_no_python_fits(tmp_path):
    for name in ("Makefile", "pyproject.toml", "setup.cfg", "constraints.txt"):
        (tmp_path / name).write_bytes((ROOT / name).read_bytes())
    done = subprocess.run(
        ["make", "demo", "PYTHON=no-such-python"], capture_output=True, text=True, cwd=tmp_path
    )
    assert done.returncode != 0
    assert "needs Python 3.10 or later" in done.stderr


def test_the_script_runs_behind_another_package_called_launch(tmp_path):
    (tmp_path / "launch").mkdir()
    (tmp_path / "launch/__init__.py").write_text("raise SystemExit('ROS')")
    assert "ROS" in python("-m", "launch", first=tmp_path).stderr
    module = tomli.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]["tffair"].split(":")[0]
    assert "--gallery" in python("-m", module, "search", "--help", first=tmp_path).stdout


@pytest.mark.slow
def test_another_package_called_agents_is_neither_used_nor_hidden(tmp_path):
    (tmp_path / "agents").mkdir()
    (tmp_path / "agents/__init__.py").write_text("NAME = 'theirs'")
    (tmp_path / "agents/space.py").write_text("raise SystemExit('theirs')")
    program = "import tffair.commands.train, tffair.methods.rlrbn.method, agents; print(agents.NAME)"
    assert python("-c", program, first=tmp_path).stdout == "theirs\n"
    assert not (ROOT / "agents/__init__.py").exists()  # Installing it would replace theirs.


def test_ctrl_c_during_the_imports_ends_with_one_line(tmp_path):
    (tmp_path / "numpy.py").write_text(
        f"import signal\ntry: signal.raise_signal({signal.SIGINT:d})\nexcept BaseException: raise ImportError"
    )
    # A suite that a shell started in the background ignores Ctrl-C, and so would its child.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        done = python("-m", "launch.train", first=tmp_path)
    finally:
        signal.signal(signal.SIGINT, before)
    assert (done.returncode, done.stderr) == (130, "tffair train: interrupted.\n")
