"""With --group_use=known, a face whose group is missing or unknown is treated as the strictest group is."""

import itertools
import json
import shutil

import numpy as np
import pytest
import tensorflow as tf

import tffair
from tests.deploy.exporting.batches import onnx_caller, signature_caller
from tffair import InputError
from tffair.inference.metadata import METADATA

pytestmark = pytest.mark.slow

FMR = 0.01
UNKNOWN = [None, float("nan"), "", " ", "c", 7, -1, b"a"]


def fit(planted, folder, **flags):
    """Group b's impostors score far higher than group a's. Gives the run, and group b's test people."""
    table, vectors = planted(people=320)
    flags = {"group_use": "known", "remedies": "known_shift", "metric": "cosine", "post_hoc": False, **flags}
    report = tffair.debias(embeddings=vectors, data=table, fmr=FMR, out=folder / "run", **flags)
    assert report["debias"]["group_use"] == "known"
    rows = ((table["split"] == "test") & (table["group"] == "b")).to_numpy()
    return folder / "run", table[rows], vectors[rows]


@pytest.fixture(scope="module")
def known(planted, tmp_path_factory):
    return fit(planted, tmp_path_factory.mktemp("known"))


def every_score(model, vectors, group, other_group):
    return model.embed(vectors, group)["probe"] @ model.embed(vectors, other_group)["gallery"].T


@pytest.mark.parametrize("unknown", UNKNOWN, ids=repr)
def test_an_unknown_group_scores_as_the_strictest_in_every_method(known, unknown):
    run, _, vectors = known
    model = tffair.load(run)
    ways = {
        "score": lambda group: model.score(vectors[0], vectors[1:4], group, group),
        "a list": lambda group: model.score(vectors[:3], vectors[3:6], [group, "b", group], "a"),
        "rescore": lambda group: model.rescore(vectors[0], vectors[1:4], "a", group),
        "pooled": lambda group: model.compare_enrolled(vectors[0], vectors[1:4], group, group)["score"],
    }
    for name, score in ways.items():
        assert np.max(score("a") - score("b")) > 0.01
        np.testing.assert_allclose(score(unknown), score("b"), atol=1e-5, err_msg=name)


def test_an_audit_without_groups_keeps_the_target_and_says_why_more_are_rejected(known, capsys):
    run, table, vectors = known
    for labels in (table.drop(columns="group"), table.assign(group="c")):
        point = tffair.evaluate(model=run, embeddings=vectors, data=labels)["operating_points"][0]
        assert 0 < point["fmr"] < 1.25 * FMR
        assert capsys.readouterr().err.count("[unknown_groups]") == 1


def test_with_stretches_an_unknown_group_matches_no_more_than_any_other(planted, tmp_path):
    run, _, vectors = fit(planted, tmp_path, fpir=0.05)
    model = tffair.load(run)
    assert np.ptp(model.model.fitted.parts[-1].stretches) > 0.05
    unknown = every_score(model, vectors, None, None)
    thresholds = [model.threshold, model.search_threshold, tffair.load(run, fmr=0.1).threshold]
    for groups, threshold in itertools.product(itertools.product("ab", repeat=2), thresholds):
        accepted = unknown >= threshold
        assert accepted.any() and (every_score(model, vectors, *groups)[accepted] >= threshold - 1e-5).all()


@pytest.mark.parametrize(
    ("format", "groups"),
    [("onnx", [1, -1, -2, -3, 2, 3, 2**40]), ("savedmodel", ["b", "", "c", "A", "nan", "None", "0"])],
)
def test_an_export_gives_an_unknown_group_the_strictest_shift(known, tmp_path, format, groups):
    run, _, vectors = known
    export = tffair.export(run=run, format=format, out=tmp_path)
    if format == "onnx":
        embed, verify = onnx_caller(export), onnx_caller(export.with_name("model.verify.onnx"))
    else:
        signatures = tf.saved_model.load(str(export)).signatures
        embed, verify = (signature_caller(signatures[name]) for name in ("serving_default", "verify"))
    groups = np.array(groups)
    one, other = (vectors[[row] * len(groups)] for row in (0, 5))
    strictest = tffair.load(run).score(one, other, "b", "b")

    probes = embed({"embedding": one, "group": groups})["probe"]
    galleries = embed({"embedding": other, "group": groups})["gallery"]
    pairs = verify({"embedding_a": one, "embedding_b": other, "group_a": groups, "group_b": groups})
    for scores in (np.sum(probes * galleries, axis=1), pairs["score"], tffair.load(export).score(one, other)):
        np.testing.assert_allclose(scores, strictest, atol=1e-4)


def test_an_export_that_would_give_no_shift_refuses_an_unknown_group(known, tmp_path):
    run, _, vectors = known
    export = shutil.copytree(tffair.export(run=run, format="savedmodel", out=tmp_path), tmp_path / "earlier")
    metadata = json.loads((export / METADATA).read_text())
    del metadata["takes_unknown_groups"]
    (export / METADATA).write_text(json.dumps(metadata))
    model = tffair.load(export)
    assert model.verify(vectors[0], vectors[0], "b", "b").all()
    with pytest.raises(InputError, match="export its run again"):
        model.verify(vectors[0], vectors[0], "b", "")


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize(
    ("entries", "probes", "scored_as"), [("a", None, "ab"), ("c", "a", "bb"), ("a", "a", "aa")]
)
def test_a_search_is_never_milder_than_those_that_set_its_threshold(
    known, tmp_path, is_stored, entries, probes, scored_as
):
    run, table, vectors = known
    labels = table[["identity"]].assign(group=entries)
    if is_stored:
        tffair.enrol(gallery=tmp_path / "gallery", embeddings=vectors, data=labels, model=run)
        gallery = tffair.load_gallery(tmp_path / "gallery", model=run)
    else:
        gallery = tffair.load_gallery(vectors, gallery_labels=labels, model=run)
    found = gallery.search(vectors[:4], probes and labels[:4].assign(group=probes))["candidates"]
    expected = tffair.load(run).score(vectors[:4], vectors[:4], *scored_as)
    np.testing.assert_allclose(found.groupby("probe")["score"].max(), expected, atol=1e-4)
