"""The threshold holds for a minority that nobody labelled, whatever labels there are."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import adjusted_rand_score

import tffair
from tests.debiasing.blots import photographs, save_encoder
from tests.debiasing.people import recount, served_rates, skewed
from tffair import InputError
from tffair.debiasing.likely_people import likely_people

pytestmark = pytest.mark.slow

FMR = 0.003
TABLE, VECTORS = skewed([200, 25], seed=0)
NUMBERS = pd.factorize(TABLE["identity"])[0]
OTHERS = skewed([100, 150], seed=1, images=3)


@pytest.fixture
def debias(tmp_path, without_pages):
    def run(vectors, data=None, **flags):
        out = tmp_path / str(len(list(tmp_path.iterdir())))
        report = tffair.debias(embeddings=vectors, data=data, metric="cosine", fmr=FMR, out=out, **flags)
        return report, tffair.load(out)

    return run


@pytest.mark.parametrize(
    "labels",
    [
        TABLE[["identity"]],
        TABLE.assign(group=np.where(NUMBERS % 2, "female", "male")),
        TABLE.assign(group=TABLE["group"].where(NUMBERS % 9 == 0, "")),
        TABLE.assign(identity=TABLE["identity"].where(NUMBERS % 2 == 0, ""), group="", camera="door"),
        None,
    ],
    ids=["identities", "another kind", "a few groups", "half the identities", "none"],
)
def test_a_minority_is_held_and_not_locked_out(debias, labels):
    report, model = debias(VECTORS, labels)
    fmrs, fnmrs = served_rates(model, *OTHERS)
    assert 0.05 * FMR < fmrs.max() < 1.5 * FMR
    assert fnmrs.max() < 0.05
    assert report["debias"]["fitted_on"]["people"] == pytest.approx(225, rel=0.1)
    assert (report["operating_points"][0].get("fnmr") is None) == (labels is None)
    assert "conditions_not_covered" in report["note_codes"]


def test_the_pooled_threshold_would_not_have_held_that_minority():
    fitting, others = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in (VECTORS, OTHERS[1]))
    pooled = np.quantile((fitting @ fitting.T)[NUMBERS[:, None] != NUMBERS], 1 - FMR)
    assert recount(OTHERS[0], others @ others.T >= pooled)[0][1] > 20 * FMR


def test_one_photograph_a_person_gives_a_threshold_and_no_fnmr(debias, capsys):
    report, model = debias(VECTORS[::4])
    assert served_rates(model, *OTHERS)[0].max() < 1.5 * FMR
    assert report["debias"]["fitted_on"]["people"] == 225
    assert "FNMR after" not in capsys.readouterr().out


def test_one_person_under_two_names_does_not_decide_a_small_clusters_threshold(debias):
    vectors = VECTORS.copy()
    vectors[-4:] = vectors[-8:-4] + np.random.default_rng(0).normal(0, 0.3, (4, vectors.shape[1]))
    report, model = debias(vectors, TABLE[["identity"]])
    assert served_rates(model, *OTHERS)[1].max() < 0.05
    (suspect,) = report["debias"]["suspects"]["fitting"]
    assert {suspect["identity"], suspect["looks_like"]} == {"p223", "p224"}


def test_the_people_to_label_stand_for_every_cluster(debias):
    clusters = debias(VECTORS, TABLE[["identity"]])[0]["debias"]["clusters"]
    group_of = TABLE.groupby("identity")["group"].first()
    listed = [group_of[[each["identity"] for each in own["to_label"]]].tolist() for own in clusters.values()]
    assert listed.count(["1"] * 3) == 1 and listed.count(["0"] * 3) == len(listed) - 1


def test_that_list_is_filled_in_and_given_back_without_moving_the_threshold(tmp_path):
    paths = np.array([f"{row}.jpg" for row in range(len(TABLE))])
    np.savez(tmp_path / "e.npz", path=paths, embedding=VECTORS)
    pd.DataFrame({"path": paths}).to_csv(tmp_path / "photos.csv", index=False)
    flags = {
        "embeddings": tmp_path / "e.npz",
        "data": tmp_path / "photos.csv",
        "metric": "cosine",
        "fmr": FMR,
    }
    first = tffair.debias(**flags, out=tmp_path / "first")
    listed = pd.read_csv(tmp_path / "first/tables/people_to_label.csv")
    listed["group"] = np.where(TABLE["group"].set_axis(paths)[listed["path"]] == "1", "few", "many")
    listed.loc[listed.index[:12], "group"] += " too"
    listed.to_csv(tmp_path / "filled.csv", index=False)
    second = tffair.debias(**flags, labels=tmp_path / "filled.csv", out=tmp_path / "second")
    assert second["operating_points"][0]["threshold"] == first["operating_points"][0]["threshold"]
    assert all(sum(own["groups"].values()) == 3 for own in second["debias"]["clusters"].values())
    assert "do_not_deploy" not in second


@pytest.mark.parametrize("separator", ",;\t")
def test_a_table_whose_first_row_has_no_labels_is_no_list_of_paths(debias, tmp_path, separator):
    table = TABLE.assign(path=[f"{row}.jpg" for row in range(len(TABLE))])[["path", "identity", "group"]]
    table.loc[:399, ["identity", "group"]] = ""
    table.to_csv(tmp_path / "labels.csv", index=False, sep=separator)
    (tmp_path / "0.jpg").touch()
    report, _ = debias(VECTORS, tmp_path / "labels.csv")
    assert report["operating_points"][0]["genuine_pairs"] == 125 * 6


def test_many_photographs_of_a_few_people_are_asked_about(debias):
    with pytest.raises(InputError, match="many photographs of a few people"):
        debias(skewed([15], seed=0, images=25)[1])


def test_folders_that_are_cameras_are_not_taken_for_people(tmp_path, without_pages):
    for number, pixels in enumerate(photographs(120, seed=1)[::3]):
        folder = tmp_path / f"photos/camera{number % 3}"
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    save_encoder(tmp_path / "a.onnx")
    flags = {"metric": "cosine", "fmr": 0.01, "remedies": "local", "aligned": True, "guards": False}
    report = tffair.debias(model=tmp_path / "a.onnx", data=tmp_path / "photos", out=tmp_path / "run", **flags)
    assert "folders_are_not_people" in report["note_codes"]
    assert report["debias"]["fitted_on"]["people"] == 120


@pytest.mark.parametrize("most", [1, 8])
def test_likely_people_are_nearly_the_true_ones(most, rng):
    table, vectors = skewed([260, 40], seed=2, images=8)
    people = pd.factorize(table["identity"])[0]
    kept = np.arange(len(people)) % 8 < rng.integers(1, most + 1, 300)[people]
    assert adjusted_rand_score(people[kept], likely_people(vectors[kept])) > 0.9


def test_only_pairs_across_documents_and_selfies_count(debias):
    """Documents all look alike, which no door ever asks about."""
    table = TABLE[::2].assign(kind=["Document", "selfie"] * 225).drop(columns="group").reset_index(drop=True)
    vectors = VECTORS[::2].copy()
    vectors[::2, 5] += 7
    report, _ = debias(vectors, table, pairs_across="kind")
    point = report["before"]["operating_points"][0]
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    accepted = units[::2] @ units[1::2].T >= point["threshold"]
    assert (point["impostor_pairs"], point["genuine_pairs"]) == (225 * 224, 225)
    assert point["fmr"] == pytest.approx(accepted[~np.eye(225, dtype=bool)].mean())
    assert point["fnmr"] == pytest.approx(1 - accepted.diagonal().mean())
    assert point["threshold"] < debias(vectors, table)[0]["before"]["operating_points"][0]["threshold"]

    with pytest.raises(InputError, match="needs one of two values in every row"):
        debias(vectors, table.assign(kind=["a", "b", "c"] * 150), pairs_across="kind")


def test_names_under_another_heading_do_not_pass_for_no_identities(debias):
    with pytest.raises(InputError, match="--columns=identity:customer"):
        debias(VECTORS, pd.DataFrame({"customer": TABLE["identity"], "group": TABLE["group"]}))
