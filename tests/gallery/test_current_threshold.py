"""An open gallery's threshold is the one that opening it afresh would set, for much less work."""

import shutil

import pytest

import tffair
from tests.gallery.faces import enrol, people
from tffair.gallery import current_threshold, earlier_searches, galleries, threshold


@pytest.fixture
def scores(monkeypatch):
    """The number of scores in each of the gallery's own searches."""
    counted = []
    nearest = earlier_searches.nearest

    def counting(metric, probes, gallery, *others):
        counted.append(len(probes) * len(gallery))
        return nearest(metric, probes, gallery, *others)

    monkeypatch.setattr(earlier_searches, "nearest", counting)
    return counted


def assert_as_afresh(gallery, where, probe, **flags):
    with tffair.load_gallery(**where, **flags) as afresh:
        found, expected = gallery.search(probe), afresh.search(probe)
    assert found["threshold"] == pytest.approx(expected["threshold"], rel=1e-5)
    assert found["warnings"] == expected["warnings"]
    pairs = [
        {frozenset(pair) for pair in each["duplicates"][["identity_a", "identity_b"]].to_numpy()}
        for each in (found, expected)
    ]
    assert pairs[0] == pairs[1]


@pytest.mark.parametrize(
    "flags", [{}, {"threshold": 0.8}, {"strangers": people(400, seed=2)[1]}], ids=lambda each: "".join(each)
)
@pytest.mark.parametrize(("fitted", "sample"), [(4000, 100_000), (200, 100_000), (200, 400)])
def test_the_threshold_after_any_changes_is_that_of_a_fresh_start(
    tmp_path, monkeypatch, flags, fitted, sample
):
    monkeypatch.setattr(threshold, "_MOST_FITTED", fitted)
    monkeypatch.setattr(threshold, "_FEWEST_SEARCHES", 300)
    monkeypatch.setattr(threshold, "_SCORES_TO_SET", 100_000)
    monkeypatch.setattr(galleries, "_SAMPLE_FOR_THRESHOLDS", sample)
    where = {"gallery": tmp_path / "gallery"}
    labels, vectors, probes = people(500)
    enrol(where, labels, vectors)
    names = labels["identity"].tolist()
    newcomers, alike, _ = people(30, seed=1, prefix="n")
    near_impostors = people(400, seed=2)[2][:30]
    with tffair.load_gallery(**where, **flags) as gallery:
        changes = [
            lambda: None,
            lambda: gallery.enrol("new", alike[0], "a"),
            lambda: gallery.enrol(names[1], probes[1], "b"),
            lambda: gallery.enrol("twice", probes[2], "a"),
            lambda: gallery.erase(names[2]),
            lambda: enrol(where, newcomers, alike + 1.5),
            lambda: enrol(where, people(30, prefix="i")[0], near_impostors),
            lambda: tffair.erase(identity=[*names[100:160], *newcomers["identity"]], **where),
            lambda: tffair.erase(identity=people(30, prefix="i")[0]["identity"], **where),
            lambda: gallery.enrol("of a new group", alike[1], "c"),
        ]
        for change in changes:
            change()
            assert_as_afresh(gallery, where, probes[0], **flags)


def test_a_change_repeats_few_of_the_gallerys_own_searches(where, scores):
    labels, vectors, probes = people(1501)
    enrol(where, labels[:1500], vectors[:1500])
    with tffair.load_gallery(**where) as gallery:
        work = []
        for change in (
            lambda: None,
            lambda: gallery.enrol("n", vectors[1500], "a"),
            lambda: gallery.erase("n"),
        ):
            change()
            gallery.search(probes[0])
            work.append(sum(scores))
            scores.clear()
    assert work[:2] == [1500**2, 1500 + 1501]
    assert work[2] < work[0] / 8


def test_after_a_threshold_from_the_cache_the_first_change_does_the_slow_part(tmp_path, monkeypatch, scores):
    monkeypatch.setattr(current_threshold, "_FEWEST_TO_CACHE", 100)
    where = {"gallery": tmp_path / "gallery"}
    labels, vectors, probes = people(301)
    enrol(where, labels[:300], vectors[:300])
    tffair.search(probes=probes[0], **where)
    scores.clear()
    with tffair.load_gallery(**where) as gallery:
        gallery.search(probes[0])
        assert not scores
        gallery.enrol("new", vectors[300], "a")
        assert scores == [300**2]
        gallery.search(probes[0])
        assert sum(scores[1:]) == 300 + 301


def test_a_restored_copy_that_gave_its_numbers_to_other_faces_is_searched_afresh(tmp_path):
    where, backup = ({"gallery": tmp_path / name} for name in ("gallery", "backup"))
    labels, vectors, probes = people(400)
    enrol(where, labels[:340], vectors[:340])
    shutil.copytree(where["gallery"], backup["gallery"])
    enrol(where, labels[340:], vectors[340:])
    enrol(backup, labels[340:], vectors[340:] + 1.5)
    with tffair.load_gallery(**where) as gallery:
        before = gallery.search(probes[0])["threshold"]
        shutil.copytree(backup["gallery"], where["gallery"], dirs_exist_ok=True)
        assert gallery.search(probes[0])["threshold"] > before + 0.02
        assert_as_afresh(gallery, where, probes[0])


def test_beyond_the_sample_a_threshold_is_set_for_no_fewer_entries_than_there_are(tmp_path, monkeypatch):
    monkeypatch.setattr(galleries, "_SAMPLE_FOR_THRESHOLDS", 500)
    labels, vectors, _ = people(1011)
    sizes = []
    for count in (499, 999, 1001, 1010, 1011):
        enrol({"gallery": tmp_path}, labels[:count], vectors[:count])
        sizes.append(tffair.load_gallery(tmp_path).searcher.gallery.size_for_thresholds())
    assert sizes == [499, 999, 1010, 1010, 1020]


def test_a_large_store_and_a_file_of_its_entries_get_one_threshold(where, monkeypatch):
    monkeypatch.setattr(threshold, "_MOST_FITTED", 200)
    labels, vectors, probes = people(600)
    enrol(where, labels, vectors)
    exact = tffair.search(gallery=vectors, gallery_labels=labels, probes=probes[0], metric="cosine")
    assert tffair.search(probes=probes[0], **where)["threshold"] == pytest.approx(
        exact["threshold"], rel=1e-5
    )
