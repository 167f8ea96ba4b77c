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


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize("source", ["gallery", "strangers"])
def test_the_threshold_gives_new_strangers_the_target_whatever_the_size(metric, source, rng):
    for size in (1000, 4000):
        people = np.repeat(np.arange(size // 2), 2)
        gallery = rng.normal(size=(size // 2, 12))[people] + 0.5 * rng.normal(size=(size, 12))
        probes, strangers = 1.25**0.5 * rng.normal(size=(2, 3000, 12))
        given = {"strangers": strangers} if source == "strangers" else {"gallery_labels": people}
        result = tffair.search(gallery=gallery, probes=probes, fpir=0.1, metric=metric, **given)
        assert (result["candidates"]["rank"] == 1).sum() / 3000 == pytest.approx(0.1, abs=0.04)
        assert not result["warnings"]


def test_a_small_gallery_warns_that_its_threshold_is_not_known_to_be_safe(rng):
    gallery = unit_rows(rng.normal(size=(20, 64)))
    result = tffair.search(gallery=gallery, probes=gallery[:3])
    assert result["candidates"]["candidate"].tolist() == [0, 1, 2]
    assert "not known to be safe" in result["warnings"][0]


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


def test_only_an_earlier_table_of_candidates_is_replaced(tmp_path):
    flags = {"gallery": np.eye(4), "probes": np.eye(4), "out": tmp_path / "found.csv"}
    for _ in range(2):
        tffair.search(**flags)
    flags["out"].write_text("path,identity")
    with pytest.raises(tffair.InputError, match="did not write it"):
        tffair.search(**flags)
