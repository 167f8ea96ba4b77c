import itertools

import numpy as np
import pytest

import tffair
from tffair.audit.measures import geometry
from tffair.audit.measures.identification import cross_age_gain, leave_one_out
from tffair.audit.scoring.all_pairs import AllPairs
from tffair.matching import metrics
from tffair.matching.metrics import unit_rows


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(metrics, "_BLOCK_SCORES", 400)


def search(table, x):
    pairs = AllPairs(table, x)
    return leave_one_out(pairs, pairs.survey().rivals)


def test_rank1_of_a_worked_example(on_circle):
    # Person a's oldest image lies nearest person b. Person c has one image and only distracts.
    ages = [5, 10, 60, 20, 50, np.nan]
    found = search(*on_circle("aaabbc", [0, 10, 70, 90, 95, 200], ages))
    assert [found[key] for key in ("rank1", "probes", "cross_age_rank1", "cross_age_probes")] == [
        0.8,
        5,
        0.8,
        5,
    ]
    found = search(*on_circle("aaabbc", [0, 10, 70, 90, 95, -30], ages))
    assert (found["rank1"], found["cross_age_rank1"]) == (0.8, 0.4)


def test_rank1_never_matches_the_probe_itself_nor_rewards_a_collapse(on_circle):
    found = [
        search(*on_circle("aab", degrees))["rank1"] for degrees in ([0, 100, 230], [0, 180, 90], [0, 0, 0])
    ]
    assert found == [1, 0, 0]


def test_morph_and_megaface_equal_their_loops(crowd, rng, tmp_path):
    table, x = crowd(people=30, dimensions=6)
    table["age"] = rng.permutation(len(x)) / 2
    distractors = rng.normal(size=(50, 6)) * 9
    np.save(tmp_path / "distractors.npy", distractors)
    found = tffair.evaluate(embeddings=x, data=table, distractors=tmp_path / "distractors.npy")[
        "identification"
    ]

    ages = table.groupby("identity")["age"]
    right = (x[ages.idxmax()] @ x[ages.idxmin()].T).argmax(axis=1) == np.arange(30)
    assert 0 < found["youngest_against_oldest"]["rank1"] == pytest.approx(right.mean())
    in_c = table.groupby("identity")["group"].first() == "c"
    assert found["youngest_against_oldest"]["groups"]["c"]["rank1"] == pytest.approx(right[in_c].mean())

    right = [
        (np.r_[unit_rows(distractors), x[[mate]]] @ x[probe]).argmax() == 50
        for rows in ages.groups.values()
        for probe, mate in itertools.permutations(rows, 2)
    ]
    assert 0 < found["among_distractors"]["rank1"] == pytest.approx(np.mean(right))
    assert found["among_distractors"]["probes"] == len(right)


def test_distractors_of_another_model_are_refused(crowd):
    table, x = crowd(people=6)
    with pytest.raises(tffair.InputError, match="distractors have 8 dimensions"):
        tffair.evaluate(embeddings=x, data=table, distractors=x[:, :8])


def test_angles_and_centres_of_a_worked_example(on_circle):
    # The centres lie at 0, 50 and 170 degrees. Person d has no spread to measure.
    table, x = on_circle("abcabcd", [-10, 30, 140, 10, 70, 200, 1], [5, 5, 70, 70, 70, 70, 5])
    found = geometry.diagnose(AllPairs(table, x))
    assert found["angles"] == {
        "g": pytest.approx({"within": 20, "between": (50 + 50 + 120) / 3, "people": 3})
    }
    young, old = found["centre_by_age"].values()
    assert young == pytest.approx(
        {"similarity": np.cos(np.radians([10, 20])).mean(), "images": 2, "people": 2}
    )
    assert old["similarity"] == pytest.approx(np.cos(np.radians([10, 20, 30, 30])).mean())


def test_the_gain_across_ages_is_the_difference_of_the_two_rates_with_an_interval_over_people(planted):
    table, aged = planted(people=150, width=6)
    ageless = aged * (np.arange(6) > 0)

    def gain(table, *systems):
        both = [AllPairs(table, unit_rows(x)) for x in systems]
        return cross_age_gain(both[0], both[0].survey().rivals, both[1], both[1].survey().rivals)

    found = gain(table, aged, ageless)
    was, now = (search(table, unit_rows(x))["cross_age_rank1"] for x in (aged, ageless))
    ages = table.groupby("identity")["age"]
    assert found["difference"] == pytest.approx(now - was)
    assert found["people"] == (ages.max() - ages.min() >= 20).sum()
    assert not gain(table, aged, aged)["beyond_noise"]

    # Copies of each image are no new evidence, so they must not narrow the interval as new probes would.
    rows = np.repeat(np.arange(len(table)), 4)
    copied = gain(table.iloc[rows], aged[rows], ageless[rows])
    assert np.ptp(copied["interval"]) > 0.9 * np.ptp(found["interval"])
