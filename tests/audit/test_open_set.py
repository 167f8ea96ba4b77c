import numpy as np
import pandas as pd
import pytest

import tffair
from tffair.matching import nearest as nearest_module
from tffair.matching.metrics import COSINE, DOT, EUCLIDEAN, unit_rows
from tffair.matching.nearest import nearest


@pytest.mark.parametrize("metric", [COSINE, EUCLIDEAN, DOT], ids=lambda metric: metric.name)
@pytest.mark.parametrize("size", [0, 3, 700])
def test_the_nearest_entries_are_those_of_a_full_sort(metric, size, rng, monkeypatch):
    monkeypatch.setattr("tffair.matching.metrics._BLOCK_SCORES", 2000)
    monkeypatch.setattr(nearest_module, "_PROBES_AT_ONCE", 16)
    probes, gallery = metric.prepare(rng.normal(size=(40, 6))), rng.normal(size=(size, 6))
    people = rng.integers(9, size=40), rng.integers(9, size=size)
    scores = np.where(
        people[0][:, None] == people[1], -np.inf, metric.matrix(probes, metric.prepare(gallery))
    )
    scores = np.pad(scores, [(0, 0), (0, 5)], constant_values=-np.inf)
    found, expected = nearest(metric, probes, gallery, 5, people), -np.sort(-scores)[:, :5]
    np.testing.assert_allclose(found.scores, expected, atol=1e-5)
    np.testing.assert_array_equal(found.rows, np.where(expected > -np.inf, np.argsort(-scores)[:, :5], -1))


@pytest.mark.parametrize(("rank", "fnir"), [(1, 1 / 3), (3, 0)])
def test_the_worked_example(rank, fnir):
    scores = [
        [0.9, 0.2, 0.1],
        [0.3, 0.5, 0.1],
        [0.7, 0.1, 0.6],
        *([top, 0, 0] for top in (0.55, 0.4, 0.3, 0.2)),
    ]
    scores = np.r_[np.eye(3), scores]
    vectors = np.c_[scores, np.sqrt(1 - (scores**2).sum(axis=1))]
    table = {"identity": list("abcabcwxyz"), "role": ["Gallery"] * 3 + ["PROBE"] * 7}
    (point,) = tffair.evaluate(embeddings=vectors, data=table, threshold=0.45, search_rank=rank)["open_set"]
    assert (point["fpir"], point["fnir"]) == pytest.approx((1 / 4, fnir))


@pytest.fixture(scope="module")
def enrolled(crowd):
    """Some people have two entries, and the last hundred are val people."""
    table, x = crowd(people=400)
    person, place = table["identity"].str[1:].astype(int), table.groupby("identity").cumcount()
    is_entry = (person < 150) & (place <= person % 2)
    return table.assign(
        role=np.where(is_entry, "gallery", "probe"), split=np.where(person < 300, "test", "val")
    ), x


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_the_rates_and_the_threshold_equal_a_recount(enrolled, metric, rng):
    table, x = enrolled
    x, crowd = x * rng.uniform(0.9, 1.1, (len(x), 1)), unit_rows(rng.normal(size=(600, 16)))
    report = tffair.evaluate(
        embeddings=x, data=table, fpir=0.1, metric=metric, distractors=crowd, post_hoc=False
    )
    (point,), entries = report["open_set"], (table["role"] == "gallery").to_numpy()
    gallery, names = np.r_[x[entries], crowd], np.r_[table["identity"][entries], [""] * 600]
    scores = (
        unit_rows(x) @ unit_rows(gallery).T
        if metric == "cosine"
        else -np.linalg.norm(x[:, None] - gallery, axis=2)
    )
    threshold = point["threshold"] * (1 if metric == "cosine" else -1) + 1e-6
    found, right = scores.max(axis=1) >= threshold, names[scores.argmax(axis=1)] == table["identity"]
    assert found[table["split"] == "val"].mean() == 0.1
    probes, mated = ~entries & (table["split"] == "test"), table["identity"].isin(names)
    for name, part in {**point["groups"], None: point}.items():
        own = probes & (name is None or table["group"] == name)
        assert part["fpir"] == pytest.approx(found[own & ~mated].mean())
        assert part["fnir"] == pytest.approx(1 - (found & right)[own & mated].mean())
        assert part["fpir_interval"][0] < part["fpir"] < part["fpir_interval"][1]
    gallery = report["searching"]["gallery"]
    assert (gallery["people"], gallery["entries"], gallery["distractors"]) == (150, 225, 600)
    assert gallery["groups"] == dict.fromkeys("abc", 50)


def test_the_fpir_of_a_smaller_gallery_is_the_mean_over_random_ones(enrolled, rng):
    table, x = enrolled
    report = tffair.evaluate(embeddings=x, data=table, threshold=0.7, post_hoc=False)
    person = table["identity"].str[1:].astype(int)
    hits = x[person.between(150, 299)] @ x[table["role"] == "gallery"].T >= 0.7
    section = report["searching"]
    assert section["fpir_by_size"][-1] == pytest.approx(report["open_set"][0]["fpir"])
    for size, fpir in list(zip(section["sizes"], section["fpir_by_size"], strict=True))[-4:]:
        drawn = [hits[:, rng.choice(225, size, replace=False)].any(axis=1).mean() for _ in range(400)]
        assert fpir == pytest.approx(np.mean(drawn), rel=0.03)


def test_a_seeded_division_ignores_the_rows_order_and_leaves_a_share_of_each_group_out(crowd, rng):
    table, x = crowd()
    table, order = table.assign(path=[f"{n}.png" for n in range(len(table))]), rng.permutation(len(table))
    one, shuffled, other = (
        tffair.evaluate(
            embeddings=x[rows], data=table.iloc[rows], fpir=0.1, unenrolled_share=0.2, gallery_seed=seed
        )
        for rows, seed in ((slice(None), 0), (order, 0), (order, 1))
    )
    assert one["searching"]["gallery"]["groups"] == dict.fromkeys("abc", 24)
    assert (one["open_set"][0]["non_mated_searches"], one["open_set"][0]["mated_searches"]) == (
        18 * 4,
        72 * 3,
    )
    thresholds = [each["open_set"][0]["threshold"] for each in (one, shuffled, other)]
    assert thresholds[0] == pytest.approx(thresholds[1]) != thresholds[2]


def test_one_enrolled_person_who_attracts_the_impostors_widens_the_interval():
    def interval(targets):
        table = pd.DataFrame(
            {"identity": np.r_[:100, 0, 100:400], "role": ["gallery"] * 100 + ["probe"] * 301}
        )
        impostors = np.eye(101)[np.arange(300) % 100] * 0.1 + np.eye(101)[100]
        impostors[:30] = np.eye(101)[targets]
        report = tffair.evaluate(
            embeddings=np.r_[np.eye(101)[np.r_[:100, 0]], impostors], data=table, threshold=0.5
        )
        assert report["open_set"][0]["fpir"] == pytest.approx(0.1)
        return np.ptp(report["open_set"][0]["fpir_interval"])

    assert interval(np.ones(30, int)) > 3 * interval(np.arange(30))


def test_a_comparison_pairs_the_searches(enrolled):
    table, x = enrolled
    report = tffair.evaluate(embeddings=[x, x[:, :8], x], data=table, fpir=0.1, post_hoc=False)
    worse, same = report["comparisons"]
    for rate in ("fpir", "fnir"):
        ours, theirs = (each["open_set"][0]["groups"]["b"][rate] for each in (report, worse["report"]))
        assert worse["open_set"][0]["groups"]["b"][rate]["difference"] == pytest.approx(theirs - ours)
        assert same["open_set"][0][rate]["difference"] == 0
    assert worse["open_set"][0]["fnir"]["beyond_noise"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.assign(role="probe"), "the gallery is empty"),
        (lambda table: table.assign(role="gallery"), "nobody to search for"),
        (
            lambda table: table.assign(role=table["role"].replace("probe", "prob")),
            "'prob' is not gallery or probe",
        ),
        (
            lambda table: table.assign(role=np.where(table["identity"].duplicated(), "probe", "gallery")),
            "Every probe .* has a mate",
        ),
    ],
)
def test_roles_that_allow_no_search_are_named(enrolled, change, message):
    with pytest.raises(tffair.InputError, match=message):
        tffair.evaluate(embeddings=enrolled[1], data=change(enrolled[0]), fpir=0.1)


def test_probes_without_mates_give_an_fpir_alone_and_other_roles_are_just_labels(crowd):
    table, x = crowd()
    report = tffair.evaluate(
        embeddings=x, data=table.assign(role=np.where(table["gender"] == "f", "gallery", "probe"))
    )
    assert "fnir" not in report["open_set"][0]
    assert "No probe has a mate in the gallery, so there is no FNIR." in report["notes"]
    assert not tffair.evaluate(embeddings=x, data=table.assign(role="actor"))["searching"]["asked_for"]
