"""Two impostors who share a cover must not match through it."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import tffair
from tests.debiasing.blots import covered, encoded, photographs, save_encoder
from tffair.audit.inputs.sources import Photographs
from tffair.images.conditions import CONDITIONS
from tffair.images.decoding import picture
from tffair.images.faces import DegradedFace, FaceSettings

pytestmark = pytest.mark.slow

FMR = 0.01


def rates(model, probes, entries):
    accepted = model.embed(probes)["probe"] @ model.embed(entries)["gallery"].T >= model.threshold
    people = np.arange(len(probes)) // 3
    same = people[:, None] == people
    return accepted[~same].mean(), 1 - accepted[same & ~np.eye(len(same), dtype=bool)].mean()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A flat folder without any label, an encoder, and the run that debias makes of the two."""
    folder = tmp_path_factory.mktemp("site")
    (folder / "photos").mkdir()
    for number, pixels in enumerate(photographs(300, seed=1)):
        Image.fromarray(pixels).save(folder / f"photos/{number:03}.png")
    save_encoder(folder / "a.onnx")
    flags = {"metric": "cosine", "fmr": FMR, "align": False, "guards": False}
    return folder, tffair.debias(model=folder / "a.onnx", data=folder / "photos", out=folder / "run", **flags)


def test_a_shared_cover_is_discounted_and_genuine_users_hardly_pay(site, tmp_path, without_pages):
    folder, report = site
    stored = encoded(photographs(300, seed=1))
    blind = tffair.debias(embeddings=stored, metric="cosine", fmr=FMR, out=tmp_path / "run")
    assert "conditions_not_covered" in set(blind["note_codes"]) - set(report["note_codes"])

    clear = photographs(80, seed=2)
    before = [tffair.load(tmp_path / "run"), encoded(covered(clear)), encoded(clear)]
    after = [tffair.load(folder / "run", align=False, guards=False), list(covered(clear)), list(clear)]
    (was, was_clear), (now, now_clear) = (
        (rates(model, both, both), rates(model, plain, plain)) for model, both, plain in (before, after)
    )
    assert was[0] > 10 * FMR
    assert now[0] < 2 * FMR
    assert now_clear[0] < FMR
    assert now_clear[1] < was_clear[1] + 0.03


def test_the_stated_rate_is_that_of_the_worst_condition_where_both_faces_show_one(site, monkeypatch):
    """A discount that is too gentle leaves the cover far above the target, and the stated rate says so."""
    folder, _ = site
    monkeypatch.setattr("tffair.debiasing.condition_discount._STEEPNESSES", np.array([0.3, 0.4]))
    flags = {"metric": "cosine", "fmr": FMR, "align": False, "guards": False}
    report = tffair.debias(model=folder / "a.onnx", data=folder / "photos", out=folder / "gentle", **flags)
    assert "conditions_above_target" in report["note_codes"]

    (folder / "labels.csv").write_text(
        "path,identity\n" + "".join(f"photos/{n:03}.png,p{n // 3}\n" for n in range(90))
    )
    audit = tffair.evaluate(model=folder / "gentle", data=folder / "labels.csv", align=False, guards=False)
    assert "run_misses_conditions" in audit["note_codes"]

    model = tffair.load(folder / "gentle", force=True)
    clear = photographs(100, seed=2)[::3]
    first, second = np.triu_indices(len(clear), 1)
    both, one = (
        model.compare(encoded(covered(clear))[first], encoded(others)[second])
        for others in (covered(clear), clear)
    )
    assert both["decision"].mean() > 5 * FMR
    assert np.mean(both["stranger_rate"] <= FMR) < 2 * FMR
    assert np.mean(one["stranger_rate"] <= FMR) < 2 * FMR
    pair = model.compare_enrolled(*encoded(covered(clear))[[first[0], second[0]]])
    assert pair["stranger_rate"] == pytest.approx(both["stranger_rate"][0], rel=1e-3)


def test_the_report_has_each_condition_and_no_fnmr(site):
    folder, report = site
    conditions = pd.json_normalize(list(report["debias"]["conditions"].values()))
    assert {"mask", "sunglasses"} <= report["debias"]["conditions"].keys() <= CONDITIONS.keys()
    assert conditions["before.fmr"].max() > 5 * conditions["after.fmr"].max()
    assert report["operating_points"][0].get("fnmr") is None
    assert "sunglasses" in (folder / "run/report.html").read_text()


def test_an_export_has_the_discount(site, tmp_path):
    folder, _ = site
    faces = list(covered(photographs(4, seed=3)))
    export = tffair.export(run=folder / "run", out=tmp_path / "fair.onnx")
    run, exported = (
        tffair.load(each, align=False, guards=False).score(faces[0], faces)
        for each in (folder / "run", export)
    )
    np.testing.assert_allclose(exported, run, atol=1e-3)


def test_a_run_that_is_fitted_again_on_embeddings_keeps_the_discount(site, tmp_path, without_pages):
    stored = encoded(photographs(300, seed=4))
    report = tffair.debias(model=site[0] / "run", embeddings=stored, fmr=FMR, out=tmp_path / "run")
    assert "conditions_carried_over" in report["note_codes"]
    faces = list(covered(photographs(80, seed=2)))
    assert rates(tffair.load(tmp_path / "run", align=False, guards=False), faces, faces)[0] < 3 * FMR


@pytest.mark.parametrize("count", [20, 50])
def test_fewer_photographs_than_dimensions_are_enough(site, tmp_path, without_pages, count):
    files = sorted((site[0] / "photos").iterdir())[: 3 * count : 3]
    flags = {"metric": "cosine", "fmr": FMR, "align": False, "guards": False}
    report = tffair.debias(model=site[0] / "a.onnx", data=files, out=tmp_path / "run", **flags)
    assert "condition" in report["debias"]["parts"]
    faces = list(photographs(80, seed=2))
    fmr, fnmr = rates(tffair.load(tmp_path / "run", align=False, guards=False), faces, faces)
    assert fmr < 1.5 * FMR and fnmr < 0.5


def test_a_broken_file_names_the_flag_that_skips_it(site, tmp_path):
    (tmp_path / "broken.png").write_text("no image")
    files = [*sorted((site[0] / "photos").iterdir()), tmp_path / "broken.png"]
    with pytest.raises(tffair.InputError, match=r"broken\.png.*--skip_unreadable"):
        tffair.debias(model=site[0] / "a.onnx", data=files, align=False, out=tmp_path / "run")


@pytest.mark.parametrize("name", CONDITIONS)
def test_a_condition_changes_a_face_and_repeats_with_its_seed(name):
    face = Image.fromarray(photographs(1, seed=0)[0]).resize((112, 112))
    first, again, other = (np.array(CONDITIONS[name](face, np.random.default_rng(n))) for n in (0, 0, 1))
    assert (first.shape, first.dtype) == ((112, 112, 3), np.uint8)
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other) and not np.array_equal(first, face)


def test_degraded_copies_keep_their_order_and_each_photograph_is_read_once(site, monkeypatch):
    folder, _ = site
    model = tffair.load(folder / "a.onnx", metric="cosine").model
    source = Photographs(model, model.reader(FaceSettings(align=False, guards=False)))
    files = [str(folder / f"photos/{number:03}.png") for number in (5, 1, 5, 3, 1, 5)]
    copies = [
        DegradedFace(file, lambda face, turn=turn: face.rotate(10 * turn)) for turn, file in enumerate(files)
    ]
    expected = encoded(np.array([each.fault(Image.open(each.path)) for each in copies]))
    read = mock.Mock(wraps=picture)
    monkeypatch.setattr("tffair.images.faces.picture", read)
    np.testing.assert_allclose(source.degraded(copies).rows, expected, atol=1e-3)
    assert read.call_count == 3
