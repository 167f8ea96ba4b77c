import numpy as np
import pandas as pd
import pytest

import tffair
from launch import search
from tffair.matching.metrics import unit_rows


def test_each_probe_gets_its_candidates_in_order_or_none(tmp_path, capsys):
    np.savez(tmp_path / "g.npz", path=["=a.jpg", "b.jpg", "c.jpg"], embedding=np.eye(3, 4))
    np.save(tmp_path / "p.npy", [[0.6, 0.8, 0, 0], [0, 0, 0, 1]])
    flags = [f"--gallery={tmp_path / 'g.npz'}", f"--probes={tmp_path / 'p.npy'}", f"--out={tmp_path}"]
    assert search.main([*flags, "--threshold=0.5"]) == 0
    table = pd.read_csv(tmp_path / "candidates.csv")
    assert table.iloc[:, :3].fillna(0).to_numpy().tolist() == [[0, 1, "b.jpg"], [0, 2, "'=a.jpg"], [1, 0, 0]]
    np.testing.assert_allclose(table["score"], [0.8, 0.6, np.nan], atol=1e-6)
    assert "set for single pairs" in capsys.readouterr().err


def people_and_impostors(rng, people, width=128, noise=0.7):
    """Three images of each enrolled person, and one of each of 3,000 impostors."""
    centres = rng.normal(size=(people + 3000, width))
    images = centres + noise * rng.normal(size=(3, *centres.shape))
    return images[:, :people], images[0, people:]


def share_found(result, rows=slice(None)):
    return result["candidates"].drop_duplicates("probe")["rank"].iloc[rows].notna().mean()


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize(("source", "lowest"), [("gallery", 0.01), ("strangers", 0.06)])
def test_the_threshold_holds_new_impostors_to_the_target_whatever_the_size(metric, source, lowest, rng):
    for people in (500, 2000):
        images, probes = people_and_impostors(rng, people)
        given = {"gallery_labels": np.tile(np.arange(people), 2)}
        if source == "strangers":
            given = {"strangers": people_and_impostors(rng, 0)[1]}
        result = tffair.search(gallery=np.vstack(images[:2]), probes=probes, fpir=0.1, metric=metric, **given)
        assert lowest < share_found(result) < 0.11
        assert not any("Too few" in each for each in result["warnings"])


def test_a_large_minority_is_held_to_the_target_with_labels_or_without(rng):
    images, impostors = people_and_impostors(rng, 1000)
    alike = 0.6 * rng.normal(size=128)
    images[:, :300] += alike
    labels = pd.DataFrame({"identity": np.arange(1000), "group": np.where(np.arange(1000) < 300, "a", "b")})
    unlabelled, labelled = (
        share_found(
            tffair.search(gallery=images[0], probes=impostors + alike, fpir=0.05, metric="cosine", **given)
        )
        for given in ({}, {"gallery_labels": labels})
    )
    assert 0.01 < labelled <= unlabelled < 0.05


def test_a_minority_that_nobody_labelled_is_held_near_the_target(rng):
    images, impostors = people_and_impostors(rng, 1000)
    alike = 0.9 * rng.normal(size=128)
    images[:, :50] += alike
    names = np.arange(1000)
    found = tffair.search(
        gallery=images[0], gallery_labels=names, probes=impostors + alike, fpir=0.02, metric="cosine"
    )
    assert 0.002 < share_found(found) < 0.05


@pytest.mark.parametrize("counted_of_it", [0, 100])
def test_a_minority_is_held_however_few_of_the_counted_impostors_belong_to_it(rng, counted_of_it):
    images, impostors = people_and_impostors(rng, 1000)
    alike = 0.9 * rng.normal(size=128)
    images[:, :50] += alike
    counted = rng.normal(size=(3000, 128)) * impostors.std()
    counted[:counted_of_it] += alike
    flags = {"gallery": images[0], "gallery_labels": np.arange(1000), "strangers": counted}
    flags |= {"fpir": 0.02, "metric": "cosine"}
    found = tffair.search(probes=impostors + alike, **flags)
    pooled = np.quantile((unit_rows(counted) @ unit_rows(images[0]).T).max(axis=1), 0.98)
    at_pooled = np.mean((unit_rows(impostors + alike) @ unit_rows(images[0]).T).max(axis=1) >= pooled)
    assert 0.002 < share_found(found) < 0.06 < at_pooled / 4


@pytest.mark.parametrize(("photograph", "twice"), [(0, 3), (0, 30), (1, 30), (1, 600)])
def test_people_who_are_enrolled_twice_do_not_move_the_threshold_and_are_listed(
    photograph, twice, rng, tmp_path
):
    images, impostors = people_and_impostors(rng, 600, noise=1.0)
    flags = {"probes": np.r_[images[2], impostors], "metric": "cosine", "out": tmp_path}
    clean = tffair.search(gallery=images[0], **flags)
    doubled = tffair.search(gallery=np.r_[images[0], images[photograph, :twice]], **flags)
    assert share_found(doubled, slice(600)) >= 0.97 * share_found(clean, slice(600)) > 0.7
    assert share_found(doubled, slice(600, None)) <= 0.01
    listed = pd.read_csv(tmp_path / "candidates.duplicates.csv")
    assert len(listed) == len(doubled["duplicates"])
    assert np.sum(listed["entry_b"] - listed["entry_a"] == 600) >= 0.7 * twice
    assert "enrolled twice" in " ".join(doubled["warnings"])


@pytest.mark.parametrize("size", [5, 20])
def test_a_small_gallery_says_how_many_would_do_and_errs_on_the_strict_side(size, rng):
    rates = []
    for _ in range(10):
        images, impostors = people_and_impostors(rng, size)
        result = tffair.search(gallery=images[0], probes=np.r_[images[0, :3], impostors], metric="cosine")
        assert result["candidates"]["candidate"][:3].tolist() == [0, 1, 2]
        assert f"there are {size}. About 161 would do" in result["warnings"][0]
        rates.append(share_found(result, slice(3, None)))
    assert np.median(rates) < 0.01


@pytest.mark.slow
def test_a_debias_run_searches_by_its_own_scores_and_not_at_its_own_threshold(
    planted, tmp_path, without_pages
):
    table, x = planted(people=600)
    report = tffair.debias(
        embeddings=x, data=table, fmr=0.01, fpir=0.05, remedies="cohort", max_ratio=9, out=tmp_path
    )
    before, after = (each["open_set"][0]["fnir"] for each in (report["before"], report))
    assert report["debias"]["open_set"][0]["fnir"]["difference"] == pytest.approx(after - before)
    result, model = (
        tffair.search(model=tmp_path, gallery=x[::4], probes=x[1::4], fpir=0.1),
        tffair.load(tmp_path),
    )
    found = result["candidates"].dropna().astype({"candidate": int})
    np.testing.assert_allclose(
        found["score"], model.score(x[1::4][found["probe"]], x[::4][found["candidate"]]), atol=1e-4
    )
    assert result["threshold"] > model.threshold


def test_templates_are_searched():
    labels = pd.DataFrame({"identity": list("aabb"), "template": ["t", "t", "u", "u"]})
    result = tffair.search(
        gallery=np.eye(4), gallery_labels=labels, probes=[[0, 0, 1, 1]], templates=True, threshold=0.9
    )
    assert result["candidates"].iloc[0].tolist() == [0, 1, "u", "b", pytest.approx(1)]


def test_folders_of_images_are_searched(dal_run, make_images):
    root = make_images([f"gallery/p{n}/{k}.png" for n in range(4) for k in range(2)])
    result = tffair.search(
        model=dal_run, gallery=root / "gallery", probes=root / "gallery/p2/1.png", threshold=0
    )
    assert result["candidates"].iloc[0].tolist() == ["1.png", 1, "p2/1.png", "p2", pytest.approx(1, abs=1e-5)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gallery": np.empty((0, 4))}, "--gallery is empty"),
        ({"gallery": "."}, "--gallery is empty"),
        ({"probes": np.eye(5)}, "gallery has 4 dimensions .* --probes has 5"),
        ({"gallery": np.ones((1, 4))}, "A gallery of one person"),
        ({"probes": ["a.jpg"]}, "--model is needed"),
        ({"fpir": 0.1, "threshold": 0.3}, "not both"),
    ],
)
def test_a_search_that_cannot_work_names_the_cause(change, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(tffair.InputError, match=message):
        tffair.search(**{"gallery": np.eye(4), "probes": np.eye(4), **change})
