import zipfile

import numpy as np
import pandas as pd
import pytest

import tffair
from tffair import InputError
from tffair.data.readers.vectors.embeddings import read_embeddings

PATHS = np.array([f"faces/{n}.jpg" for n in range(40)])
TABLE = pd.DataFrame({"path": PATHS, "identity": np.arange(40) // 4})
X = np.repeat(np.eye(10), 4, axis=0) + np.random.default_rng(0).normal(0, 0.2, (40, 10))


def audited(embeddings):
    report = tffair.evaluate(embeddings=embeddings, data=TABLE, threshold=0.5)
    return report["operating_points"], " ".join(report["notes"])


def test_rows_are_matched_by_path_whatever_their_order_and_length(rng, tmp_path):
    order = rng.permutation(40)
    paths = [path.replace("faces/", ".\\faces\\") for path in PATHS[order]]
    np.savez(tmp_path / "x.npz", path=[*paths, "spare.jpg"], embedding=np.r_[7 * X[order], X[:1]])
    points, notes = audited(tmp_path / "x.npz")
    assert points == audited(X)[0] == audited(X.tolist())[0] == audited(pd.DataFrame(X))[0]
    assert "1 embeddings of" in notes
    assert "not in the order" not in notes
    assert "not in the order of their labels" in audited(X[np.arange(40) * 11 % 40])[1]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"embedding": X[1:]}, "do not match the data table: there are 39 of them, for 40 images"),
        (
            {"embedding": X[1:], "path": PATHS[1:]},
            "1 of its 40 images have no embedding, such as 'faces/0.jpg'",
        ),
        ({"embedding": X, "path": PATHS[1:]}, "40 embeddings, but 39 paths"),
        ({"embedding": X, "path": PATHS[np.arange(40) // 2]}, "twice"),
        ({"embedding": np.r_[X[1:], X[:1] * np.nan], "path": PATHS}, "faces/39.jpg is NaN"),
        ({"embedding": np.r_[X[1:], X[:1] * 0]}, "row 39 is NaN, infinite or all zeros"),
        ({"embedding": X[:, 0]}, "one row for each image"),
        ({"one": X, "other": X}, "--array"),
        ({"embedding": X, "path": PATHS.astype(object)}, "pickled objects are not loaded"),
        ({"embedding": X, "format": 99}, "format"),
    ],
)
def test_a_fault_is_named(arrays, message, tmp_path):
    np.savez(tmp_path / "x.npz", **arrays)
    with pytest.raises(InputError, match=message):
        audited(tmp_path / "x.npz")


def test_a_runs_saved_embeddings_give_its_own_report(dal_run, tiny, tmp_path):
    tffair.embed(model=dal_run, data="synthetic", out=tmp_path / "x.npz")
    synthetic = {flag: value for flag, value in tiny.items() if flag.startswith("synthetic")}
    saved = tffair.evaluate(embeddings=tmp_path / "x.npz", data="synthetic", **synthetic)
    own = tffair.evaluate(model=dal_run, data="synthetic")
    assert (saved["pairs"], saved["identification"]) == (own["pairs"], own["identification"])


@pytest.mark.parametrize("rows", [10**13, 10**30])
def test_a_file_that_claims_more_than_memory_is_named(rows, tmp_path):
    with zipfile.ZipFile(tmp_path / "e.npz", "w") as archive, archive.open("embedding.npy", "w") as entry:
        np.lib.format.write_array_header_1_0(
            entry, {"descr": "<f4", "fortran_order": False, "shape": (rows, 512)}
        )
    with pytest.raises(InputError, match=r"e\.npz"):
        read_embeddings(tmp_path / "e.npz", "e.npz")


@pytest.mark.parametrize("label", ["Total", "Grand Total", "Summe:"])
def test_a_spreadsheets_total_row_is_no_person(label, tmp_path):
    people = [*(f"person{n}" for n in TABLE["identity"]), label]
    with_sums = np.vstack([X, X.sum(axis=0)])
    pd.DataFrame(with_sums).add_prefix("e").assign(identity=people).to_csv(tmp_path / "x.csv", index=False)
    with pytest.raises(InputError, match=r"last row of .*x\.csv is labelled"):
        tffair.enrol(gallery=tmp_path / "gallery", embeddings=tmp_path / "x.csv", metric="cosine")
    with pytest.raises(InputError, match="last row of the data table is labelled"):
        tffair.evaluate(embeddings=with_sums, data={"identity": people})


def test_a_class_may_be_called_total():
    table = TABLE.assign(occlusion=["none", "total"] * 20)
    assert tffair.evaluate(embeddings=X, data=table, threshold=0.5)["data"]["images"] == 40
