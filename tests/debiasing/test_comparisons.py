import numpy as np
import pandas as pd
import pytest

from tffair.audit import safe_thresholds
from tffair.audit.all_pairs import AllPairs
from tffair.audit.pairs import ListedPairs, Scored
from tffair.audit.safe_thresholds import Held
from tffair.audit.statistics.classes import Classes
from tffair.debiasing.class_rates import at_equal_security, noise
from tffair.debiasing.comparisons import Block, Plan
from tffair.debiasing.cross_fitting import CrossFit, Finish
from tffair.debiasing.equal_security import compare_rows
from tffair.debiasing.equalising import Gallery, equalising_shift, followed_by, has_gap_in_searches
from tffair.debiasing.folds import Rounds, blocks_of_all_pairs
from tffair.debiasing.thresholds import PairThresholds, for_searches
from tffair.matching.metrics import COSINE, unit_rows
from tffair.matching.remedies.base import Faces, Labels, Part
from tffair.matching.remedies.remedy import PARTS
from tffair.matching.remedies.shifts import KnownShift


class People:
    """They have uneven numbers of images."""

    def __init__(self, table, vectors, kept=0.7):
        self.table = table[np.random.default_rng(0).random(len(table)) < kept]
        self.vectors = unit_rows(vectors[self.table.index])
        self.people = pd.factorize(self.table["identity"])[0]
        self.classes = Classes.of(self.table["group"])
        self.plan = Plan(self.people, self.classes, blocks_of_all_pairs(self.people))
        one_hot = np.eye(len(self.classes.names), dtype="f")[self.classes.codes]
        self.faces = Faces(self.vectors, self.vectors, False, one_hot)
        count = len(self.classes.names)
        self.labels = Labels(
            self.people, self.classes.codes, count, np.empty((len(self.people), 0)), 0 * self.people
        )

    def compare(self, faces=None, share=0.1):
        faces = faces or self.faces
        return self.plan.compare(
            lambda block: faces.take(block.first).scores(faces.take(block.second)), share
        )

    def shifted(self, margins=None, gallery=None):
        margins = np.empty((self.labels.group_count, 0)) if margins is None else margins
        shift = KnownShift.fit(self.faces, self.labels)
        for _ in range(2):
            change = equalising_shift(
                self.compare(shift(self.faces)), self.faces.group, margins, 0.01, gallery
            )
            shift = followed_by(shift, *change)
        return shift

    def recount(self, threshold):
        """Each group's FMR and FNMR, from a table of every pair."""
        a, b = np.triu_indices(len(self.people), 1)
        codes = self.classes.codes
        one, other = np.sort([self.people[a], self.people[b]], axis=0)
        accepted = (self.vectors @ self.vectors.T)[a, b].astype(float) >= threshold
        pairs = pd.DataFrame({"group": codes[a], "one": one, "other": other, "accepted": accepted})
        couples = pairs[codes[a] == codes[b]].groupby(["group", "one", "other"], as_index=False).mean()
        means = couples.groupby([couples["one"] == couples["other"], "group"])["accepted"].mean()
        return means[False].to_numpy(), 1 - means[True].to_numpy()


@pytest.fixture
def crowd(planted, monkeypatch):
    monkeypatch.setattr("tffair.debiasing.folds._FACES_ON_A_SIDE", 200)
    return People(*planted(people=160, images=5))


def test_the_rates_at_equal_security_equal_a_recount_of_the_pairs(crowd):
    rates = at_equal_security(crowd.compare(), 0.02)
    fmrs, fnmrs = crowd.recount(rates.thresholds[0] + 1e-6)
    np.testing.assert_allclose(rates.fmrs[0], fmrs, atol=1e-9)
    np.testing.assert_allclose(rates.fnmrs[0, :2], fnmrs, atol=1e-9)
    assert fmrs.max() <= 0.02 < crowd.recount(rates.thresholds[0] - 1e-6)[0].max()
    assert rates.worst[0] == pytest.approx(fnmrs.max())


def test_the_bootstraps_noise_is_near_that_between_new_sets_of_people(planted):
    found = [at_equal_security(People(*planted(people=120, seed=seed)).compare(), 0.02) for seed in range(30)]
    real = np.std([each.worst[0] for each in found], ddof=1)
    assert 0.7 < np.mean([noise(each.worst) for each in found]) / real < 1.5


def test_each_repeat_holds_every_person_out_once(crowd):
    assert (Rounds.of_folds(crowd.labels, 3, 0).left_out().sum(axis=0) == 3).all()


def test_every_pair_is_scored_once_by_a_remedy_that_saw_neither_person(crowd, monkeypatch):
    class Witness(Part):
        """A pair's score counts how many of its faces it was fitted on."""

        @classmethod
        def fit(cls, faces, labels):
            def part(others, ops):
                seen = np.isin(others.embedding[:, :1], faces.embedding[:, 0]).astype("f")
                return others._replace(vector=0 * others.vector).with_offset(-2 * seen)

            assert 0.6 < len(faces.vector) / len(crowd.people) < 0.73
            return part

    monkeypatch.setitem(PARTS, "witness", Witness)
    rounds = Rounds.of_all_pairs(crowd.labels, 0)
    held_out = CrossFit(crowd.faces, crowd.labels, rounds).held_out(("witness",), crowd.faces, crowd.people)
    plan = Plan(crowd.people, crowd.classes, rounds.blocks(crowd.people, np.arange(len(crowd.people))))
    first, second, scores = held_out.compare(plan, Finish(), 1).impostors
    assert len({*map(frozenset, zip(first, second, strict=True))}) == len(scores)
    assert len(scores) == np.sum(crowd.people[:, None] < crowd.people)
    assert not scores.any()


def test_the_thresholds_equal_those_of_the_audits_own_pairs(crowd):
    expected = safe_thresholds.for_pairs(AllPairs(crowd.table, crowd.vectors), [0.02, 0.002], 0.8)
    found = PairThresholds(crowd.compare(), [Held.each_of(crowd.classes)], 0.8)
    assert [found.safe(each).threshold for each in (0.02, 0.002)] == pytest.approx(
        [each.threshold for each in expected]
    )


def test_a_threshold_for_enrolled_faces_equals_that_of_a_list_of_their_pairs(crowd):
    probes, enrolled = np.arange(0, len(crowd.people), 2), np.arange(1, len(crowd.people), 2)
    plan = Plan(crowd.people, crowd.classes, [Block(probes, enrolled)])
    found = PairThresholds(
        compare_rows(plan, crowd.vectors, COSINE, 0.02), [Held.each_of(crowd.classes)], 0.8
    )
    first, second = (each.ravel() for each in np.meshgrid(probes, enrolled))
    scores = Scored(first, second, COSINE.of_pairs(crowd.vectors, first, second))
    listed = ListedPairs(crowd.table, scores, crowd.people[first] == crowd.people[second], "")
    assert found.safe(0.02).threshold == pytest.approx(
        safe_thresholds.for_pairs(listed, [0.02], 0.8)[0].threshold
    )


def test_a_shift_evens_out_the_fmrs(crowd):
    before, after = (
        at_equal_security(crowd.compare(faces), 0.01).fmrs[0]
        for faces in (crowd.faces, crowd.shifted()(crowd.faces))
    )
    assert before.max() > 3 * before.min()
    assert after.max() < 1.2 * after.min()


def test_a_small_crossing_takes_the_shifts_of_its_margins(planted):
    table, vectors = planted(people=400, images=3)
    number = pd.factorize(table["identity"])[0]
    table["group"] += np.where(number % 4 < 2, " & x", " & y")
    crowd = People(table[(table["group"] != "b & y") | (number < 8)], vectors, kept=1)
    margins = np.array([[1, 0, 1, 0], [1, 0, 0, 1], [0, 1, 1, 0], [0, 1, 0, 1]])
    ax, ay, bx, by = crowd.shifted(margins).sizes[:, 0]
    assert abs(by - bx) < 0.35 * (bx - ax) and abs(ay - ax) < 0.35 * (bx - ax)


def test_a_stretch_evens_out_the_searches_of_an_uneven_gallery_and_keeps_the_fmrs_even(planted):
    table, vectors = planted(people=700, images=2, alike=0)
    vectors[:, 1] += np.where(table["group"] == "a", -3, 3)
    crowd = People(table, vectors, kept=1)
    gallery = Gallery(0.03, np.where(crowd.classes.codes, 0.1, 0.02))
    assert has_gap_in_searches(crowd.compare(), gallery, 1.25)
    assert not has_gap_in_searches(crowd.compare(), Gallery(0.03, np.full(len(table), 0.06)), 1.25)

    faces = crowd.shifted(gallery=gallery)(crowd.faces)
    comparisons = crowd.compare(faces)
    fmrs = at_equal_security(comparisons, 0.01).fmrs[0]
    threshold = for_searches(comparisons, [Held.each_of(crowd.classes)], gallery, 0.8).threshold
    hits = (faces.scores(faces) >= threshold) & (crowd.people[:, None] != crowd.people)
    fpirs = pd.Series(hits @ gallery.chances).groupby(crowd.classes.codes).mean()
    assert fmrs.max() < 1.2 * fmrs.min()
    assert 0.008 < fpirs.max() < min(0.03, 2 * fpirs.min())


def test_faces_that_are_never_compared_take_no_place_in_a_gallery(planted):
    crowd = People(*planted(200, images=4))
    count = len(crowd.people)
    chances = 0.5 / np.bincount(crowd.people)[crowd.people]

    def threshold(copies):
        rows = np.tile(np.arange(count), copies)
        classes = crowd.classes.take(rows)
        plan = Plan(crowd.people[rows], classes, blocks_of_all_pairs(crowd.people))
        comparisons = compare_rows(plan, crowd.vectors[rows], COSINE, 0.01)
        gallery = Gallery(0.1, np.pad(chances, (0, len(rows) - count)))
        return for_searches(comparisons, [Held.each_of(classes)], gallery, 0.8).threshold

    assert threshold(3) == threshold(1)
