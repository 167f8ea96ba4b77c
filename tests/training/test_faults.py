import errno
import json
import os
import shutil
from pathlib import Path

import pytest
import tensorflow as tf

import tffair
from tffair.training import checkpoints, inputs, loop

FLAGS = {"image_size": 20, "embedding_size": 8, "batch_size": 4, "epochs": 1, "steps_per_epoch": 8}


@pytest.fixture
def flags(make_images):
    files = [f"p{person}/{n}.jpg" for person in range(10) for n in range(2)]
    return {**FLAGS, "data": make_images(files), "val_share": 0}


def test_a_run_does_not_resume_on_changed_images_of_the_same_sizes(flags, train_weights, tmp_path):
    train_weights(tmp_path / "run", **flags)
    content = bytearray((file := flags["data"] / "p3/1.jpg").read_bytes())
    content[-20] ^= 1
    file.write_bytes(content)
    with pytest.raises(tffair.InputError, match="the content of an image differs"):
        tffair.train(**flags, out=tmp_path / "run")


@pytest.mark.slow
@pytest.mark.parametrize("spoil", [lambda file: file.unlink(), lambda file: os.truncate(file, 700)])
def test_an_image_that_is_lost_during_training_is_named(spoil, flags, tmp_path, monkeypatch):
    fit = loop.fit

    def after_the_check(job, *more):
        spoil(Path(job.train.files()[0]))
        fit(job, *more)

    monkeypatch.setattr(inputs, "_NUMBERS_IN_MEMORY", 0)
    monkeypatch.setattr(loop, "fit", after_the_check)
    with pytest.raises(tffair.InputError, match=r"^Cannot read \S+jpg: [^\n]+ Restore it[^\n]+$"):
        tffair.train(**flags, out=tmp_path / "run")


def test_a_full_disk_is_named_by_train_and_export(plain_run, tiny, tmp_path, monkeypatch):
    def fail(*args, **kwargs):
        raise tf.errors.ResourceExhaustedError(
            None, None, f"{{{{node}}}} state; {os.strerror(errno.ENOSPC)}\n[Op]"
        )

    monkeypatch.setattr(tf.saved_model, "save", fail)
    run = shutil.copytree(plain_run, tmp_path / "run")
    for command in (
        lambda: tffair.train(**tiny, out=run),
        lambda: tffair.export(run=run, out=tmp_path / "out"),
    ):
        with pytest.raises(OSError, match=r"while writing .* Free some space"):
            command()
    assert not list(tmp_path.glob("*/.partial-*"))


def test_stray_folders_among_the_checkpoints_are_left_alone(prepared, tmp_path):
    strays = {"epoch-3 copy", "epoch-07", "epoch-9.bak"}
    for name in strays:
        (tmp_path / name).mkdir()
    (tmp_path / "epoch-8").touch()
    checkpoints.save(prepared()[1], tmp_path, 1)
    assert checkpoints.last_epoch(tmp_path) == 1
    assert {path.name for path in tmp_path.iterdir()} == {*strays, "epoch-8", "epoch-1"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        *(
            (keys, f"lacks the entry '{keys[-1]}'")
            for keys in [["settings"], ["label_maps"], ["settings", "mirror"]]
        ),
        (["settings", "embedding_size"], "config.json describes"),
        (["data", "listed_people"], "config.json is damaged"),
    ],
)
def test_a_config_that_lacks_a_key_is_named(keys, message, plain_run, tmp_path):
    file = shutil.copytree(plain_run, tmp_path / "run") / "config.json"
    config = json.loads(file.read_text())
    del (config[keys[0]] if keys[1:] else config)[keys[-1]]
    file.write_text(json.dumps(config))
    with pytest.raises(tffair.InputError, match=message):
        tffair.export(run=file.parent, out=tmp_path / "out")
