"""No error or log holds an image or a vector, wherever it was given by mistake."""

import functools
import hashlib
import importlib
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import tffair
from launch.__main__ import COMMANDS
from tests.inference.test_models_as_they_come import write_onnx
from tests.leaks.forms import BASE64, OBJECTS, TEXTS, VECTOR, holds_data
from tffair import InputError
from tffair.errors import redacting
from tffair.redaction import redact


@pytest.mark.parametrize("show", [str, repr])
@pytest.mark.parametrize("form", [*TEXTS, *OBJECTS])
def test_each_form_is_taken_out_of_a_message(form, show):
    text = f"Cannot read {show({**TEXTS, **OBJECTS}[form])} today."
    assert holds_data(text)
    message = str(InputError(text))
    assert not holds_data(message)
    assert message.startswith("Cannot read ")
    assert message.endswith(" today.")


@pytest.mark.parametrize(
    "text",
    [
        "Cannot read /mnt/Data/RFW/test/data/African/m.0b0pdf/m.0b0pdf_0001.jpg: No such file or directory.",
        "/content/drive/MyDrive/Datasets/LFW/George_W_Bush/DCIM/100CANON/IMG_20240101_120000_BURST001_COVER.JPG",
        "/tmp/pytest-of-root/pytest-3/popen-gw0/test_a_folder_of_people_is_read0/data/person12/" * 3,
        f"made by the encoder {hashlib.sha256().hexdigest()}, and not by {hashlib.sha512().hexdigest()}",
        "--fmr was 0.1,0.01,0.001,0.0001,1e-05,1e-06 and the groups are 0, 1, 2, 3, 4, 5, 6, 7, 8",
        "It has 1,200,000 faces of shape (16, 112, 112, 3), from 2026-01-01 07:00:00 on 127.0.0.1:8080.",
        "Cannot read 写真/Иван Петров/\udcc8\udce2\udce0\udced.jpg",
    ],
)
def test_paths_names_digests_and_short_lists_stay(text):
    assert redact(text) == text


def test_a_group_called_b_is_no_literal_of_bytes():
    text = "The data has 2 people in the group 'b'. So group b's threshold holds for none of the 'others'."
    assert redact(text) == text


def whole_chain(error):
    """Also what a traceback would not show."""
    if error is None:
        return ""
    return f"{error} {error!r} {whole_chain(error.__cause__)} {whole_chain(error.__context__)}"


def test_another_librarys_error_and_a_cause_are_redacted_and_any_other_is_left_alone():
    @redacting
    def convert(text, error=None):
        try:
            return {}[text]
        except KeyError as cause:
            if error is None:
                raise
            raise error from cause

    with pytest.raises(InputError) as raised:
        convert(BASE64)
    assert not holds_data(whole_chain(raised.value))
    with pytest.raises(OSError, match="ours") as raised:
        convert(BASE64, OSError("ours"))
    assert not holds_data(whole_chain(raised.value))
    with pytest.raises(OSError, match="ours") as raised:
        convert("a name", OSError("ours"))
    assert isinstance(raised.value.__cause__, KeyError)


@pytest.fixture
def usual(tmp_path, monkeypatch, make_images):
    """A value that works, for each flag that a command may require."""
    monkeypatch.chdir(tmp_path)
    paths = [f"p{person}/{number}.png" for person in range(4) for number in range(2)]
    make_images(paths)
    np.savez("e.npz", path=paths, embedding=np.random.default_rng(1).normal(size=(8, 32)))
    write_onnx(tmp_path / "a.onnx")
    return {
        "model": "a.onnx",
        "data": "data",
        "out": "out",
        **dict.fromkeys(["embeddings", "gallery", "probes"], "e.npz"),
        **dict.fromkeys(["run", "runs", "spec", "identity"], "absent"),
    }


def path_flags(command):
    """Those that are no settings, and the ones among them that it requires."""
    with mock.patch("launch.cli.run") as run:
        importlib.import_module(f"launch.{command}").main([])
    required = run.call_args.kwargs.get("required", ())
    return [flag for flag in run.call_args.kwargs["paths"] if flag != "out"], required


@pytest.mark.parametrize("command", COMMANDS)
def test_no_command_prints_what_it_was_given_for_a_path_or_a_setting(command, usual, capsys):
    main = importlib.import_module(f"launch.{command}").main
    flags, required = path_flags(command)
    for text in TEXTS.values():
        for argument in (*(f"--{flag}={text}" for flag in (*flags, "data", "fmr", "init")), text):
            assert main([*(f"--{flag}={usual[flag]}" for flag in required), argument]) != 0
            assert not holds_data("".join(capsys.readouterr())), argument[:40]


@pytest.mark.parametrize("form", [*TEXTS, *OBJECTS])
def test_no_error_in_python_holds_what_was_given(form, usual):
    given = {**TEXTS, **OBJECTS}[form]
    model = tffair.load("a.onnx", threshold=0.5, metric="cosine", aligned=True)
    damaged = str(given).replace("base64,", "base64,AAAA")  # A data URL that is whole is a face.
    calls = [
        lambda: tffair.load("a.onnx", fmr=given),
        lambda: tffair.load("a.onnx", metric=given),
        lambda: tffair.verify(model="a.onnx", threshold=0.5, images=[damaged, "data/p0/0.png"]),
        lambda: model.embed(damaged),
        lambda: model.verify(damaged, "data/p0/0.png"),
    ]
    for number, call in enumerate(calls):
        with pytest.raises(InputError) as raised:
            call()
        assert not holds_data(whole_chain(raised.value)), number


@pytest.mark.parametrize("form", [*TEXTS, *OBJECTS])
def test_nor_does_an_error_of_any_commands_function_or_of_an_open_model_or_gallery(form, usual):
    given = {**TEXTS, **OBJECTS}[form]
    model = tffair.load("a.onnx", threshold=0.5, metric="cosine", aligned=True)
    gallery = tffair.load_gallery("e.npz", threshold=0.5, metric="cosine")
    calls = {
        "load": functools.partial(tffair.load, given),
        "load_gallery": functools.partial(tffair.load_gallery, given),
        "search": functools.partial(gallery.search, given),
        "rescore": functools.partial(model.rescore, given, given),
        "decide": functools.partial(model.decide, str(given)),
    }
    for command in COMMANDS:
        flags, required = path_flags(command)
        for flag in flags:
            keywords = {**{each: usual[each] for each in required}, flag: given}
            if command == "verify":
                keywords["images"] = ["p0/0.png", "p0/1.png"]
            calls[f"{command} --{flag}"] = functools.partial(getattr(tffair, command), **keywords)
    errors = {}
    for name, call in calls.items():
        try:
            call()
        except Exception as error:
            errors[name] = whole_chain(error)
    taking_vectors = {"load_gallery", "search", "search --gallery", "search --probes", "rescore"}
    assert calls.keys() - errors.keys() <= taking_vectors
    assert [name for name, text in errors.items() if holds_data(text)] == []


@pytest.mark.parametrize("column", ["path", "age", "split", "score", "same"])
def test_no_reader_prints_a_cell_that_holds_an_image_or_a_vector(column, usual, capsys):
    main = importlib.import_module("launch.evaluate").main
    paths = np.load("e.npz")["path"]
    labels = pd.DataFrame(
        {"path": paths, "identity": [path[:2] for path in paths], "age": 30, "split": "test"}
    )
    scores = pd.DataFrame({"score": np.linspace(0, 1, 8), "same": [0, 1] * 4})
    for text in TEXTS.values():
        table = (labels if column in labels else scores).astype(str)
        table.loc[3, column] = text
        table.to_csv("data/table.csv", index=False)
        flags = ["--model=a.onnx", "--aligned", "--data"] if column in labels else ["--scores"]
        status = main([*flags, "data/table.csv"])
        assert status == 1 or column == "age"  # An age that is no number gets a note.
        assert not holds_data("".join(capsys.readouterr())), text[:40]


def test_a_table_of_vectors_is_not_printed_as_its_header(usual, capsys):
    np.savetxt("table.csv", [VECTOR] * 8, delimiter=",", fmt="%.7f")
    for flag in ("scores", "data"):
        more = ["--embeddings=e.npz"] if flag == "data" else []
        assert importlib.import_module("launch.evaluate").main([f"--{flag}=table.csv", *more]) == 1
        assert not holds_data("".join(capsys.readouterr()))
