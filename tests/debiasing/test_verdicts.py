"""Whatever the data, each sentence of a verdict follows from the figures that are printed beside it."""

import collections
import html
import math
import re

import numpy as np
import pytest

import tffair
from tffair.audit.pages import outcome
from tffair.data.report_schema import FNMR
from tffair.debiasing.verdict import judge

NUMBER = r"([+-]?\d+\.\d+|unbounded)"
RATIOS = rf"(\w+) as served: .*? went from {NUMBER} to {NUMBER}, and the limit on that ratio is ([\d.]*\d)"
CLAIMS = {
    "The gap in {} is closed": lambda before, after, limit: after <= limit < before,
    "The gap in {} is narrower": lambda before, after, limit: limit < after < before,
    "The gap in {} is wider": lambda before, after, limit: after > max(before, limit),
    "A gap in {} remains": lambda before, after, limit: min(before, after) > limit,
    "There is now a gap in {}": lambda before, after, limit: before <= limit < after,
    "The original has a gap in {}": lambda before, after, limit: before > limit,
    "The test people show no gap in {}": lambda before, after, limit: max(before, after) <= limit,
    "cannot show whether there is a gap in {}": lambda before, after, limit: max(before, after) > limit,
}


def numbers(texts):
    return [math.inf if text == "unbounded" else float(text) for text in texts]


def checked_claims(text):
    """Holds each claim on a gap to its ratios, and returns the claims."""
    found = []
    for rate, *figures in re.findall(RATIOS, text):
        (claim,) = [each for each in CLAIMS if each.format(rate) in text]
        assert CLAIMS[claim](*numbers(figures)), (claim, rate, figures)
        if claim.startswith("The gap"):
            assert f"The change in the {rate}'s ratio is not" not in text
        found.append(claim)
    return found


def check_changes(text):
    for before, after in re.findall(rf"fell from {NUMBER}% to {NUMBER}%", text):
        assert float(after) < float(before)
    for verb, listed in re.findall(r"the FNMR (fell|rose) significantly for (.*)", text):
        for before, after in re.findall(rf"\({NUMBER}% to {NUMBER}%\)", listed):
            assert (float(after) < float(before)) == (verb == "fell")
    for figures in re.findall(
        rf"from {NUMBER}% to {NUMBER}%, by {NUMBER} points \({NUMBER} to {NUMBER}", text
    ):
        before, after, change, low, high = numbers(figures)
        assert after - before == pytest.approx(change, abs=0.02)
        assert ("% fell from" in text) == (high < 0) and low <= change <= high
    for low, high, word in re.findall(rf"points \({NUMBER} to {NUMBER}\): (\w+ \w+)", text):
        way = "better" if float(high) < 0 else "worse" if float(low) > 0 else None
        assert word == (f"significantly {way}" if way else "not significant")
    for before, after in re.findall(rf"would help most. .*? from {NUMBER}% to {NUMBER}%", text):
        assert float(after) < float(before)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_what_debias_shows_follows_from_its_figures(planted, tmp_path, seed):
    rng = np.random.default_rng(seed)
    table, vectors = planted(people=240, seed=seed, alike=rng.uniform(0, 0.8), spread=rng.uniform(0.7, 1.1))
    if seed % 2:
        table.loc[table.index // 16 % 3 == 0, "group"] = "c"
    flags = {"metric": "cosine", "fmr": 0.02, "max_ratio": round(rng.uniform(1.1, 2), 2), "post_hoc": False}
    remedies = ["nuisance", "whiten,cohort", "centre,inferred_shift"][seed % 3]
    tffair.debias(embeddings=vectors, data=table, remedies=remedies, out=tmp_path / "run", **flags)
    page = html.unescape(re.sub("<[^>]*>", "\n", (tmp_path / "run/report.html").read_text()))
    assert len(checked_claims(page)) == 2
    check_changes(page)


def point_of(rates, shares, doubt):
    groups = {}
    for place, rate in enumerate(rates):
        lead = rate - np.average(np.delete(rates, place), weights=np.delete(shares, place))
        gap = {"difference": lead, "share": shares[place]}
        gap["ratio_bounds"] = [(rate - doubt) / max(rate - lead, 1e-9), 9]
        groups[f"g{place}"] = {"fnmr": rate, "genuine_pairs": 999, "people": 50, "fnmr_gap": gap}
    return {"people": 50 * len(rates), "groups": groups}


def test_a_claim_on_a_gap_follows_from_the_ratios_for_any_rates():
    """Often the groups only change places, or all rates fall alike, which leaves the ratio as it was."""
    rng = np.random.default_rng(0)
    seen = collections.Counter()
    for _ in range(3000):
        count = rng.integers(2, 6)
        shares = rng.dirichlet(np.full(count, rng.choice([1, 1e6])))
        was = 0.2 * np.exp(rng.normal(0, rng.choice([0.1, 0.4]), count)) * (rng.random(count) > 0.05)
        now = rng.permutation(was) if rng.random() < 0.5 else was
        now = now * rng.uniform(0.3, 1.5) * np.exp(rng.normal(0, rng.choice([0.001, 0.1, 0.5]), count))
        doubt = rng.choice([0.002, 0.02, 0.2])
        before, after = point_of(was, shares, doubt), point_of(now, shares, doubt)
        changes = {
            name: {"fnmr": {"difference": each, "interval": [each - doubt, each + doubt]}}
            for name, each in zip(before["groups"], now - was, strict=True)
        }
        gap = judge(FNMR, before, after, {"groups": changes}, 1.25)
        section = {"gap": {"fnmr": gap}, "max_ratio": 1.25}
        report = {"debias": section, "operating_points": [after], "before": {"operating_points": [before]}}
        text = " ".join([outcome.of_verdict(FNMR, gap, 1.25), *outcome.of_gaps(report)])
        seen.update(checked_claims(text))
    assert seen.keys() == CLAIMS.keys()
