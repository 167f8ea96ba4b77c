"""A library call is quiet, its errors name keywords, and its results can be written as JSON."""

import inspect
import json
import logging

import numpy as np
import pytest

import tffair
from launch import verify
from tffair.calls import with_keywords

pytestmark = pytest.mark.library


@pytest.mark.slow
def test_a_call_prints_only_if_it_is_asked_to(site, tmp_path, capfd, caplog, without_pages):
    given = {"model": site / "a.onnx", "data": site / "photos", "aligned": True, "guards": False}
    capfd.readouterr()
    with caplog.at_level(logging.INFO, "tffair"):
        results = [
            tffair.debias(out=tmp_path / "run", fmr=0.01, **given),
            tffair.evaluate(**given),
            tffair.embed(out=tmp_path / "faces.npz", **given),
            tffair.enrol(gallery=tmp_path / "staff", **given),
            tffair.search(gallery=tmp_path / "staff", probes=tmp_path / "faces.npz", out=tmp_path / "found"),
            tffair.erase(gallery=tmp_path / "staff", identity="p1"),
            tffair.export(run=tmp_path / "run", out=tmp_path / "run.onnx"),
        ]
    assert capfd.readouterr() == ("", "")
    assert "Setting the thresholds." in caplog.messages
    assert json.loads(tffair.to_json(results))[3::2] == [360, 3]

    tffair.embed(out=tmp_path / "again.npz", verbose=True, **given)
    assert "360 embeddings" in capfd.readouterr().out


@pytest.mark.slow
def test_one_error_names_a_keyword_to_a_program_and_a_flag_to_a_shell(site, capsys):
    image = str(site / "photos/000.png")
    with pytest.raises(tffair.InputError, match='Add metric="cosine" if') as caught:
        tffair.verify(model=site / "a.onnx", images=[image, image], threshold=0.5)
    assert "--" not in str(caught.value)
    assert verify.main([f"--model={site / 'a.onnx'}", "--threshold=0.5", image, image]) == 1
    assert "Add --metric=cosine if" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("--data is needed.", "`data` is needed."),
        ("Add --aligned, or --noguards.", "Add aligned=True, or guards=False."),
        ("Use --fmr=1e-05. Or --fmr=0.01.", "Use fmr=1e-05. Or fmr=0.01."),
        (
            "--out=runs/a.b has files (--layout=group/person).",
            'out="runs/a.b" has files (layout="group/person").',
        ),
        ("Add --missing= with nothing.", 'Add missing="" with nothing.'),
        ("Cannot read a--b/--c/d.jpg or --e-f.", "Cannot read a--b/--c/d.jpg or --e-f."),
        ("Run python -m tf2onnx.convert --tflite FILE", "Run python -m tf2onnx.convert --tflite FILE"),
    ],
)
def test_flags_become_keywords_and_other_text_stays(message, expected):
    assert tffair.load  # It declares the settings.
    assert with_keywords(message) == expected


def test_every_command_takes_verbose_and_an_editor_can_list_them():
    functions = [each for name in dir(tffair) if inspect.isfunction(each := getattr(tffair, name))]
    commands = [each for each in functions if each.__module__.startswith("tffair.commands")]
    assert len(commands) == 19
    assert all("verbose" in inspect.signature(each).parameters for each in commands)


def test_json_has_no_nan():
    result = {"score": np.array([0.5, np.nan], np.float32), "rate": float("nan"), "count": np.int64(2)}
    assert tffair.to_json(result) == '{"score": [0.5, null], "rate": null, "count": 2}'
