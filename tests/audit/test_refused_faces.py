"""The audit counts the faces that the guards refuse, and the rejections that they cause."""

import itertools

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import tffair
from tffair.data.crop_format import TEMPLATE
from tffair.data.index import Index

FLAGS = {"metric": "cosine", "input_size": 4}


def flatten(batch):
    return batch.reshape(len(batch), -1)


@pytest.fixture
def table(make_images):
    """Twelve people with two to five images. Three of group b's are dark, and one of group a's is blank."""
    rows = [(f"p{n}/{image}.png", f"p{n}", "ab"[n % 2]) for n in range(12) for image in range(2 + n % 4)]
    table = pd.DataFrame(rows, columns=["path", "identity", "group"])
    folder = make_images(table["path"], (120, 120))
    for path, level in {"p1/0.png": 5, "p3/0.png": 5, "p3/1.png": 5, "p0/0.png": 200}.items():
        Image.new("RGB", (120, 120), (level,) * 3).save(folder / path)
    return table.assign(path=[str(folder / path) for path in table["path"]])


def recounted(table, arrays, by_people):
    """Pair by pair, with a pair that lacks a vector counted as rejected."""
    vectors = dict(zip(arrays["path"], arrays["embedding"], strict=True))
    rejected = [
        [
            a not in vectors or b not in vectors or vectors[a] @ vectors[b] < 0
            for a, b in itertools.combinations(paths, 2)
        ]
        for _, paths in table.groupby("identity")["path"]
    ]
    return np.mean(list(map(np.mean, rejected)) if by_people else np.concatenate(rejected))


@pytest.mark.parametrize("weight", ["pairs", "people"])
def test_refusals_are_counted_by_group_from_images_and_from_their_saved_vectors(
    table, weight, tmp_path, capsys
):
    arrays = tffair.embed(model=flatten, data=table, out=tmp_path / "e.npz", aligned=True, **FLAGS)
    asked = {"data": table, "threshold": 0, "weight": weight}
    out = tmp_path / "audit" if weight == "pairs" else None
    report = tffair.evaluate(model=flatten, out=out, aligned=True, **asked, **FLAGS)
    groups = report["refusals"]["groups"]
    assert (groups["a"]["reasons"], groups["b"]["reasons"]) == ({"flat": 1}, {"too_dark": 3})
    assert (groups["b"]["images"], report["data"]["images"]) == (24, len(table) - 4)
    (point,) = report["operating_points"]
    for name, part in point["groups"].items():
        assert part["fnmr_with_refusals"] == pytest.approx(
            recounted(table[table["group"] == name], arrays, weight == "people")
        )
    assert point["fnmr_with_refusals"] == pytest.approx(recounted(table, arrays, weight == "people"))
    assert f"The system refused {4 / len(table):.2%} of photographs" in capsys.readouterr().out
    assert out is None or "3 too_dark" in (out / "report.html").read_text()

    saved = tffair.evaluate(embeddings=tmp_path / "e.npz", metric="cosine", **asked)
    assert (saved["refusals"], saved["operating_points"]) == (report["refusals"], report["operating_points"])
    assert "other" not in saved["note_codes"] != []


def test_the_images_that_prepare_lost_count_as_rejections(table, tmp_path):
    table[Index.LANDMARKS] = TEMPLATE.ravel()
    tffair.prepare(data=table, out=tmp_path / "crops")
    report = tffair.evaluate(model=flatten, data=tmp_path / "crops", threshold=-1, **FLAGS)
    assert report["enrolment"]["reasons"] == {"too_dark": 3, "flat": 1}
    # p0 loses its one pair, p1 two of its three, and p3 seven of its ten.
    assert report["operating_points"][0]["fnmr_with_refusals"] == pytest.approx(10 / 60)


def test_a_template_needs_one_usable_image(table):
    table["template"] = table["identity"] + (table.groupby("identity").cumcount() > 0).astype(str)
    report = tffair.evaluate(model=flatten, data=table, templates=True, aligned=True, **FLAGS)
    assert (report["refusals"]["failed"], report["data"]["templates"]) == (3, 21)
