"""Vectors in each form that users keep them in give every command the result of a plain archive."""

import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import tffair
from tests.deploy.exporting.test_remedied import SHAPE, write_onnx
from tffair import InputError
from tffair.data.readers.image_sets.folders import read_folder
from tffair.training.job import prepare_job
from tffair.training.request import TrainRequest

pytestmark = pytest.mark.usefixtures("without_pages")
QUICK = {"fmr": 0.1, "post_hoc": False, "metric": "cosine"}


@pytest.fixture(scope="module")
def crowd(planted):
    table, vectors = planted(people=48, images=3)
    return table.drop(columns="age"), vectors


def plain(folder, table, vectors):
    np.savez(folder / "e.npz", path=table["path"].to_numpy(str), embedding=vectors)
    table.to_csv(folder / "labels.csv", index=False)
    return folder / "e.npz", folder / "labels.csv"


def as_text_beside_a_box(folder, table, vectors):
    box = pd.DataFrame(np.arange(4 * len(table)).reshape(-1, 4), columns=list("xywh"))
    table.join(box).assign(embedding=list(map(str, vectors.tolist()))).to_csv(
        folder / "e.csv", sep=";", index=False
    )
    return folder / "e.csv", None


def as_lists_in_parquet(folder, table, vectors):
    table.assign(embedding=vectors.tolist(), confidence=0.9).to_parquet(folder / "e.parquet")
    return folder / "e.parquet", None


def as_json_records(folder, table, vectors):
    records = table.assign(embedding=vectors.tolist()).to_dict("records")
    (folder / "e.json").write_text(json.dumps(records))
    return folder / "e.json", None


def with_its_own_labels(folder, table, vectors):
    names = {"path": "Paths", "identity": "labels", "group": "groups", "split": "Split"}
    arrays = {names[column]: table[column].to_numpy(str) for column in table}
    np.savez(folder / "e.npz", X=vectors, **{**arrays, "Split": np.char.title(arrays["Split"])})
    return folder / "e.npz", None


def with_an_array_for_each_split(folder, table, vectors):
    columns = {"X": vectors, "y": table["identity"], "group": table["group"], "path": table["path"]}
    arrays = {
        f"{name}_{split}": np.array(list(column))[table["split"] == split]
        for name, column in columns.items()
        for split in ("train", "test")
    }
    np.savez(folder / "e.npz", **arrays)
    return folder / "e.npz", None


def with_groups_spelled_in_several_ways(folder, table, vectors):
    groups = table["group"].mask(table.index % 7 == 0, table["group"].str.upper())
    groups[1] = "\N{FULLWIDTH LATIN SMALL LETTER A}\N{ZERO WIDTH SPACE}"
    return plain(folder, table.assign(group=groups), vectors)


def results(folder, form, crowd, run):
    """What each command makes of the vectors in this `form`."""
    folder.mkdir()
    file, data = form(folder, *crowd)
    counts = ("false_matches", "false_non_matches", "impostor_pairs", "genuine_pairs")
    point = tffair.evaluate(embeddings=file, data=data, **QUICK)["operating_points"][0]
    fitted = tffair.debias(embeddings=file, data=data, out=folder / "run", remedies="centre", **QUICK)
    passed = tffair.embed(model=run or folder / "run", embeddings=file, force=True)
    pair = tffair.verify(
        model=run or folder / "run", embeddings=file, images=["p2/8.png", "p3/9.png"], force=True
    )
    found = tffair.search(gallery=file, probes=crowd[1][:9], threshold=0.5, metric="cosine")["candidates"]
    flags = {"embeddings": file, "data": data, "split": "test", "keep": "last"}
    job = prepare_job(TrainRequest.of(folder / "trained", flags).recipe)
    order, trained = np.argsort(passed["path"]), np.argsort(job.train.column("path"))
    return {
        "evaluate": {name: [part[key] for key in counts] for name, part in point["groups"].items()},
        "debias": [fitted["before"]["operating_points"][0][key] for key in counts[2:]],
        "embed": passed["probe"][order].round(4).tolist(),
        "verify": round(pair["score"], 4),
        "search": found["candidate"].tolist(),
        "train": job.inputs.of(job.train)[trained].round(4).tolist(),
    }


@pytest.fixture(scope="module")
def expected(crowd, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain") / "files"
    return results(folder, plain, crowd, None), folder / "run"


@pytest.mark.parametrize(
    "form",
    [
        as_text_beside_a_box,
        as_lists_in_parquet,
        as_json_records,
        with_its_own_labels,
        with_an_array_for_each_split,
        with_groups_spelled_in_several_ways,
    ],
)
def test_every_command_reads_each_form_of_vectors(form, crowd, expected, tmp_path):
    assert results(tmp_path / "files", form, crowd, expected[1]) == expected[0]


def test_a_gallery_that_names_its_people_can_be_audited_by_itself(crowd, tmp_path):
    table, vectors = crowd
    people = {name: vectors[rows] for name, rows in table.groupby("identity").groups.items()}
    (tmp_path / "e.json").write_text(json.dumps({name: each.tolist() for name, each in people.items()}))
    (tmp_path / "people").mkdir()
    for name, each in people.items():
        np.save(tmp_path / f"people/{name}.npy", each)
    wanted = tffair.evaluate(embeddings=vectors, data=table[["identity"]], **QUICK)["operating_points"][0]
    for gallery in ("e.json", "people"):
        assert (
            tffair.evaluate(embeddings=tmp_path / gallery, **QUICK)["operating_points"][0]["fnmr"]
            == wanted["fnmr"]
        )


def test_an_archive_whose_splits_divide_each_persons_images_is_joined(crowd, tmp_path, capsys):
    table, vectors = crowd
    names, is_test = table["identity"].to_numpy(str), table.index % 3 == 0
    np.savez(tmp_path / "e.npz", vectors[~is_test], names[~is_test], vectors[is_test], names[is_test])
    assert tffair.evaluate(embeddings=tmp_path / "e.npz", **QUICK)["data"]["images"] == len(table)
    assert "[splits_of_images]" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("metric", "threshold"), [({"metric": "cosine", "distances": True}, 0.5), ({"metric": "euclidean_l2"}, 1)]
)
def test_other_libraries_distances_decide_as_the_cosine_does(metric, threshold, crowd, tmp_path):
    """Both thresholds stand for a cosine of 0.5."""
    table, vectors = crowd
    model, cosine = write_onnx(tmp_path / "a.onnx"), {"metric": "cosine", "threshold": 0.5}
    given = {**metric, "threshold": threshold}
    found, wanted = (
        tffair.search(gallery=vectors, probes=vectors[:9], **flags)["candidates"] for flags in (given, cosine)
    )
    assert found["candidate"].tolist() == wanted["candidate"].tolist()
    cosines = wanted["score"].clip(upper=1)
    np.testing.assert_allclose(
        found["score"], 1 - cosines if "distances" in metric else np.sqrt(2 - 2 * cosines), atol=1e-3
    )
    found, wanted = (tffair.load(model, **flags) for flags in (given, cosine))
    decisions = found.decide(found.rescore(vectors[0], vectors))
    assert decisions.tolist() == wanted.verify(vectors[0], vectors).tolist()
    assert 1 < decisions.sum() < len(table)


def score_table(mark, sign=1):
    rng = np.random.default_rng(0)
    same = np.arange(400) % 2
    scores = (0.5 + sign * 0.4 * (same - 0.5) + rng.normal(0, 0.08, 400)).astype(object)
    scores[:20] = mark
    return pd.DataFrame({"score": scores, "same": same, "group": np.where(np.arange(400) < 200, "a", "b")})


@pytest.mark.parametrize(
    ("mark", "sign"),
    [
        (-1, -1),
        (9999, -1),
        (1.7976931348623157e308, -1),
        (-1, 1),
        (-999, 1),
        ("nan", 1),
        ("error", 1),
        ("inf", -1),
    ],
)
def test_a_failed_comparison_never_counts_as_a_score(mark, sign, tmp_path):
    table = score_table(mark, sign)
    table.to_csv(tmp_path / "scores.csv", index=False)
    flags = {"threshold": 0.5, "distances": sign < 0}
    with pytest.raises(InputError, match=r"comparison that failed.*--failed="):
        tffair.evaluate(scores=tmp_path / "scores.csv", **flags)
    report = tffair.evaluate(scores=tmp_path / "scores.csv", failed=str(mark), **flags)
    point = report["operating_points"][0]
    clean = tffair.evaluate(scores=table[20:].astype({"score": float}), **flags)["operating_points"][0]
    assert (point["fmr"], point["fnmr"]) == (clean["fmr"], clean["fnmr"])
    assert point["groups"]["a"]["fnmr_with_refusals"] == pytest.approx(
        (clean["groups"]["a"]["false_non_matches"] + 10) / 100
    )
    assert "failed_comparisons" in report["note_codes"]


def test_a_zero_among_real_scores_is_a_mark_but_a_copys_perfect_score_is_not():
    table = score_table(0.0).astype({"score": float})
    table.loc[20:, "score"] -= 0.3
    with pytest.raises(InputError, match="20 pairs have the score 0,"):
        tffair.evaluate(scores=table)
    assert tffair.evaluate(scores=table, failed="")["data"]["pairs"] == 400
    copies = score_table(0.0, -1).astype({"score": float})
    copies["score"] = copies["score"].abs()
    assert tffair.evaluate(scores=copies, distances=True)["data"]["pairs"] == 400


def test_bfws_folders_give_race_and_gender(make_images):
    groups = ["asian_females", "asian_males", "white_females", "white_males"]
    folder = make_images(
        [f"{group}/n{n}{person}/1.jpg" for n, group in enumerate(groups) for person in range(3)]
    )
    table = read_folder(folder).table.drop_duplicates("group")
    assert table["race"].tolist() == ["asian", "asian", "white", "white"]
    assert table["gender"].tolist() == ["female", "male"] * 2


def test_saved_vectors_with_their_model_give_an_export_that_takes_images(crowd, tmp_path):
    table, vectors = crowd
    for path, pixels in zip(table["path"], (128 + 20 * vectors).clip(0, 255).astype(np.uint8), strict=True):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        Image.fromarray(pixels.reshape(SHAPE)).save(tmp_path / path)
    table.to_csv(tmp_path / "labels.csv", index=False)
    flags = {"model": write_onnx(tmp_path / "a.onnx"), "data": tmp_path / "labels.csv"}
    arrays = tffair.embed(**flags)
    np.savez(tmp_path / "theirs.npz", path=arrays["path"], embedding=3 * arrays["embedding"])
    flags |= {"embeddings": tmp_path / "theirs.npz", **QUICK}

    with pytest.raises(InputError, match="gives other vectors for these images"):
        tffair.debias(out=tmp_path / "run", input_order="bgr", **flags)
    tffair.debias(out=tmp_path / "run", remedies="centre", **flags)
    exported = tffair.load(
        tffair.export(run=tmp_path / "run", out=tmp_path / "fair.onnx", force=True), force=True, align=False
    )
    images = [tmp_path / path for path in arrays["path"][:4]]
    of_vectors = tffair.load(tmp_path / "run", force=True).score(
        arrays["embedding"][0], arrays["embedding"][:4]
    )
    np.testing.assert_allclose(exported.score(images[0], images), of_vectors, atol=1e-4)
    assert tffair.evaluate(**flags)["model"]["kind"] == "ONNX"
