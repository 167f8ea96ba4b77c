import itertools
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import threadpoolctl
from hypothesis import given
from hypothesis import strategies as st

import tffair
from tffair.audit.measures import rates
from tffair.audit.scoring import all_pairs, tiles
from tffair.audit.scoring.all_pairs import AllPairs
from tffair.audit.scoring.pairs import ListedPairs, ScoredPairs, allowed_errors
from tffair.matching import metrics


@pytest.fixture(scope="module", autouse=True)
def _small_blocks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(metrics, "_BLOCK_SCORES", 300)
        patch.setattr(tiles, "_ROWS", 5)
        patch.setattr(tiles, "_COLUMNS", 13)
        yield


def listed(table, x):
    first, second = np.triu_indices(len(x), 1)
    people = table["identity"].to_numpy()
    scores = ScoredPairs(first, second, (x @ x.T)[first, second])
    return ListedPairs(table, scores, people[first] == people[second], "", embeddings=x)


def test_allowed_errors_are_not_lost_to_rounding():
    assert [allowed_errors(fmr, 100) for fmr in (0.29, 0.57, 0.009)] == [29, 57, 0]


@given(st.integers(0, 10_000), st.floats(0.0001, 0.9), st.sampled_from([AllPairs, listed]))
def test_the_threshold_is_the_lowest_that_meets_the_target_despite_ties(crowd, seed, target, kind):
    table, x = crowd(people=12, images=3, seed=seed)
    x = np.sign(x) / 4  # Every cosine is exact, and many are equal.
    every = listed(table, x)
    impostors, pairs = every.listed.scores[~every.same].astype(float), kind(table, x)
    (threshold,) = pairs.survey([target]).thresholds
    accepted = sum(len(chunk.scores) for chunk in pairs.false_matches(threshold))
    lower = impostors[impostors < threshold].max()
    assert (
        np.sum(impostors >= threshold)
        == accepted
        <= target * len(impostors) + 1e-9
        < np.sum(impostors >= lower)
    )


@given(st.integers(0, 10_000), st.floats(0.001, 0.5), st.sampled_from([0, 10**6]))
def test_the_survey_saves_the_second_pass_unless_there_is_too_much_to_keep(crowd, seed, target, room):
    table, x = crowd(people=12, images=3, seed=seed)
    pairs = AllPairs(table, x)
    with mock.patch.object(all_pairs, "_MOST_KEPT", room):
        (threshold,) = pairs.survey([target], []).thresholds
    with mock.patch.object(pairs, "_each_tile", wraps=pairs._each_tile) as passes:
        found = list(pairs.false_matches(threshold))
    assert passes.call_count == (room == 0)
    np.testing.assert_equal(found, list(AllPairs(table, x).false_matches(threshold)))
    lower = threshold - 1  # Below whatever was kept.
    np.testing.assert_equal(*(list(each.false_matches(lower)) for each in (pairs, AllPairs(table, x))))


@given(st.integers(0, 10_000), st.floats(0.001, 0.9), st.booleans(), st.floats(-1, 1))
def test_the_cuts_do_not_depend_on_the_guess(crowd, seed, target, by_people, guess):
    table, x = crowd(people=12, images=3, seed=seed)
    pairs = AllPairs(table[:31], np.sign(x[:31]) / 4, by_people=by_people)
    with mock.patch.object(pairs, "_below_the_cut", return_value=guess):
        assert (
            pairs.survey([target, target / 3], []).thresholds == pairs.survey([target, target / 3]).thresholds
        )


def test_all_pairs_give_what_their_list_gives(crowd):
    table, x = crowd(people=24)
    table.loc[::7, "group"] = ""
    table, x = table[:70], x[:70].astype(float)
    found = [kind(table, x) for kind in (AllPairs, listed)]
    one, other = (pd.json_normalize(rates.operating_points(pairs, [0.2, 0.5])) for pairs in found)
    pd.testing.assert_frame_equal(one.filter(regex="(?<!interval)$"), other.filter(regex="(?<!interval)$"))
    ends = [np.array(each.filter(like="interval").stack().dropna().tolist(), float) for each in (one, other)]
    np.testing.assert_allclose(*ends, rtol=1e-4, atol=1e-6)
    one, other = (pairs.survey() for pairs in found)
    assert (one.histograms == other.histograms).all()
    people = found[0].people
    scores = np.where(people[:, None] == people, -1, found[0].embeddings @ found[0].embeddings.T)
    assert one.rivals == pytest.approx(scores.max(axis=1))


def test_the_reports_counts_equal_a_loop_over_pairs(crowd):
    table, x = crowd(people=18)
    (point,) = tffair.evaluate(embeddings=x, data=table, threshold=0.4, attributes="Gender")[
        "operating_points"
    ]
    pairs = pd.DataFrame(
        {
            "accepted": x[a.Index] @ x[b.Index] >= 0.4,
            "same": a.identity == b.identity,
            "groups": "".join(sorted(a.group + b.group)),
            "genders": a.gender + b.gender,
            "years": abs(a.age - b.age),
        }
        for a, b in itertools.combinations(table.itertuples(), 2)
    )
    crossings = point["crossings"]
    parts = [
        (point, pairs),
        (point["groups"]["b"], pairs.query("groups == 'bb'")),
        (crossings["gender"]["groups"]["m"], pairs.query("genders == 'mm'")),
        (crossings["group & gender"]["groups"]["c & f"], pairs.query("groups == 'cc' and genders == 'ff'")),
    ]
    for found, part in parts:
        assert found["fmr"] == pytest.approx(part.accepted[~part.same].mean())
        assert found["fnmr"] == pytest.approx(1 - part.accepted[part.same].mean())
        assert (found["genuine_pairs"], found["impostor_pairs"]) == (part.same.sum(), (~part.same).sum())
    for (one, other), part in pairs[~pairs.same].groupby("groups"):
        expected = {
            "fmr": part.accepted.mean(),
            "false_matches": part.accepted.sum(),
            "impostor_pairs": len(part),
        }
        assert point["fmr_matrix"][one][other] == point["fmr_matrix"][other][one] == expected
    for name, years in (("10 to under 20", "10 <= years < 20"), ("30 or more", "years >= 30")):
        part = pairs[pairs.same].query(years)
        found = point["age_gaps"][name]
        assert (found["false_non_matches"], found["genuine_pairs"]) == ((~part.accepted).sum(), len(part))


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ("height", "can use .*gender.* but not 'height'"),
        ("gender,age,x,y", "up to 3"),
        ("serial", "1 to 200 classes"),
    ],
)
def test_unusable_attributes_are_refused(crowd, attributes, message):
    table, x = crowd()
    with pytest.raises(tffair.InputError, match=message):
        tffair.evaluate(
            embeddings=x, data=table.assign(x=1, y=2, serial=range(len(x))), attributes=attributes
        )


def test_ages_intersect_the_groups_in_order_and_small_classes_are_said(crowd):
    table, x = crowd()
    table.loc[:9, "age"] = np.nan
    report = tffair.evaluate(embeddings=x, data=table, attributes="age", fmr=0.01)
    names = list(report["operating_points"][0]["crossings"]["group & age"]["groups"])
    assert (names[:2], names[-1], len(names)) == (["a & up to 12", "a & over 12 to 18"], "c & over 65", 24)
    assert "By group & age, " in " ".join(report["notes"])


def test_too_many_genuine_pairs_are_refused():
    with pytest.raises(tffair.InputError, match="One person has 10,001 images"):
        tffair.evaluate(embeddings=np.ones((10_002, 2)), data={"identity": ["ann"] * 10_001 + ["a"]})


@given(st.integers(0, 10_000), st.booleans(), st.sampled_from([1, 3]))
def test_tiles_on_any_number_of_threads_give_the_whole_matrix(crowd, seed, by_people, threads):
    table, x = crowd(people=20, images=3, seed=seed)
    table.loc[:14, "identity"] = "many images"  # More than a tile has rows, and in several groups.
    pairs = AllPairs(table, x.astype(float), by_people=by_people)
    with threadpoolctl.threadpool_limits(threads):
        survey = pairs.survey([0.05], [])
        highest = pairs.highest_impostors(pairs.groups)
        chunks = list(pairs.false_matches(-1))

    scores = pairs.embeddings @ pairs.embeddings.T
    impostor = pairs.people[:, None] < pairs.people
    shares = 1 / np.bincount(pairs.people)[pairs.people] if by_people else np.ones(len(x))
    within = [impostor & np.outer(own, own) for own in pairs.groups.codes == np.arange(3)[:, None]]
    for found, cells in zip(survey.histograms, [impostor, *within], strict=True):
        expected, _ = np.histogram(scores[cells], pairs.edges, weights=np.outer(shares, shares)[cells])
        np.testing.assert_allclose(found, expected, atol=1e-9)
    np.testing.assert_allclose(highest, [scores[cells].max() for cells in within])
    first, second, _ = ScoredPairs.joined(chunks)
    assert sorted(zip(first, second, strict=True)) == sorted(zip(*np.nonzero(impostor), strict=True))
    people_of_chunks = [person for chunk in chunks for person in set(pairs.people[chunk.first])]
    assert len(people_of_chunks) == len(set(people_of_chunks))
