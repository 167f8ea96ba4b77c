"""The server's environment is also the install without TensorFlow."""

import importlib.util
import os
from pathlib import Path

import pytest

PAIR = "faces/images/person0/0.jpg faces/images/person0/1.jpg"


@pytest.fixture(autouse=True)
def _without_tensorflow():
    if importlib.util.find_spec("tensorflow"):
        pytest.skip("TensorFlow is installed; run make server-test")


def test_an_onnx_encoder_goes_through_the_other_commands(guide):
    guide.run("tffair embed --model=theirs.onnx --metric=cosine --data=faces --out=faces.npz")
    guide.run("tffair export --run=runs/fair --out=fair.onnx")
    assert "Decision: match" in guide.run(f"tffair verify --model=fair.onnx {PAIR}")
    assert "Report: audit/report.html" in guide.run(
        "tffair evaluate --model=fair.onnx --data=faces --out=audit"
    )
    guide.run(
        f"tffair search --model=runs/fair --gallery=faces.npz --probes={PAIR.split()[0]} --out=found.csv"
    )
    assert ",1,images/person0/0.jpg" in (guide.folder / "found.csv").read_text()


def test_training_says_what_it_needs(guide):
    assert "needs TensorFlow" in guide.run("! tffair train --out=trained")[0]


@pytest.mark.skipif("TFFAIR_TEST_DATA" not in os.environ, reason="TFFAIR_TEST_DATA is unset")
def test_raw_photographs_are_verified(guide):
    data = Path(os.environ["TFFAIR_TEST_DATA"])
    one, other = sorted(data.glob("raw/lfw/*/*.jpg"))[:2]
    model = f"--model={data}/encoders/dlib112.onnx --metric=euclidean --threshold=0.6"
    printed = guide.run(f"tffair verify {model} --detector={data}/encoders/yunet.onnx {one} {other}")
    assert "Decision: match" in printed
