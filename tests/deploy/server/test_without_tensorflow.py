"""The install without TensorFlow, which `.ci/check-server` makes."""

import contextlib
import importlib.util
import os
import shutil
from pathlib import Path

import pytest

from tests.manual import transcripts

PAIR = "faces/images/person0/0.jpg faces/images/person0/1.jpg"

pytestmark = pytest.mark.skipif(
    importlib.util.find_spec("tensorflow") is not None, reason="TensorFlow is installed; run make server-test"
)


@pytest.fixture
def guide(trial, tmp_path):
    with contextlib.closing(transcripts.Reader(shutil.copytree(trial, tmp_path / "trial"))) as reader:
        yield reader


@pytest.mark.parametrize("page", ["docs/deployment.md", "docs/monitoring.md"])
def test_a_guide_runs_as_written(guide, page):
    transcripts.check(guide.follow(page))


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
