import collections
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks.coverage import uneven as uneven_coverage
from benchmarks.coverage.intervals import Design, coverage
from tffair.audit.measures import inequality
from tffair.audit.statistics import counting, intervals
from tffair.audit.statistics.classes import Classes
from tffair.audit.statistics.counting import ErrorCount

independent = ErrorCount.independent


def count_listed(people, classes, first, second, wrong, by_people=False):
    return counting.count(counting.Design(people, classes, (first, second), by_people), first, second, wrong)


def variance_by_loop(identity_pairs, errors):
    rate, residuals = np.mean(errors), collections.Counter()
    for two, error in zip(identity_pairs, errors, strict=True):
        residuals[frozenset(two)] += error - rate
    shared = sum(residuals[a] * residuals[b] for a, b in itertools.permutations(residuals, 2) if a & b)
    for person in set(itertools.chain(*identity_pairs)):
        total = sum(r for two, r in residuals.items() if person in two)
        others = max(np.mean([person not in two for two in identity_pairs]), 0.25)
        shared += (total / others) ** 2 - total**2
    return sum(r**2 for r in residuals.values()) + max(shared, 0)


@given(st.integers(0, 10_000), st.booleans())
def test_the_variance_of_a_list_equals_a_loop_over_identity_pairs(seed, signed):
    rng = np.random.default_rng(seed)
    people, codes = rng.integers(7, size=20), rng.integers(-1, 2, size=20)
    first, second = rng.integers(20, size=(2, 150))
    wrong = (rng.random(150) < 0.1 * people[first]) * (rng.choice([-1, 1, 1], 150) if signed else 1)
    found = count_listed(people, Classes(codes, ["a", "b"]), first, second, wrong)
    for code, count in enumerate(found.values()):
        rows = (codes[first] == code) & (codes[second] == code)
        identity_pairs = list(zip(people[first[rows]], people[second[rows]], strict=True))
        assert (count.errors, count.pairs) == (wrong[rows].sum(), rows.sum())
        assert count.people == len(set(itertools.chain(*identity_pairs)))
        assert count.variance == pytest.approx(
            variance_by_loop(identity_pairs, wrong[rows]) if identity_pairs else 0, abs=1e-9
        )


@given(st.integers(0, 10_000), st.booleans())
def test_counting_all_impostors_in_chunks_equals_listing_them(seed, by_people):
    rng = np.random.default_rng(seed)
    people, classes = np.sort(rng.integers(8, size=25)), Classes(rng.integers(-1, 2, size=25), ["a", "b"])
    first, second = np.nonzero(people[:, None] < people)
    wrong = rng.random(len(first)) < 0.1 * people[first]
    counter = counting.Design(people, classes, by_people=by_people).counter()
    for rows in (wrong & (people[first] < 3), wrong & (people[first] >= 3)):
        counter.add(first[rows], second[rows])
    for name, count in count_listed(people, classes, first, second, wrong, by_people).items():
        assert counter.counts()[name] == pytest.approx(count, abs=1e-9)


@pytest.mark.parametrize("errors", [0, 1, 17, 100])
def test_independent_pairs_get_wilsons_interval(errors):
    expected = stats.binomtest(errors, 100).proportion_ci(method="wilson")
    assert intervals.wilson(independent(errors, 100)) == pytest.approx(expected, abs=1e-6)


def test_no_error_among_many_pairs_of_few_people_proves_little():
    people = np.repeat(np.arange(10), 100)
    count = count_listed(people, Classes.whole(1000), *[np.arange(1000)] * 2, np.zeros(1000, bool))["all"]
    assert intervals.wilson(count)[1] > 0.25


def test_freedom_is_low_when_one_person_makes_the_variance():
    images, spread = np.arange(2000), np.arange(2000) % 20 == 0
    lone, many = (
        count_listed(images // 20, Classes.whole(2000), images, images, wrong)["all"].degrees_of_freedom
        for wrong in (spread | (images < 20), (images % 20 < images // 20 % 5))
    )
    assert lone < 5 < 90 < many


def test_newcombes_worked_example():
    assert intervals.difference(independent(56, 70), independent(48, 80)) == pytest.approx(
        [0.0524, 0.3339], abs=1e-4
    )


@given(st.integers(0, 60), st.integers(1, 60))
def test_a_ratio_excludes_one_when_the_difference_excludes_zero(top, bottom):
    one, other = independent(top, 200), independent(bottom, 300)
    low, high = intervals.ratio(one, other)
    assert low <= one.rate / other.rate <= high
    assert (not low <= 1 <= high) == intervals.excludes_zero(intervals.difference(one, other))


def test_equal_groups_are_seldom_said_to_differ(rng):
    draws = [[independent(int(e), 2000) for e in rng.binomial(2000, 0.05, 4)] for _ in range(200)]
    sure = [
        any(gap["beyond_noise"] for gap in inequality.gaps(dict(enumerate(d)), 4).values()) for d in draws
    ]
    assert 0 < np.mean(sure) < 0.09
    fair = [inequality.of_accuracies(counts, 1)["std_interval"][0] < 1e-6 for counts in draws[:30]]
    assert np.mean(fair) >= 0.9


@pytest.mark.long
def test_the_intervals_cover_the_truth_where_naive_ones_do_not(monkeypatch):
    monkeypatch.setattr(inequality, "at_threshold", lambda *_: {})  # Slow, and left to the benchmark.
    found = coverage(Design(people=200, fewest_images=5, most_images=5, listed=1500), trials=800)
    assert found.loc[["fnmr", "fmr", "fnmr gap", "fmr gap"], "ours"].between(93, 98).all(), found
    assert found.loc["fnmr", "naive"] < 88


@pytest.mark.slow
def test_a_dominant_person_makes_no_false_gap(monkeypatch):
    monkeypatch.setattr(uneven_coverage, "_IMPOSTORS", 500)
    found = uneven_coverage.coverage(lambda _: np.r_[80, np.full(119, 4)], trials=150)
    assert found.loc["FNMR of group 0 is covered", "ours"] >= 90, found
    assert found.loc["false FNMR gap", "ours"] <= 8 < 20 < found.loc["false FNMR gap", "residuals"], found
