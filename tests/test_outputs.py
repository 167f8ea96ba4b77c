"""No command loses a user's file, or leaves one of its own half written."""

import contextlib
import os
import resource
import shutil
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import tffair
from tests.deploy.exporting.test_remedied import write_onnx
from tffair import InputError, outputs, storage
from tffair.data.crop_format import TEMPLATE
from tffair.data.index import Index

pytestmark = pytest.mark.slow


@pytest.fixture
def commands(planted, make_images, tmp_path):
    """Each writes under the folder `out`."""
    table, x = planted(people=40)
    out = tmp_path / "out"
    photos = make_images([f"p{n}/0.png" for n in range(3)], (112, 112))
    manifest = pd.DataFrame({"path": [f"p{n}/0.png" for n in range(3)], "identity": list("abc")})
    manifest.assign(**dict(zip(Index.LANDMARKS, TEMPLATE.ravel(), strict=True))).to_csv(
        photos / "labels.csv", index=False
    )
    stored = {"embeddings": x, "data": table, "metric": "cosine", "fmr": 0.1, "post_hoc": False}

    def export():
        if not (tmp_path / "run").exists():
            tffair.debias(**stored, remedies="cohort", max_ratio=99, out=tmp_path / "run")
        (out / "fair.onnx").unlink(missing_ok=True)
        tffair.export(run=tmp_path / "run", out=out / "fair.onnx")

    encoder = write_onnx(tmp_path / "a.onnx")
    return {
        "prepare": lambda: tffair.prepare(data=photos, out=out),
        "embed": lambda: tffair.embed(model=encoder, data=photos, out=out / "x.npz"),
        "evaluate": lambda: tffair.evaluate(**stored, worst_pairs=3, out=out),
        "search": lambda: tffair.search(gallery=np.r_[x[::4], x[:1]], probes=x, metric="cosine", out=out),
        "debias": lambda: tffair.debias(**stored, remedies="centre", out=out),
        "export": export,
    }


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return {file: file.read_bytes() for file in files if file.name not in (storage.LEDGER, ".lock")}


@pytest.mark.parametrize(
    ("command", "names"),
    [
        ("embed", ["x.npz"]),
        ("evaluate", ["report.html", "report.json", "worst_pairs.csv", "tables/rank1.csv", "charts/det.svg"]),
        ("search", ["candidates.csv", "candidates.duplicates.csv"]),
        ("export", ["fair.card.html", "fair.verify.onnx"]),
    ],
)
def test_our_file_is_replaced_until_the_user_changes_it(command, names, commands, tmp_path):
    for _ in range(2):
        commands[command]()
    for name in names:
        file = tmp_path / "out" / name
        ours = file.read_bytes()
        file.write_bytes(ours + b"reviewed")
        with pytest.raises(InputError, match="has changed since"):
            commands[command]()
        assert file.read_bytes() == ours + b"reviewed"
        file.write_bytes(ours)


def test_a_file_that_changes_while_a_command_works_is_kept(tmp_path):
    outputs.write_text(file := tmp_path / "history.csv", "first")
    with outputs.written(file) as partial:
        file.write_text("mine")
        partial.write_text("second")
    assert (file.read_text(), (tmp_path / "history.kept-1.csv").read_text()) == ("second", "mine")


@contextlib.contextmanager
def limited_to(size):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("command", ["prepare", "embed", "evaluate", "search", "debias", "export"])
def test_under_a_limit_on_size_a_file_is_whole_or_absent(command, commands, tmp_path, capsys):
    commands[command]()
    whole = contents(tmp_path / "out")
    shutil.rmtree(tmp_path / "out")
    with limited_to(max(map(len, whole.values())) // 2), pytest.raises(OSError, match="too large"):
        commands[command]()
    left = contents(tmp_path / "out")
    assert all(whole[file] == content for file, content in left.items() if file.name != "prepare.json")
    commands[command]()
    assert contents(tmp_path / "out").keys() == whole.keys()


def test_prepare_makes_again_a_crop_that_was_cut_short(commands, tmp_path):
    commands["prepare"]()
    crop = tmp_path / "out/images/p0/0.jpg"
    expected = np.asarray(Image.open(crop))
    crop.write_bytes(crop.read_bytes()[:2000])
    commands["prepare"]()
    assert (np.asarray(Image.open(crop)) == expected).all()


@pytest.mark.parametrize(
    ("command", "moves"),
    [("prepare", 2), ("embed", 0), ("search", 1), ("export", 1), ("debias", 0), ("debias", 2)],
)
def test_a_rerun_clears_what_a_kill_left(command, moves, commands, tmp_path, monkeypatch, without_pages):
    """The folder is copied as it is just before a move into it, and then put back."""
    out, killed, count = tmp_path / "out", tmp_path / "killed", []

    def watch(move):
        def watched(path, target):
            if out in Path(target).parents and storage.PARTIAL_PREFIX not in str(target):
                count.append(target)
                if len(count) == moves + 1:
                    shutil.copytree(out, killed)
            return move(path, target)

        return watched

    with monkeypatch.context() as patch:
        patch.setattr(os, "cpu_count", lambda: 1)
        for name in ("rename", "replace"):
            patch.setattr(Path, name, watch(getattr(Path, name)))
        commands[command]()
    whole = contents(out)
    shutil.rmtree(out)
    killed.rename(out)
    assert list(out.rglob(f"{storage.PARTIAL_PREFIX}*"))
    commands[command]()
    assert contents(out).keys() == whole.keys()
