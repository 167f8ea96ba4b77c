import numpy as np
import pandas as pd
import pytest
from PIL import Image

import tffair
from tffair.audit.inputs.templates import Templates
from tffair.data.crop_format import TEMPLATE
from tffair.data.readers.image_sets.manifest import read_manifest
from tffair.matching import metrics
from tffair.matching.metrics import COSINE, EUCLIDEAN, unit_rows


def test_the_worked_example():
    table = {
        "identity": list("aaa"),
        "template": list("ttt"),
        "media": ["video", "video", ""],
        "quality": [1, 0.5, 1],
    }
    templates, vectors = (
        Templates.of(read_manifest(table, labels_only=True)),
        np.array([[3, 0], [0, 4], [0, 2]]),
    )
    for given, expected in ((vectors, [0.447214, 0.894427]), (unit_rows(vectors), [0.371391, 0.928477])):
        np.testing.assert_allclose(
            templates.pool(np.arange(1), given.__getitem__, COSINE), [expected], atol=1e-6
        )
    np.testing.assert_allclose(templates.pool(np.arange(1), np.ones((3, 2)).__getitem__, EUCLIDEAN), [[1, 1]])


@pytest.fixture
def faces(rng):
    """30 people with three templates of four images, and each template's embedding by plain loops."""
    row = np.arange(360)
    table = pd.DataFrame(
        {"identity": row // 12, "template": row // 4 + 100, "media": row // 4 * 2 + (row % 4 == 0)}
    )
    table = table.assign(quality=rng.uniform(0.2, 1, 360).round(3), group=np.where(row // 12 % 2, "f", "m"))
    x = (rng.normal(size=(30, 8))[row // 12] + 2 * rng.normal(size=(360, 8))).astype(np.float32)
    weighted = pd.DataFrame(x * table[["quality"]].to_numpy())
    pooled = weighted.groupby([table["template"], table["media"]]).mean().groupby("template").sum()
    return table, x, unit_rows(pooled.to_numpy())


def test_templates_are_audited_as_their_pooled_embeddings_are(faces):
    table, x, pooled = faces
    ours = tffair.evaluate(embeddings=x, data=table, templates=True, threshold=0.5)
    labels = table.drop_duplicates("template").rename(columns={"template": "path"})
    theirs = tffair.evaluate(embeddings=pooled, data=labels, threshold=0.5)
    assert ours["data"]["templates"] == 90
    for key, rates in (("operating_points", ("fmr", "fnmr")), ("open_set", ("fpir", "fnir"))):
        assert [ours[key][0]["groups"]["f"][rate] for rate in rates] == [
            theirs[key][0]["groups"]["f"][rate] for rate in rates
        ]


@pytest.mark.parametrize(
    ("change", "listed", "message"),
    [
        ({"identity": 29}, "", "template '100' has images of two people, '29' and '0'"),
        ({"template": ""}, "", "row 1 has no template"),
        ({"quality": -1}, "", "template '100' has the quality '-1"),
        ({}, "100 101 1\n100 999 0\n", "line 2: the template '999' is not in"),
        ({}, "100,101,1\n100,110,1\n", "line 2: the label '1' contradicts the identities"),
    ],
)
def test_a_faulty_template_or_pair_is_named(faces, change, listed, message, tmp_path):
    table = faces[0].astype(object)
    table.loc[0, list(change)] = list(change.values())
    (tmp_path / "pairs.txt").write_text(listed)
    with pytest.raises(tffair.InputError, match=message):
        tffair.evaluate(
            embeddings=faces[1], data=table, templates=True, pairs=tmp_path / "pairs.txt" if listed else None
        )


def test_a_long_list_is_scored_by_blocks_of_the_matrix(rng, monkeypatch):
    x, (first, second) = unit_rows(rng.normal(size=(50, 4))), rng.integers(50, size=(2, 300))
    expected = COSINE.of_pairs(x, first, second)
    monkeypatch.setattr(metrics, "_LONG_LIST", 0)
    monkeypatch.setattr(metrics, "_BLOCK_SCORES", 500)
    monkeypatch.setattr(COSINE, "rowwise", None)
    np.testing.assert_allclose(COSINE.of_pairs(x, first, second), expected)


def write_ijb_c(root, table, stem="ijbc", galleries=("G1", "G2")):
    (meta := root / "meta").mkdir(parents=True)
    table, text = (
        table.assign(name=[f"{n + 1}.jpg" for n in table.index]),
        {"sep": " ", "header": False, "index": False},
    )
    table[["name", "template", "media"]].to_csv(meta / f"{stem}_face_tid_mid.txt", **text)
    points = pd.DataFrame(np.tile(TEMPLATE.ravel(), (len(table), 1)))
    pd.concat([table["name"], points, table["quality"]], axis=1).to_csv(
        meta / f"{stem}_name_5pts_score.txt", **text
    )
    is_entry, named = table["template"] % 3 == 1, table[["template", "identity", "name"]]
    named = named.set_axis(["TEMPLATE_ID", "SUBJECT_ID", "FILENAME"], axis=1)
    for half, name in enumerate(galleries):
        named[is_entry & (table["identity"] // 15 == half)].to_csv(
            meta / f"{stem}_1N_gallery_{name}.csv", index=False
        )
    named[~is_entry].to_csv(meta / f"{stem}_1N_probe_mixed.csv", index=False)
    pairs = [(100 + a, 100 + b, int(a // 3 == b // 3)) for a in range(0, 90, 3) for b in range(90) if b % 3]
    pd.DataFrame(pairs).to_csv(meta / f"{stem}_template_pair_label.txt", **text)
    return np.array(pairs)


@pytest.mark.parametrize(
    ("stem", "galleries"), [("ijbc", ("G1", "G2")), ("ijbb", ("S1", "S2")), ("ijbc", ())]
)
def test_a_miniature_of_ijb_b_or_c(faces, stem, galleries, tmp_path):
    table, x, pooled = faces
    first, second, same = write_ijb_c(tmp_path, table, stem, galleries).T
    report = tffair.evaluate(embeddings=x, data=tmp_path, threshold=0.5)
    accepted, point = (
        (pooled[first - 100] * pooled[second - 100]).sum(axis=1) >= 0.5,
        report["operating_points"][0],
    )
    assert (point["fmr"], 1 - point["fnmr"]) == pytest.approx(
        (accepted[same == 0].mean(), accepted[same == 1].mean())
    )
    assert report["data"]["people"] == 30
    if galleries:
        scores = np.delete(pooled, np.s_[::3], axis=0) @ pooled[::3].T
        non_mated = np.r_[scores[30:, :15].max(axis=1), scores[:30, 15:].max(axis=1)]
        assert report["open_set"][0]["fpir"] == pytest.approx(np.mean(non_mated >= 0.5))
        assert (report["searching"]["gallery"]["galleries"], report["searching"]["gallery"]["people"]) == (
            2,
            15,
        )


def write_ijb_a(root, table):
    """Two splits, in which one number is another person's template."""
    boxes = {
        "FACE_X": 4,
        "FACE_Y": 2,
        "FACE_WIDTH": 20,
        "FACE_HEIGHT": 24,
        "RIGHT_EYE_X": "",
        "GENDER": table["identity"] % 2,
    }
    named = pd.DataFrame({"TEMPLATE_ID": table["template"], "SUBJECT_ID": table["identity"]})
    named = named.assign(
        FILE=[f"img/{n}.png" for n in table.index], MEDIA_ID=table["media"], SIGHTING_ID=0, **boxes
    )
    for split, own in enumerate(
        (named[:240], named[120:].assign(TEMPLATE_ID=named["TEMPLATE_ID"] - 30)), start=1
    ):
        pairs, searches = (root / f"IJB-A_{kind}_sets/split{split}" for kind in ("11", "1N"))
        for folder in (pairs, searches):
            folder.mkdir(parents=True)
        own.to_csv(pairs / f"verify_metadata_{split}.csv", index=False)
        listed = pd.DataFrame([(100 + a, 100 + b) for a in range(0, 60, 3) for b in range(60) if b % 3])
        listed.to_csv(pairs / f"verify_comparisons_{split}.csv", index=False, header=False)
        is_entry = (own["TEMPLATE_ID"] % 3 == 1) & (own["TEMPLATE_ID"] < 145)
        own[is_entry].to_csv(searches / f"search_gallery_{split}.csv", index=False)
        own[~is_entry].to_csv(searches / f"search_probe_{split}.csv", index=False)
    return listed.to_numpy().T - 100


def test_a_miniature_of_ijb_a_averages_its_splits(faces, tmp_path):
    table, x, _ = faces
    first, second = write_ijb_a(tmp_path, table)
    pooled = unit_rows(
        pd.DataFrame(x)
        .groupby([table["template"], table["media"]])
        .mean()
        .groupby("template")
        .sum()
        .to_numpy()
    )
    stored = {"path": [f"img/{n}.png" for n in table.index], "embedding": x}
    report = tffair.evaluate(embeddings=stored, data=tmp_path, fmr=0.1, group_by="gender")
    same, fnmrs = first // 3 == second // 3, []
    for own in (pooled[:60], pooled[30:]):
        scores = (own[first] * own[second]).sum(axis=1)
        fnmrs.append(np.mean(scores[same] <= np.sort(scores[~same])[::-1][76]))
    assert report["folds"] == [
        pytest.approx(
            {"target_fmr": 0.1, "folds": 2, "fnmr": np.mean(fnmrs), "fnmr_std": np.std(fnmrs, ddof=1)}
        )
    ]
    assert (report["open_set"][0]["mated_searches"], report["open_set"][0]["non_mated_searches"]) == (60, 30)
    assert "identification" not in report


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a", "c"])
def test_a_prepared_miniature_is_audited_through_a_model(faces, name, rng, tmp_path):
    root, table = tmp_path / "ijb", faces[0]
    (write_ijb_a if name == "a" else write_ijb_c)(root, table)
    (folder := root / ("img" if name == "a" else "loose_crop")).mkdir()
    for n in table.index:
        picture = Image.fromarray(rng.integers(256, size=(4, 4, 3), dtype=np.uint8))
        picture = picture.resize((112, 112), Image.Resampling.NEAREST)
        picture.save(folder / (f"{n}.png" if name == "a" else f"{n + 1}.jpg"))
    assert tffair.prepare(data=root, out=tmp_path / "aligned", detect=False, guards=False)["failed"] == 0
    flags = {
        "data": tmp_path / "aligned",
        "threshold": 0.2,
        "metric": "cosine",
        "templates": True,
    }
    flags["pairs"] = root if name == "a" else root / "meta/ijbc_template_pair_label.txt"

    def model(images):
        return np.asarray(images)[:, ::40, ::40, 0].reshape(len(images), -1)

    paths = pd.read_csv(tmp_path / "aligned/labels.csv")["path"].unique()
    assert len(paths) == 360
    pixels = np.stack([Image.open(tmp_path / "aligned" / path) for path in paths]) / 127.5 - 1
    ours, saved = (
        tffair.evaluate(**each, **flags)
        for each in (
            {"model": model, "guards": False},
            {"embeddings": {"path": paths, "embedding": model(pixels)}},
        )
    )
    assert ours["operating_points"][0]["fmr"] == pytest.approx(saved["operating_points"][0]["fmr"], abs=0.01)
    assert ours["open_set"][0]["non_mated_searches"] == (30 if name == "a" else 60)
