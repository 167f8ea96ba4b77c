"""A target far beyond the data is refused, with the lowest that the data supports."""

import re

import numpy as np
import pytest

import tffair
from launch import debias as launch_debias
from tffair import InputError

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_pages")]

FLAGS = {"metric": "cosine", "remedies": "centre", "post_hoc": False}


def lowest_in(error, flag):
    return float(re.search(rf"lowest that the data supports is --{flag}=([\d.e-]*\d)", str(error.value))[1])


@pytest.mark.parametrize(
    ("flag", "target", "points"),
    [
        ("fmr", 1e-5, "operating_points"),
        ("fmr", [0.01, 1e-5], "operating_points"),
        ("fpir", 1e-3, "open_set"),
    ],
)
def test_the_target_that_a_refusal_names_is_the_lowest_without_a_shortfall(
    planted, tmp_path, flag, target, points
):
    table, vectors = planted(people=200)

    def first_point(target, out):
        flags = {**FLAGS, "fmr": 0.01, flag: target}
        return tffair.debias(embeddings=vectors, data=table, out=tmp_path / out, **flags)[points][0]

    with pytest.raises(InputError, match="50 people in") as error:
        first_point(target, "refused")
    assert not (tmp_path / "refused").exists()
    lowest = lowest_in(error, flag)
    assert "too_few_people" not in first_point(lowest, "supported")
    assert "too_few_people" in first_point(0.8 * lowest, "thin")


@pytest.mark.parametrize("labels", ["none", "crossed"])
def test_clusters_and_intersectional_groups_limit_the_target_too(planted, tmp_path, labels):
    table, vectors = planted(people=200)
    flags = {**FLAGS, "embeddings": vectors, "data": table.drop(columns="group"), "out": tmp_path / "run"}
    if labels == "crossed":
        table["site"] = np.where(table.index < 100, "north", "south")
        flags |= {"data": table, "group_by": "group,site"}
    with pytest.raises(InputError) as error:
        tffair.debias(fmr=1e-5, **flags)
    point = tffair.debias(fmr=lowest_in(error, "fmr"), **flags)["operating_points"][0]
    assert "extrapolated" not in point.get("too_few_people", {})


def test_the_refusal_comes_before_any_photograph_is_embedded(tmp_path, capsys):
    seen = []

    def encoder(batch):
        seen.append(len(batch))
        return batch.reshape(len(batch), -1)

    flags = {"input_size": "8,8", "input_check": False, "metric": "cosine", "synthetic_people": 100}
    with pytest.raises(InputError, match="far beyond the data"):
        tffair.debias(model=encoder, data="synthetic", fmr=1e-7, out=tmp_path / "run", **flags)
    assert sum(seen) < 50  # Those of the check on how it is fed.


@pytest.mark.parametrize(("flags", "status"), [([], 0), (["--fpir=0.01"], 0), (["--fmr=0.0009"], 1)])
def test_the_default_targets_run_on_the_smallest_set(planted, tmp_path, flags, status):
    table, vectors = planted(people=24)
    table.to_csv(tmp_path / "labels.csv", index=False)
    np.savez(tmp_path / "e.npz", path=table["path"].to_numpy(str), embedding=vectors)
    inputs = [f"--embeddings={tmp_path / 'e.npz'}", f"--data={tmp_path / 'labels.csv'}", "--metric=cosine"]
    assert launch_debias.main([*inputs, f"--out={tmp_path / 'run'}", *flags]) == status


def test_train_refuses_such_a_target_before_it_trains(tiny, tmp_path):
    with pytest.raises(InputError, match="3 people in") as error:
        tffair.train(**tiny, fmr=1e-5, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
    report = tffair.train(**tiny, fmr=lowest_in(error, "fmr"), out=tmp_path / "run")
    assert "too_few_people" not in report["operating_points"][0]
