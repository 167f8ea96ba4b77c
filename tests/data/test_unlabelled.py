import numpy as np
import pandas as pd
import pytest

import tffair
from tffair import InputError
from tffair.data.crop_format import TEMPLATE
from tffair.images.locating import Located

NAMES = ["a.png", "my photo, old.png", "z.PNG"]


def embed(data):
    return tffair.embed(model=lambda batch: batch.reshape(len(batch), -1), data=data, input_size=4)


@pytest.mark.parametrize(
    "text",
    [
        "{}\n{}\n{}",
        '\ufeffPath\r\n{}\r\n\r\n"{}"\r\n./{}\r\n',
        'Photos to check\n\n{},\n"{}",\n{},\n,\n',
        "note;PATH\nx;{}\ny;{}\n;{}\n",
    ],
)
def test_a_list_a_flat_folder_and_single_images_embed_alike(make_images, text):
    folder = make_images(NAMES)
    (folder / "list.txt").write_bytes(text.format(*NAMES).encode())
    expected = embed(folder)
    assert list(expected["path"]) == NAMES
    np.testing.assert_equal(embed(folder / "list.txt"), expected)
    np.testing.assert_equal(embed([folder / name for name in NAMES])["embedding"], expected["embedding"])
    np.testing.assert_equal(embed(folder / NAMES[1]), {key: each[1:2] for key, each in expected.items()})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.png\n\ngone.png", "line 3: the path 'gone.png' is not a file"),
        ("a.png\n./a.png", "line 2: the path 'a.png' is listed twice"),
        ("gone.png\nlost.png", "line 1: the path 'gone.png' is not a file"),
    ],
)
def test_a_faulty_list_names_its_line(make_images, text, message):
    (file := make_images(NAMES) / "list.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        embed(file)


def test_embed_takes_a_manifest_in_which_only_some_rows_have_an_identity(make_images):
    folder = make_images(NAMES)
    expected = embed(folder)
    pd.DataFrame({"path": NAMES, "identity": ["a", "", ""]}).to_csv(folder / "labels.csv", index=False)
    np.testing.assert_equal(embed(folder), expected)
    with pytest.raises(InputError, match="line 3: the identity '' is empty"):
        tffair.evaluate(model=lambda batch: batch[:, 0, :, 0], data=folder)


def test_an_audit_still_needs_identities(make_images):
    with pytest.raises(InputError, match="does not fit the folder's layout"):
        tffair.evaluate(model=lambda batch: batch[:, 0, :, 0], data=make_images(NAMES))


def test_prepare_takes_them_too_and_embed_takes_its_crops(make_images, tmp_path, monkeypatch):
    folder = make_images(NAMES, (112, 112))
    monkeypatch.setattr("tffair.images.faces.locate", lambda *_: Located(TEMPLATE, False, 0))
    assert tffair.prepare(data=folder, out=tmp_path / "crops")["images"] == 3
    assert list(pd.read_csv(tmp_path / "crops/labels.csv")) == ["path"]
    assert list(embed(tmp_path / "crops")["path"]) == [f"images/{name[:-4]}.jpg" for name in NAMES]
    assert tffair.prepare(data=folder / "a.png", out=folder / "one")["images"] == 1
