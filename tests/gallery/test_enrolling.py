"""A store names the right person, and keeps nobody who was replaced or erased."""

import resource
import shutil
import sqlite3
import subprocess
import sys
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import tffair
from tests.gallery.faces import enrol, firsts, people
from tests.inference.test_models_as_they_come import write_onnx
from tffair.data.crop_format import TEMPLATE
from tffair.errors import InputError
from tffair.gallery.stores.base import loose_spelling
from tffair.gallery.stores.registry import TableSettings, open_store
from tffair.images import faces

pytestmark = pytest.mark.usefixtures("without_pages")


@pytest.fixture
def model(tmp_path):
    return {"model": write_onnx(tmp_path / "a.onnx"), "metric": "cosine", "aligned": True}


@pytest.fixture
def photographs(make_images):
    """A folder of people, and two photographs that lie outside it."""
    folder = make_images(["ann/1.png", "ann/2.png", "bob/1.png", "x.png", "y.png"], (48, 48))
    return folder, *((folder / name).rename(folder.parent / name) for name in ("x.png", "y.png"))


def who(where, model, *files):
    return firsts(tffair.search(probes=list(files), threshold=0.999999, **where, **model))


@pytest.mark.parametrize("how", ["in place", "as one image", "in a moved folder", "in a copied folder"])
def test_a_corrected_photograph_replaces_the_wrong_face(where, model, photographs, how, capsys):
    folder, right, _ = photographs
    wrong = shutil.copy(folder / "ann/1.png", folder.parent / "wrong.png")
    tffair.enrol(data=folder, **where, **model)
    if "folder" in how:
        folder = (shutil.move if "moved" in how else shutil.copytree)(folder, folder.parent / "new")
    shutil.copy(right, folder / "ann/1.png")
    given = {"data": folder / "ann/1.png", "identity": "ann"} if how == "as one image" else {"data": folder}
    assert tffair.enrol(**given, **where, **model) == 1
    assert who(where, model, wrong, right, folder / "ann/2.png") == ["", "ann", "ann"]
    assert "Replaced 1 earlier face" in capsys.readouterr().out


def test_other_files_of_the_same_name_replace_nothing(where, model, photographs, tmp_path):
    folder, first, second = photographs
    upload = tmp_path / "upload.png"
    for name, file in (("cy", first), ("di", second)):
        tffair.enrol(data=shutil.copy(file, upload), identity=name, **where, **model)
    for file in (folder / "ann/1.png", folder / "bob/1.png"):
        tffair.enrol(data=file, identity="ed", **where, **model)
    assert who(where, model, first, second, folder / "ann/1.png", folder / "bob/1.png") == [
        "cy",
        "di",
        "ed",
        "ed",
    ]


def test_a_photograph_that_moves_to_its_right_person_leaves_the_wrong_one(where, model, photographs):
    folder, *_ = photographs
    tffair.enrol(data=folder, **where, **model)
    moved = (folder / "ann/2.png").rename(folder / "bob/2.png")
    tffair.enrol(data=folder, **where, **model)
    found = tffair.search(probes=moved, threshold=0.999999, **where, **model)["candidates"]
    assert found[["candidate", "identity"]].to_numpy().tolist() == [["bob/2.png", "bob"]]


def test_a_copy_of_somebody_elses_photograph_removes_nobody(where, model, photographs, tmp_path, capsys):
    folder, *_ = photographs
    tffair.enrol(data=folder, **where, **model)
    copy = shutil.copy(folder / "bob/1.png", tmp_path / "copy.png")
    tffair.enrol(data=copy, identity="eve", **where, **model)
    assert "one of 'eve' under 'bob'" in capsys.readouterr().err
    found = tffair.search(probes=copy, threshold=0.999999, **where, **model)["candidates"]
    assert set(found["identity"]) == {"bob", "eve"}


@pytest.mark.parametrize("order", [1, -1])
def test_photographs_and_their_embeddings_are_stored_once(where, model, photographs, tmp_path, order):
    folder, *_ = photographs
    tffair.embed(data=folder, out=tmp_path / "e.npz", **model)
    steps = [{"data": folder, **model}, {"data": folder, "embeddings": tmp_path / "e.npz"}][::order]
    assert [tffair.enrol(**step, **where) for step in steps] == [3, 0]


def test_a_corrected_group_is_taken(where):
    labels, vectors, _ = people(20)
    enrol(where, labels, vectors)
    assert enrol(where, labels.drop(columns="group"), vectors) == 0
    assert enrol(where, labels.assign(group="a"), vectors) == 10
    assert tffair.load_gallery(**where).searcher.gallery.scored().groups.tolist() == ["a"] * 20


def test_files_that_are_named_after_their_people_are_taken(where, model, make_images, tmp_path):
    folder = make_images(["Ada Quill.png", "Sam.png", "José.png", "emp_17.png"], (48, 48))
    files = sorted(folder.iterdir())
    assert tffair.enrol(data=folder, **where, **model) == 4
    assert (
        who(where, model, *files) == who({"gallery": folder}, model, *files) == [each.stem for each in files]
    )


@pytest.mark.parametrize(
    "other", ["ann2", "ann (2)", "ann copy", "ann_hat", "bob_front", "IMG_0007", "1001", "photo", "unknown"]
)
def test_a_files_name_that_may_not_be_a_persons_is_asked_about(model, make_images, tmp_path, other):
    where = {"gallery": tmp_path / "gallery"}
    folder = make_images(["ann.png", f"{other}.png"], (48, 48))
    with pytest.raises(InputError, match=r"--layout=person\.jpg|--missing=unknown"):
        tffair.enrol(data=folder, **where, **model)
    assert not where["gallery"].exists()
    tffair.enrol(data=folder, layout="person.jpg", missing=[], **where, **model)
    assert who(where, model, folder / f"{other}.png") == [other]


def test_a_closing_number_may_count_a_persons_photographs(model, make_images, tmp_path):
    where = {"gallery": tmp_path / "gallery"}
    folder = make_images(["ann.png", "ann (2).png", "ann3.png", "bob_12.png"], (48, 48))
    tffair.enrol(data=folder, layout="person_1.jpg", **where, **model)
    assert tffair.erase(identity="ann", **where) == 3
    assert who(where, model, folder / "bob_12.png") == ["bob"]


@pytest.mark.parametrize("nobody", ["", " ", "\u200b", None, "Unknown", "N/A", "-1"])
def test_a_face_without_a_name_is_not_enrolled(where, nobody):
    labels, vectors, _ = people(4)
    labels.loc[1:2, "identity"] = nobody
    for given in (
        {"embeddings": vectors, "data": labels},
        {"embeddings": labels.assign(embedding=list(vectors))},
    ):
        with pytest.raises(InputError, match="--missing="):
            tffair.enrol(metric="cosine", **given, **where)
    if nobody is not None:
        with pytest.raises(InputError, match="--identity"):
            tffair.enrol(embeddings=vectors[0], identity=nobody, metric="cosine", **where)
    assert enrol(where, labels, vectors, missing="Unknown,N/A,-1") == 2


def test_an_open_gallery_holds_nothing_of_an_erased_person(where):
    labels, vectors, probes = people(300)
    vectors[1] = probes[0]
    enrol(where, labels.assign(path=labels["identity"] + ".jpg"), vectors)
    searcher = tffair.load_gallery(**where)
    assert "p00001-" in searcher.search(probes[0])["duplicates"].to_csv()
    tffair.erase(identity="p00001-", **where)
    assert "p00001-" not in repr(searcher.search(probes[0]))
    assert "p00001-" not in searcher.searcher.gallery.like_probes().identities


@pytest.mark.usefixtures("early_index")
@pytest.mark.parametrize("how", ["removed", "renamed", "copied over", "restored"])
def test_an_open_gallery_sees_that_its_folder_was_rebuilt(tmp_path, how):
    where, other = ({"gallery": tmp_path / name} for name in ("gallery", "other"))
    labels, vectors, probes = people(90)
    enrol(where, labels[:30], vectors[:30])
    if how == "restored":
        shutil.copytree(where["gallery"], other["gallery"])
    enrol(where, labels[30:60], vectors[30:60])
    searcher = tffair.load_gallery(**where, threshold=0.9)
    assert firsts(searcher.search(probes[[0, 59, 89]])) == ["p00000-", "p00059-", ""]
    kept = np.r_[:30, 60:90]
    enrol(other, labels.iloc[kept], vectors[kept])
    if how == "removed":
        shutil.rmtree(where["gallery"])
        with pytest.raises(InputError, match="Nobody is enrolled"):
            searcher.search(probes[59])
    elif how == "renamed":
        where["gallery"].rename(tmp_path / "old")
    shutil.copytree(other["gallery"], where["gallery"], dirs_exist_ok=True)
    assert firsts(searcher.search(probes[[0, 59, 89]])) == ["p00000-", "", "p00089-"]


@pytest.mark.parametrize("limit", [2_000, 100_000, 200_000])
def test_after_an_erasure_on_a_full_disk_whoever_is_enrolled_is_found(tmp_path, limit):
    where = {"gallery": tmp_path / "gallery"}
    labels, vectors, probes = people(1500)
    enrol(where, labels, vectors)
    done = subprocess.run(
        [sys.executable, "-B", "-m", "launch.erase", f"--gallery={where['gallery']}", "--identity=p01499-"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert firsts(tffair.search(probes=probes[-2:], threshold=0.9, **where)) == ["p01498-", "p01499-"]
    assert tffair.erase(identity="p01499-", **where) == 1


def test_a_gallery_with_the_faults_of_earlier_releases_can_be_mended(tmp_path):
    where = {"gallery": tmp_path}
    labels, vectors, probes = people(20)
    enrol(where, labels, vectors)
    with sqlite3.connect(tmp_path / "entries.sqlite") as database:
        for number, name in enumerate(["Jose\u0301", "Jos\xe9", "", ""], start=1):
            database.execute("UPDATE entries SET identity = ? WHERE id = ?", [name, number])
    assert tffair.erase(identity="Jos\xe9", **where) == 2
    assert tffair.erase(identity=" ", **where) == 2
    assert tffair.search(probes=probes[:4], threshold=0.9, **where)["candidates"]["rank"].isna().all()


def test_a_number_names_a_person(where):
    _, vectors, _ = people(4)
    table = pd.DataFrame({"identity": [3.0, 3.0, 30.0, None], "embedding": list(vectors)})
    tffair.enrol(embeddings=table, metric="cosine", missing="NA", **where)
    assert tffair.erase(identity=3, **where) == 2


@pytest.mark.parametrize("count", [1, 3])
def test_a_gallery_of_one_person_is_searched_at_the_models_own_threshold(where, planted, tmp_path, count):
    table, vectors = planted()
    run = {"model": tmp_path / "run", "force": True}
    tffair.debias(
        embeddings=vectors, data=table, out=run["model"], fmr=0.01, metric="cosine", remedies="centre"
    )
    table, vectors = planted(seed=1)
    tffair.enrol(embeddings=vectors[:count], identity="me", **run, **where)
    found = tffair.search(probes=vectors, **run, **where)
    assert found["threshold"] == tffair.load(run["model"], force=True, fmr=0.01 / count).threshold
    is_found = np.array(firsts(found)) == "me"
    assert is_found[0] and is_found[table["identity"] != table["identity"][0]].mean() <= 0.01

    with pytest.raises(InputError, match="--strangers"):
        tffair.search(probes=vectors, **where)
    assert firsts(tffair.search(probes=vectors[0], strangers=vectors[4:], **where)) == ["me"]


def test_one_name_under_two_folders_is_asked_about(model, make_images, tmp_path):
    where = {"gallery": tmp_path / "gallery"}
    names = ["north/ann", "north/bob", "north/cy", "south/ann", "south/di", "south/ed"]
    folder = make_images([f"{name}/1.png" for name in names], (48, 48))
    with pytest.raises(InputError, match="--layout=place/person"):
        tffair.enrol(data=folder, **where, **model)
    tffair.enrol(data=folder, layout="place/person", **where, **model)
    assert tffair.erase(identity="ann", **where) == 2


def test_an_answer_about_one_placeholder_is_none_about_another(tmp_path):
    labels, vectors, _ = people(4)
    labels.loc[1:2, "identity"] = ["Unknown", "N/A"]
    with pytest.raises(InputError, match="add --missing=Unknown,N/A"):
        enrol({"gallery": tmp_path}, labels, vectors, missing="Unknown")


def test_folders_that_may_be_departments_are_asked_about(model, make_images, tmp_path):
    names = ["Sales/Ann Lee", "Sales/John Smith", "IT/Bob Ray", "IT/John Smith"]
    folder = make_images([f"{name}.png" for name in names], (48, 48))
    where = {"gallery": tmp_path / "gallery"}
    for command, flags in ((tffair.enrol, where), (tffair.evaluate, {})):
        with pytest.raises(InputError, match=r"--layout=group/person\.jpg"):
            command(data=folder, **flags, **model)
    tffair.enrol(data=folder, layout="group/person.jpg", **where, **model)
    assert who(where, model, *(folder / f"{name}.png" for name in names)) == names


def test_a_file_of_another_type_replaces_one_that_is_gone(where, model, photographs):
    folder, right, other = photographs
    tffair.enrol(data=folder, **where, **model)
    wrong = (folder / "ann/1.png").rename(folder.parent / "wrong.png")
    shutil.copy(right, folder / "ann/1.bmp")
    shutil.copy(other, folder / "ann/2.bmp")
    tffair.enrol(data=folder, **where, **model)
    assert who(where, model, wrong, right, other, folder / "ann/2.png") == ["", "ann", "ann", "ann"]


def test_a_face_that_stays_because_its_correction_is_unusable_is_named(where, model, photographs, capsys):
    folder, *_ = photographs
    tffair.enrol(data=folder, **where, **model)
    Image.new("RGB", (48, 48), "grey").save(folder / "bob/1.png")
    tffair.enrol(data=folder, **where, **model)
    assert "which stays, such as one of 'bob'" in capsys.readouterr().err


def test_a_corrected_export_replaces_the_rows_that_it_corrects(where, tmp_path):
    labels, vectors, probes = people(13)
    table = pd.DataFrame({"id": range(12), "name": labels["identity"][:12]})
    for file, rows in (("monday.csv", range(12)), ("tuesday.csv", [12, *range(1, 12)])):
        table.assign(embedding=[str(vectors[row].tolist()) for row in rows]).to_csv(tmp_path / file)
        tffair.enrol(embeddings=tmp_path / file, metric="cosine", **where)
    assert firsts(tffair.search(probes=probes[[0, 12]], threshold=0.9, **where)) == ["", "p00000-"]


def test_two_people_under_one_name_are_pointed_out(where, capsys):
    labels, vectors, probes = people(30)
    enrol(where, labels, vectors)
    enrol(where, labels, probes)
    assert "unlike_faces" not in capsys.readouterr().err
    enrol(where, labels[3:4], people(1, seed=1)[1])
    assert "Under 1 name, one face matches the others no better" in (said := capsys.readouterr().err)
    assert "'p00003-'" in said


def test_a_name_that_is_nearly_right_gets_a_hint_and_an_apostrophe_needs_none(where):
    _, vectors, _ = people(3)
    enrol(where, pd.DataFrame({"identity": ["Sean O'Brien", "100.0", "José"]}), vectors)
    for asked, stored in (("100", "100.0"), ("jose", "José")):
        with pytest.raises(InputError, match=f"it has '{stored}'"):
            tffair.erase(identity=asked, **where)
    assert tffair.erase(identity="Sean O\u2019Brien", **where) == 1


def test_an_image_in_memory_finds_what_its_file_finds(model, photographs):
    folder, file, _ = photographs
    searcher = tffair.load_gallery(folder, threshold=0.9, **model)
    for image in (file.read_bytes(), Image.open(file), np.asarray(Image.open(file))):
        found, expected = (searcher.search(each)["candidates"] for each in (image, file))
        pd.testing.assert_frame_equal(found.drop(columns="probe"), expected.drop(columns="probe"))


def test_an_open_gallery_opens_its_detector_once_and_each_call_has_its_own_notes(
    model, photographs, tmp_path, monkeypatch
):
    folder, file, _ = photographs
    opened = []
    bystanders = iter([1, 0, 1])
    monkeypatch.setattr(
        "tffair.inference.face_model.open_detector", lambda *_: opened.append(1) or "a detector"
    )
    monkeypatch.setattr(
        faces,
        "locate",
        lambda *_: mock.Mock(points=TEMPLATE, turns=0, has_rival=False, bystanders=next(bystanders)),
    )
    tffair.enrol(gallery=tmp_path / "gallery", data=folder, **model)
    flags = {**model, "aligned": None, "align": True, "guards": False, "threshold": 0.9}
    with tffair.load_gallery(tmp_path / "gallery", **flags) as gallery:
        results = [gallery.search(each) for each in (file.read_bytes(), file.read_bytes(), file)]
    notes = [[note[:4] for note in each["warnings"] if note.code == "bystanders"] for each in results]
    assert (len(opened), notes) == (1, [["1 of"], [], ["1 of"]])


def test_enrolling_an_old_gallery_again_decodes_each_photograph_once(model, photographs, tmp_path):
    folder, *_ = photographs
    tffair.enrol(gallery=tmp_path / "old", data=folder, **model)
    with mock.patch.object(Image, "open", wraps=Image.open) as opening:
        assert tffair.enrol(gallery=tmp_path / "new", data=tmp_path / "old", **model) == 3
    assert opening.call_count == 3


@pytest.mark.parametrize("stored", ["O'NEIL, zoe", "Staff/Zo\u00eb", "\uff3a\uff4f\uff45", "z-o-e.0", "%_\\"])
def test_a_store_finds_the_names_that_are_spelled_like_a_given_one(where, stored):
    labels, vectors, _ = people(30)
    labels.loc[7, "identity"] = stored
    enrol(where, labels, vectors)
    with open_store(where["gallery"], TableSettings(where.get("table"))) as store:
        assert stored in store.names_like([loose_spelling(stored)])
        assert store.names_like(["P-00003"]) in (["p00003-"], ["p00003-", stored], [stored, "p00003-"])
