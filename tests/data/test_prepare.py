import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import tffair
from tffair import InputError
from tffair.data.index import Index
from tffair.data.readers.image_sets.manifest import read_manifest
from tffair.images import alignment, crops
from tffair.images.locating import Located, main_face

TEMPLATE = np.array(
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]]
)


@given(st.integers(0, 999))
def test_the_fit_is_the_least_squares_similarity(seed):
    points = TEMPLATE * 3 + np.random.default_rng(seed).normal(50, 9, (5, 2))
    rows = [row for x, y in points for row in ([x, -y, 1, 0], [y, x, 0, 1])]
    a, b = alignment.similarity(points, 112)
    assert [a.real, a.imag, b.real, b.imag] == pytest.approx(
        np.linalg.lstsq(rows, TEMPLATE.ravel(), rcond=None)[0]
    )


@pytest.mark.parametrize(("scale", "angle", "width"), [(1, 0, 112), (0.7, 0.5, 96), (6.5, -2, 112)])
def test_landmarks_land_on_the_template(scale, angle, width):
    turn = scale * np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    side = round(150 * scale)
    points, (y, x) = (TEMPLATE - 60) @ turn + side / 2, np.mgrid[:side, :side]
    spots = sum(np.exp(-((x - u) ** 2 + (y - v) ** 2) / (8 * scale**2)) for u, v in points)
    crop = np.asarray(alignment.align(Image.fromarray(np.uint8(255 * spots)), points, width), float)
    y, x = np.mgrid[:112, :width]
    for u, v in TEMPLATE - [(112 - width) / 2, 0]:
        near = crop * (np.hypot(x - u, y - v) < 8)
        assert [np.average(x, weights=near), np.average(y, weights=near)] == pytest.approx([u, v], abs=0.05)


def test_the_central_face_beats_a_larger_one_at_the_edge_and_a_speck_in_the_middle():
    face = TEMPLATE - TEMPLATE.mean(axis=0)
    faces = np.array([1.4 * face + [40, 125], face + [135, 115], 0.2 * face + 125])  # noqa: RUF005
    assert (main_face(faces, (250, 250)).points == faces[1]).all()


@pytest.fixture
def manifest(make_images):
    paths = ["a/1.png", "a/1.jpg", "../outside/2.png", "b/1.png", "b/2.png", "b/3.png", "b/4.png"]
    root = make_images(paths, (120, 120))
    table = pd.DataFrame([TEMPLATE.ravel()] * 7, columns=Index.LANDMARKS)
    table.iloc[4], table.iloc[5] = np.nan, 0
    (root / "b/4.png").write_text("no image")
    table = table.assign(path=paths, identity=["=1+1"] * 3 + ["007"] * 4, group=list("xxxyyyy"), pose=-3)
    table.to_csv(root / "labels.csv", sep=";", decimal=",", index=False)
    return root / "labels.csv"


def test_failures_are_counted_by_group_and_crops_stay_inside(manifest, tmp_path, capsys):
    out = tmp_path / "crops"
    counts = tffair.prepare(data=manifest, out=out, size="112x96", detect=False)
    assert {name: group["failed"] for name, group in counts["groups"].items()} == {"x": 0, "y": 3}
    assert "Group y: 3 of 4 images failed" in capsys.readouterr().out
    causes = pd.read_csv(out / "failures.csv")["cause"].str[:12]
    assert list(causes) == ["no landmarks", "landmarks do", "unreadable: "]
    index = read_manifest(out / "labels.csv")
    assert (list(index.column("identity")), index.names("pose")) == (["=1+1"] * 3 + ["007"], ["-3"])
    assert ",'=1+1,x,-3" in (out / "labels.csv").read_text()
    assert set(index.files()) == {str(file) for file in out.rglob("*.jpg")}
    assert {Image.open(file).size for file in index.files()} == {(96, 112)}


def test_an_interrupted_preparation_resumes(manifest, tmp_path, monkeypatch):
    out, made, real_align = tmp_path / "crops", [], alignment.align

    def align(image, *arguments):
        made.append(image)
        if len(made) == 3:
            raise KeyboardInterrupt
        return real_align(image, *arguments)

    monkeypatch.setattr(crops, "_BATCH", 1)
    monkeypatch.setattr(alignment, "align", align)
    with pytest.raises(KeyboardInterrupt):
        tffair.prepare(data=manifest, out=out, detect=False)
    with pytest.raises(InputError, match="is not complete"):
        tffair.train(data=out, out=tmp_path / "run")
    assert tffair.prepare(data=manifest, out=out, detect=False)["failed"] == 3
    assert len(made) == 3 + 3
    with pytest.raises(InputError, match="at another size"):
        tffair.prepare(data=manifest, out=out, size="112x96", detect=False)
    with pytest.raises(InputError, match="has other files"):
        tffair.prepare(data=manifest, out=manifest.parent, detect=False)


def correlation(one, other):
    return np.corrcoef(*(np.asarray(Image.open(file).convert("L")).ravel() for file in (one, other)))[0, 1]


def test_fgnets_own_landmarks_give_its_aligned_crops(real_data, dal_run, tmp_path):
    tffair.prepare(data=real_data / "raw/fgnet", out=tmp_path)
    paths = tffair.embed(model=dal_run, data=tmp_path)["path"]
    known = {file.stem: file for file in (real_data / "fgnet/images").iterdir()}
    assert len(paths) == 38
    assert min(correlation(tmp_path / path, known[path[7:-4]]) for path in paths) > 0.99


@pytest.mark.slow
def test_the_detector_finds_lfws_faces_and_none_in_a_blank(real_data, tmp_path):
    photos = sorted((real_data / "raw/lfw").glob("*/*"))[::15]
    Image.new("RGB", (900, 700)).save(tmp_path / "blank.png")
    Image.open(photos[0]).resize((1000, 1000)).save(large := tmp_path / photos[0].name)
    data = {"path": [large, *photos[1:], tmp_path / "blank.png"], "identity": "x"}
    assert tffair.prepare(data=data, out=tmp_path / "crops")["failed"] == 1
    for photo in photos:
        (crop,) = (tmp_path / "crops").rglob(photo.name)
        # Those crops come from another detector's landmarks.
        assert correlation(crop, real_data / "lfw/images" / photo.parent.name / photo.name) > 0.65


def test_a_second_preparation_keeps_what_was_added_to_its_tables(manifest, tmp_path, monkeypatch, capsys):
    flags, labels = (
        {"data": manifest, "out": tmp_path / "crops", "detect": False},
        tmp_path / "crops/labels.csv",
    )
    tffair.prepare(**flags)
    edited = pd.read_csv(labels).assign(camera="left").to_csv(index=False)
    labels.write_text(edited)
    tffair.prepare(**flags)
    assert sorted(file.name for file in labels.parent.glob("*.csv")) == ["failures.csv", "labels.csv"]
    monkeypatch.setattr("tffair.images.faces.locate", lambda *_: Located(TEMPLATE, False, 0))
    tffair.prepare(**{**flags, "detect": True})
    assert labels.read_text() == edited
    assert "labels-2.csv" in capsys.readouterr().out
    assert [len(pd.read_csv(labels.with_name(name))) for name in ("labels-2.csv", "failures.csv")] == [5, 2]


def test_a_preparation_does_not_resume_on_changed_images_of_the_same_sizes(manifest, tmp_path):
    tffair.prepare(data=manifest, out=tmp_path / "crops", detect=False)
    (manifest.parent / "b/4.png").write_text("no photo")
    with pytest.raises(InputError, match="prepared from other data"):
        tffair.prepare(data=manifest, out=tmp_path / "crops", detect=False)
