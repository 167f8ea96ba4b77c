"""The original encoder, with thresholds set on the same people and by the same rule as a remedy's."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tffair.audit.scoring.all_pairs import AllPairs
from tffair.audit.scoring.pairs import Pairs
from tffair.audit.thresholds.safe_thresholds import HeldClasses, PairThresholds
from tffair.data import report_schema
from tffair.data.report_schema import Report, Threshold
from tffair.debiasing.promises import served
from tffair.debiasing.sample import FittingSet
from tffair.debiasing.settings import DebiasSettings
from tffair.matching.metrics import DOT, Metric

_SOURCE = "all pairs of the fitting people"


class Baseline(NamedTuple):
    """Its `thresholds` for pairs, and then for searches, hold what is `held` among the `pairs`."""

    pairs: AllPairs
    held: Sequence[HeldClasses]
    thresholds: list[Threshold]

    @classmethod
    def of(cls, sample: FittingSet, entries: pd.Series, settings: DebiasSettings) -> "Baseline":
        setters = sample.setters()
        pairs = setters.plain_pairs()
        held = setters.held(pairs)
        metric = pairs.metric
        # Tails depend on the scale, so a distance takes that of a remedy without parts.
        scaled = setters.pairs(setters.plain.rows(setters.embeddings), DOT) if metric.is_distance else pairs
        of_pairs = PairThresholds(scaled, held, max(settings.fmr), settings.confidence)
        thresholds = served(of_pairs, scaled, held, entries, settings, _SOURCE)
        if metric.is_distance:
            for each in thresholds:
                each["threshold"] = _as_distance(each["threshold"], metric)
        return cls(pairs, held, thresholds)

    def published_remedies(self, scored: Pairs, report: Report) -> dict[str, report_schema.PostHocPoint]:
        """FairCal and thresholds for known groups, given the original's `report` on the `scored` pairs."""
        from tffair.audit.measures.post_hoc import baselines  # scikit-learn is slow to import.

        return baselines(scored, self.pairs, report["operating_points"][0], None, report["notes"], self.held)


def _as_distance(score: float, metric: Metric) -> float:
    """That between two vectors to which a remedy without parts gives this `score`."""
    cosine = np.clip(score, -1, 1)
    vectors = [[1, 0], [cosine, np.sqrt(1 - cosine**2)]]
    if metric.keeps_lengths:
        vectors = [[0, 0], [0, np.sqrt(max(-2 * score, 0))]]
    one, other = np.split(metric.prepare(np.array(vectors, np.float32)), 2)
    return float(metric.shown(metric.rowwise(one, other)[0]))
