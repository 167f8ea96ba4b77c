import numpy as np
import pandas as pd
import pytest

from tffair.audit.pairs import Scored
from tffair.debiasing.choice import Candidate, choose, cross_validate
from tffair.debiasing.folds import Figures, Folds
from tffair.debiasing.held_out import held_out_pairs
from tffair.debiasing.verdict import judge
from tffair.matching.metrics import unit_rows
from tffair.matching.remedies.base import Faces, Labels
from tffair.reporting.outcome import of_verdict


@pytest.fixture
def sample(planted, rng):
    """People have uneven numbers of images."""
    table, vectors = planted(people=120, images=5)
    table = table[rng.random(len(table)) < 0.6].sort_values("group", kind="stable")
    groups, vectors = (table["group"] == "b").to_numpy(int), unit_rows(vectors[table.index])
    labels = Labels(pd.factorize(table["identity"])[0], groups, 2, np.empty((len(table), 0)))
    return Faces(vectors, vectors, False, np.eye(2, dtype="f")[groups]), Folds(labels, 0.02, 0)


def recount(faces, folds, threshold, shifts=(0, 0)):
    """The FMR, the groups' FMRs and the FNMR, from a table of every held-out pair."""
    people, groups, tables = folds.labels.people, folds.labels.groups, []
    offsets = np.array(shifts)[groups] / 2
    for fold, rows in enumerate(folds.rows):
        a, b = rows[np.array(np.triu_indices(len(rows), 1))]
        scores = np.sum(faces.vector[a] * faces.vector[b], axis=1) - offsets[a] - offsets[b]
        one, other = np.sort([people[a], people[b]], axis=0)
        group = np.where(groups[a] == groups[b], groups[a], -1)
        tables.append(
            pd.DataFrame(
                {"fold": fold, "one": one, "other": other, "group": group, "accepted": scores >= threshold}
            )
        )
    pairs = pd.concat(tables).groupby(["fold", "one", "other"], as_index=False).mean()
    impostors = pairs[pairs["one"] != pairs["other"]]
    by_group = impostors.groupby("group")["accepted"].mean()[[0, 1]].to_numpy()
    return (
        impostors["accepted"].mean(),
        by_group,
        1 - pairs[pairs["one"] == pairs["other"]]["accepted"].mean(),
    )


def test_the_cross_validated_figures_equal_a_recount_of_the_pairs(sample):
    nothing, shifted = cross_validate(*sample, {"known_shift"}, 0.02)
    for candidate, shifts in ((nothing, (0, 0)), (shifted, shifted.shifts)):
        fmr, by_group, fnmr = recount(*sample, candidate.figures.threshold, shifts)
        assert max(fmr, *by_group) == pytest.approx(0.02, abs=4e-4)
        np.testing.assert_allclose(candidate.figures.group_fmrs, by_group, atol=3e-4)
        assert candidate.fnmr == pytest.approx(fnmr)
    assert nothing.ratio > 1.5 and shifted.ratio < 1.1


def test_each_repeat_holds_every_person_out_once_and_whole(sample):
    folds = sample[1]
    assert (np.bincount(np.concatenate(folds.rows)) == folds.repeats).all()
    for fold, rows in enumerate(folds.rows):
        assert not set(folds.labels.people[rows]) & set(folds.labels.people[folds.training(fold)])


def test_every_pair_is_scored_once_by_a_remedy_that_saw_neither_person(sample, monkeypatch):
    faces, labels = sample[0], sample[1].labels
    fits = []

    def fit(candidate, fitting, *_):
        """Its scores give away which fit made them."""
        fits.append(fitting.vector)
        offset = np.float32(-10 * (len(fits) - 1))
        return [lambda faces, ops: faces.with_offset(np.full((len(faces.vector), 1), offset))]

    monkeypatch.setattr(Candidate, "fit", fit)
    table = pd.DataFrame({"identity": labels.people, "group": "", "row": np.arange(len(labels.people))})
    pairs = held_out_pairs(candidate("", 0, 1), faces, labels, table, np.full(len(table), True), 0, print)
    first, second, scores = Scored.joined(list(pairs.false_matches(-np.inf)))
    assert len(scores) == np.sum(labels.people[:, None] < labels.people)
    first, second = pairs.images["row"].to_numpy()[[first, second]]
    cosines = np.sum(faces.vector[first] * faces.vector[second], axis=1)
    numbers = np.round((scores - cosines) / 10).astype(int)
    np.testing.assert_allclose(scores - 10 * numbers, cosines, atol=1e-4)
    seen = np.array([np.isin(faces.vector[:, 0], each[:, 0]) for each in fits])
    assert seen.mean() == pytest.approx(2 / 3)
    assert not (seen[numbers, first] | seen[numbers, second]).any()


def candidate(parts, fnmr, ratio, noise=0.0):
    return Candidate(
        tuple(parts.split()), Figures(0, fnmr + noise * np.resize([1, -1], 100), np.zeros(2)), ratio
    )


@pytest.mark.parametrize(
    ("others", "limit", "chosen"),
    [
        ([("cohort", 0.1, 1.5), ("whiten", 0.2, 1.2)], 1.25, "whiten"),
        ([("cohort", 0.1, 1.5), ("whiten", 0.2, 1.2)], 1.6, "cohort"),
        ([("centre cohort", 0.195, 1, 0.1), ("whiten", 0.2, 1.2)], 1.25, "whiten"),
        ([("centre cohort", 0.18, 1, 0.1), ("whiten", 0.2, 1.2)], 1.25, "centre cohort"),
        ([("known_shift", 0.195, 1, 0.1), ("centre whiten", 0.2, 1.2)], 1.25, "centre whiten"),
        ([("cohort", 0.1, 1.8), ("whiten", 0.4, 1.4)], 1.25, "whiten"),
        ([("cohort", 0.295, 1, 0.1)], 2, ""),
    ],
)
def test_the_choice_is_the_simplest_near_the_lowest_fnmr_within_the_limit(others, limit, chosen):
    assert choose([candidate("", 0.3, 1.9), *(candidate(*each) for each in others)], limit).parts == tuple(
        chosen.split()
    )


def point(a, b, sure, pairs=10_000):
    gaps = {"a": (a, a - b), "b": (b, b - a)}
    groups = {
        name: {
            "fmr": rate,
            "people": 50,
            "impostor_pairs": pairs,
            "fmr_gap": {"difference": gap, "beyond_noise": sure, "share": 0.5},
        }
        for name, (rate, gap) in gaps.items()
    }
    return {"target_fmr": 0.01, "groups": groups, "within_groups": {"fmr": (a + b) / 2}}


@pytest.mark.parametrize(
    ("before", "after", "doubt", "verdict"),
    [
        ((0.03, 0.001, True), (0.011, 0.01, False), 0.005, "closed"),
        ((0.03, 0.001, False), (0.011, 0.01, False), 0.005, "no_gap"),
        ((0.012, 0.01, True), (0.01, 0.01, False), 0.0001, "no_gap"),
        ((0.03, 0.001, True), (0.011, 0.01, False), 0.03, "unproven"),
        ((0.03, 0.001, True), (0.018, 0.008, True), 0.005, "narrowed"),
        ((0.03, 0.001, True), (0.028, 0.002, True), 0.005, "remains"),
        ((0.01, 0.01, False), (0.002, 0.02, True), 0.005, "opened"),
        ((0.02, 0.008, True), (0.001, 0.03, True), 0.005, "opened"),
        ((0.03, 0.001, False, 100), (0.01, 0.01, False, 100), 0.005, "no_groups"),
    ],
)
def test_a_gap_is_closed_only_if_it_was_sure_and_surely_shrank_to_within_the_limit(
    before, after, doubt, verdict
):
    differences = dict(zip("ab", np.subtract(after[:2], before[:2]), strict=True))
    changes = {
        name: {"fmr": {"difference": each, "interval": [each - doubt, each + doubt]}}
        for name, each in differences.items()
    }
    assert judge(point(*before), point(*after), {"groups": changes}, 1.25)["verdict"] == verdict


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ((0.012, 0.01, True), (0.01, 0.01, False), "show no gap"),
        ((0.03, 0.001, False), (0.011, 0.01, False), "cannot show"),
        ((0.006, 0.0, False), (0.011, 0.01, False), "cannot show"),
        ((0.01, 0.01, False), (0.02, 0.01, False), "cannot show"),
    ],
)
def test_a_wide_gap_within_the_noise_is_not_called_absent(before, after, words):
    assert words in of_verdict(judge(point(*before), point(*after), {"groups": {}}, 1.25), 1.25)
