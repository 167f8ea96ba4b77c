"""The original encoder, with thresholds set on the same people and by the same rule as a remedy's."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tffair.audit import sections
from tffair.audit.all_pairs import AllPairs
from tffair.audit.pairs import Pairs
from tffair.audit.safe_thresholds import Held, as_served, served_thresholds
from tffair.audit.sections import Report, Threshold
from tffair.data.galleries import galleries_of
from tffair.data.index import Index
from tffair.debiasing.comparisons import Plan
from tffair.debiasing.division import Division
from tffair.debiasing.equal_security import compare_rows
from tffair.debiasing.equalising import Gallery
from tffair.debiasing.folds import blocks_of_all_pairs
from tffair.debiasing.sample import Sample
from tffair.debiasing.settings import DebiasSettings
from tffair.debiasing.thresholds import for_searches

_SOURCE = "all pairs of the fitting people"


class Baseline(NamedTuple):
    """Its `thresholds` for pairs, and then for searches, hold what is `held` among the `pairs`."""

    pairs: AllPairs
    held: Sequence[Held]
    thresholds: list[Threshold]

    @classmethod
    def of(cls, sample: Sample, people: Index, chances: np.ndarray, settings: DebiasSettings) -> "Baseline":
        metric = sample.plain.metric
        rows = np.flatnonzero(sample.sets_threshold)
        rows = rows[np.argsort(sample.labels.people[rows], kind="stable")]  # As `AllPairs` orders them.
        pairs = AllPairs(
            people.table.iloc[rows], metric.prepare(sample.embeddings[rows]), _SOURCE, metric, True
        )
        holding = sample.holding.take(rows)
        thresholds = served_thresholds(pairs, settings.fmr, settings.confidence, _SOURCE, holding.divisions)
        if settings.fpir:
            plan = Plan(pairs.people, holding.classes, blocks_of_all_pairs(pairs.people))
            comparisons = compare_rows(plan, pairs.embeddings, metric, max(settings.fmr))
            for fpir in settings.fpir:
                safe = for_searches(
                    comparisons, holding.divisions, Gallery(fpir, chances[rows]), settings.confidence
                )
                facts = Threshold(target_fpir=fpir, confidence=settings.confidence, threshold_from=_SOURCE)
                thresholds.append(as_served(safe, metric, facts))
        return cls(pairs, holding.divisions, thresholds)

    def published_remedies(self, scored: Pairs, report: Report) -> dict[str, sections.Remedy]:
        """FairCal and thresholds for known groups, given the original's `report` on the `scored` pairs."""
        from tffair.audit.post_hoc import baselines  # scikit-learn is slow to import.

        return baselines(scored, self.pairs, report["operating_points"][0], None, report["notes"], self.held)


def entry_chances(division: Division, settings: DebiasSettings) -> np.ndarray:
    """How many entries each fitting face stands for, in a gallery like the test people's.

    Only that gallery's size and make-up are used. Of several galleries, it is the largest.
    """
    test = division.test.rated
    galleries = galleries_of(test.table, test.source, settings.unenrolled_share, settings.gallery_seed)
    entries = pd.Series(test.column("group")[max((each.entries for each in galleries), key=len)])
    fitting = division.fitting.table
    weights = 1 / fitting.groupby("identity")["identity"].transform("size")
    if not set(entries) <= set(fitting["group"]):
        return (weights * len(entries) / weights.sum()).to_numpy()
    groups = fitting["group"].astype(object)
    wanted = groups.map(entries.value_counts()).fillna(0)
    of_group = weights.groupby(groups).transform("sum")
    return (weights * wanted / of_group).to_numpy(float)
