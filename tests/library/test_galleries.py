"""A program enrols, searches and erases through one object, and a new encoder fills a new gallery."""

import shutil

import numpy as np
import pytest
from PIL import Image

import tffair
from tests.debiasing.blots import photographs
from tests.library.test_faces_as_they_come import png

pytestmark = [pytest.mark.library, pytest.mark.slow]

CROPS = {"aligned": True, "guards": False}
FACES = photographs(30, seed=2)


def firsts(result):
    return result["candidates"].drop_duplicates("probe")["identity"].fillna("").tolist()


def test_a_new_gallery_follows_each_enrolment_and_erasure(site, model, tmp_path):
    with tffair.load_gallery(
        tmp_path / "staff.faiss", model=site / "run", channels="bgr", **CROPS
    ) as gallery:
        with pytest.raises(tffair.InputError, match="Nobody is enrolled"):
            gallery.search(png(FACES[0]))
        assert gallery.identities() == []
        assert not (tmp_path / "staff.faiss").exists()

        assert gallery.enrol("Ann", FACES[0][..., ::-1]) == 1
        assert gallery.enrol("Ann", png(FACES[0])) == 0
        assert firsts(gallery.search([png(FACES[1]), png(FACES[3])])) == ["Ann", ""]
        enrolled = gallery.enrol("Bo", [Image.fromarray(FACES[3]), b"no image"])
        assert (enrolled, [note.code for note in enrolled.notes]) == (1, ["refused_faces"])
        assert gallery.enrol("Cy", model.faces(FACES[6])) == 1
        assert gallery.enrol("Di", model.faces(FACES[9])[0]["embedding"]) == 1

        probes = [png(FACES[n]) for n in (1, 4, 7, 10, 13)]
        found = gallery.search([None, *probes])
        assert firsts(found) == ["", "Ann", "Bo", "Cy", "Di", ""]
        assert found["candidates"]["reason"][:2].tolist() == ["unreadable", None]
        assert firsts(gallery.search(model.embed(probes)["embedding"])) == ["Ann", "Bo", "Cy", "Di", ""]
        assert firsts(gallery.search(model.faces(FACES[4]))) == ["Bo"]
        assert gallery.erase("Bo") == 1
        assert gallery.identities() == ["Ann", "Cy", "Di"]
        assert gallery.search([b"x"])["candidates"]["reason"].tolist() == ["unreadable"]
        assert firsts(gallery.search(probes)) == ["Ann", "", "Cy", "Di", ""]
    assert firsts(
        tffair.search(gallery=tmp_path / "staff.faiss", probes=FACES[1], model=site / "run", **CROPS)
    ) == ["Ann"]


def test_a_gallery_that_grows_keeps_finding_its_people_and_no_others(site):
    vectors = tffair.load(site / "run", **CROPS).embed(photographs(300, seed=3))["embedding"]
    for size in (1, 5, 10, 11, 12, 16, 30):
        entries = vectors[: 3 * size : 3]
        gallery = tffair.load_gallery(entries, gallery_labels=np.arange(size), model=site / "run", fpir=0.05)
        is_found = gallery.search(vectors[1::3])["candidates"].drop_duplicates("probe")["rank"].notna()
        assert is_found[:size].mean() > 0.7, size
        assert is_found[size:].mean() < 0.06, size


def test_a_gallery_in_a_file_takes_uploads_and_cannot_be_changed(site):
    gallery = tffair.load_gallery(site / "photos", model=site / "run", **CROPS)
    assert firsts(gallery.search(Image.open(site / "photos/004.png"))) == ["p1"]
    with pytest.raises(tffair.InputError, match="FAISS or PostgreSQL"):
        gallery.enrol("Ann", FACES[0])
    with pytest.raises(tffair.InputError, match="does not exist"):
        tffair.load_gallery(site / "staff.npz", model=site / "run")


def test_an_old_gallerys_photographs_fill_a_new_one_and_those_that_are_gone_are_listed(site, tmp_path):
    photos = shutil.copytree(site / "photos", tmp_path / "photos")
    old = {"model": site / "a.onnx", "metric": "cosine", **CROPS}
    tffair.enrol(gallery=tmp_path / "old", data=photos, **old)
    with tffair.load_gallery(tmp_path / "old", **old) as gallery:
        gallery.enrol("Upload", png(FACES[0]))
        for name, pixels in (("Ann", FACES[3]), ("Bo", FACES[6])):
            Image.fromarray(pixels).save(tmp_path / "upload.png")
            gallery.enrol(name, tmp_path / "upload.png")
    for number in range(4):
        (photos / f"{number:03}.png").unlink()
    (photos / "004.png").write_text("no image")

    new = {**old, "mirror": "concat"}
    enrolled = tffair.enrol(gallery=tmp_path / "new", data=tmp_path / "old", **new)
    assert enrolled == 355
    assert [(each["identity"], each["reason"].split()[-1]) for each in enrolled.gone] == [
        *[("p0", "gone")] * 3,
        ("p1", "gone"),
        ("p1", "read"),
        ("Upload", "stored"),
        ("Ann", "path"),
        ("Bo", "path"),
    ]
    assert "4 of its people without a face" in enrolled.notes[-1]

    found = tffair.search(gallery=tmp_path / "new", probes=photos / "009.png", **new)["candidates"]
    assert found.iloc[0][["candidate", "identity"]].tolist() == ["009.png", "p3"]
    with tffair.load_gallery(tmp_path / "new", **new) as gallery:
        assert set(gallery.searcher.gallery.scored().groups) == {"a", "b"}
    assert tffair.enrol(gallery=tmp_path / "new", data=tmp_path / "old", **new) == 0
    with pytest.raises(tffair.InputError, match="cannot be compared"):
        tffair.enrol(gallery=tmp_path / "old", data=tmp_path / "old", **new)
    shutil.rmtree(photos)
    with pytest.raises(tffair.InputError, match=r"None of the photographs.*the file is gone"):
        tffair.enrol(gallery=tmp_path / "third", data=tmp_path / "old", **new)
