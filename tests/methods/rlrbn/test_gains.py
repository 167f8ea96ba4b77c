import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_curve

from tests.methods.rlrbn.test_panels import make_panel, validation
from tffair.agents.space import KEEP, UP, Space, State
from tffair.matching.metrics import COSINE, EUCLIDEAN
from tffair.methods.rlrbn.gains import MeasuredMargins, gain_of, reward_for, with_trend, worst_fnmr_together
from tffair.methods.rlrbn.panels import RatePanel, ResampledRates
from tffair.methods.rlrbn.section import unmoved_notes


def panel_of(people, images=4, metric=COSINE):
    index = validation(a=[images] * people, b=[images] * people)
    return make_panel(RatePanel, index, metric=metric, fmr=0.05)


def embed(panel, centres, rng, blur=(1, 1), alike=0):
    people = pd.factorize(panel.index.column("identity"))[0]
    is_b = (panel.index.column("group") == "b")[:, None]
    noise = np.where(is_b, blur[1], blur[0]) * rng.normal(size=(len(people), centres.shape[1]))
    return centres[people] + alike * is_b + noise


@pytest.mark.parametrize("metric", [COSINE, EUCLIDEAN])
def test_the_rates_are_those_of_a_plain_count(rng, metric, monkeypatch):
    monkeypatch.setattr("tffair.methods.rlrbn.panels._SOFTNESS", 1e-6)
    panel = panel_of(80, metric=metric)
    embeddings = embed(panel, rng.normal(size=(160, 16)) * np.repeat([1, 0.8], 80)[:, None], rng, alike=0.4)
    rates = panel.measure(embeddings)

    prepared = metric.prepare(embeddings)
    people = panel.index.column("identity")
    first, second = np.triu_indices(320, 1)
    scores = [metric.rowwise(rows[first], rows[second]) for rows in (prepared[:320], prepared[320:])]
    same = people[first] == people[second]
    thresholds = [np.quantile(own[~same], 0.95) for own in scores]
    assert worst_fnmr_together([rates]) == pytest.approx(rates.fnmr[:, 0].max(), abs=0.01)
    for group, own in enumerate(scores):
        fmr, accepted, _ = roc_curve(same, own)
        assert rates.error[group, 0] == pytest.approx(np.min(fmr + 1 - accepted) / 2, abs=0.002)
        assert np.exp(rates.log_fmr[group, 0]) == pytest.approx(
            np.mean(own[~same] > thresholds[0]), rel=0.005
        )
        assert rates.fnmr[group, 0] == pytest.approx(np.mean(own[same] < max(thresholds)), abs=0.003)


def test_each_group_gives_all_its_people_and_those_with_pairs_first():
    index = validation(a=[1] * 5 + [30] * 4, b=[1, 1, 3])
    panel = make_panel(RatePanel, index, "b", people=5, groups=("b", "a"))
    sizes = {
        group: sorted(rows["identity"].value_counts()) for group, rows in panel.index.table.groupby("group")
    }
    assert sizes == {"a": [1, 10, 10, 10, 10], "b": [1, 1, 3]}
    assert panel.sizes.tolist() == [3, 5]


@pytest.mark.parametrize("gap", ["accuracy", "fmr", "fnmr"])
@pytest.mark.parametrize("people", [5, 30])
def test_a_margin_without_effect_is_seldom_taken_for_a_gain(gap, people):
    panel = panel_of(people)
    taken = 0
    for seed in range(100):
        rng = np.random.default_rng(seed)
        centres = rng.normal(size=(2 * people, 16))
        rollouts = [panel.measure(embed(panel, centres, rng)) for _ in range(2)]
        taken += gain_of(*rollouts, 1, gap, panel.sizes)["is_significant"]
    assert taken <= 7


def test_a_real_gain_is_taken(rng):
    panel = panel_of(100)
    centres = rng.normal(size=(200, 16))
    rollouts = [
        panel.measure(embed(panel, centres, np.random.default_rng(1), (1, blur))) for blur in (1.5, 1.2)
    ]
    before, after = rollouts
    assert reward_for(gain_of(before, before, 1, "accuracy", panel.sizes)) == 0
    fall = before.error[1, 0] - after.error[1, 0]
    assert reward_for(gain_of(after, before, 1, "accuracy", panel.sizes)) == pytest.approx(fall)


def exact(error=(0.1, 0.2), log_fmr=(-7, -5), fnmr=(0.3, 0.4), thresholds=None, lowest=None):
    """Rates without any noise. A group's genuine scores lie evenly from its `lowest` to 1 above that."""
    rates = (np.repeat(np.array(each, float)[:, None], 9, axis=1) for each in (error, log_fmr, fnmr))
    lowest = np.zeros(len(error)) if lowest is None else np.array(lowest)
    thresholds = np.zeros(len(error)) if thresholds is None else np.array(thresholds)
    return ResampledRates(*rates, thresholds, lowest[:, None] + np.linspace(0, 1, 11))


@pytest.mark.parametrize(
    ("gap", "after", "reward"),
    [
        ("fmr", exact(log_fmr=(-7, -6.5), fnmr=(0.3, 0.35)), 1.5),
        ("fmr", exact(log_fmr=(-7, -8), fnmr=(0.3, 0.3)), 1),
        ("fmr", exact(log_fmr=(-7, -7), fnmr=(0.2, 0.4)), 0),
        ("fmr", exact(log_fmr=(-7, -7), fnmr=(0.2, 0.54)), 0),
        ("fnmr", exact(fnmr=(0.35, 0.1)), 0.05),
        ("accuracy", exact(error=(0.1, 0.15)), 0.05),
        ("accuracy", exact(error=(0.1, 0.05)), 0),
        ("accuracy", exact(error=(0.1, 0.15), fnmr=(0.3, 0.5)), 0),
    ],
)
def test_a_gain_that_costs_the_worst_group_or_passes_the_anchor_earns_nothing(gap, after, reward):
    gain = gain_of(after, exact(), 1, gap, np.array([50, 50]))
    assert reward_for(gain) == pytest.approx(reward)
    assert gain["is_safe"] == (reward > 0)
    assert "are not safe" in unmoved_notes({"b": [gain]}, [])[0]


def test_a_rollout_that_went_better_for_everybody_is_no_gain_of_its_margin():
    gain = gain_of(exact(error=(0.05, 0.16)), exact(), 1, "accuracy", np.array([50, 50]))
    assert gain["interval"][0] > 0
    assert reward_for(gain) == 0


def test_a_margin_that_only_harms_the_anchor_is_no_gain():
    gain = gain_of(exact(error=(0.15, 0.19)), exact(), 1, "accuracy", np.array([50, 50]))
    assert reward_for(gain) < 0


def test_the_trend_keeps_a_parabola_and_drops_a_zigzag():
    parabola = np.array([0, 3, 4, 3])
    values = parabola + 0.2 * np.array([-1, 3, -3, 1])
    gains = with_trend([{"value": value - values[0]} for value in values], [0, 0.2, 0.4, 0.6], 0)
    assert [gain["trend"] for gain in gains] == pytest.approx(parabola)


@pytest.mark.parametrize(
    ("actions", "fmr_of_c", "levels"),
    [((UP, UP), -7, (1, 1)), ((UP, KEEP), -7, (1, 1)), ((UP, KEEP), -10, (0, 0)), ((KEEP, KEEP), -7, (0, 0))],
)
def test_one_margin_does_not_move_while_another_group_keeps_the_threshold_high(actions, fmr_of_c, levels):
    """A margin lowers a group's impostor scores by 0.3, and its genuine scores by 0.2."""
    same = {"error": (0.1,) * 3}
    before = exact(
        **same, fnmr=(0.3, 0.5, 0.5), log_fmr=(-7, -5, -5), thresholds=(0, 0.3, 0.3), lowest=(0, -0.2, -0.2)
    )
    after = exact(
        **same, fnmr=(0, 0.4, 0.4), log_fmr=(-7, -7, fmr_of_c), thresholds=(0, 0, 0), lowest=(0, -0.4, -0.4)
    )
    rates = {(group, level): each for group in range(2) for level, each in enumerate([before, after])}
    rollouts = MeasuredMargins(Space(("b", "c"), "a", 0, (0, 0.1), gap="fmr"), rates, np.full(3, 50))
    policy = {State(group, level, 0): actions[group] for group, level in rates}
    assert rollouts.follow(policy) == levels
