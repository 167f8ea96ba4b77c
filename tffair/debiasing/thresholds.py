"""Sets the served thresholds: for pairs, for searches, and for every FMR that the data supports."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

from tffair.audit.scoring.all_pairs import AllPairs, some_of_each
from tffair.audit.scoring.suspects import without_suspects
from tffair.audit.statistics.classes import Classes
from tffair.audit.thresholds import safe_thresholds
from tffair.audit.thresholds.reach import require_fmrs_within_reach, require_fpirs_within_reach
from tffair.audit.thresholds.safe_thresholds import HeldClasses, PairThresholds, SafeThreshold, as_served
from tffair.cores import side_by_side
from tffair.data.index import Index
from tffair.data.report_schema import Threshold
from tffair.debiasing.cross_fitting import HeldOut
from tffair.debiasing.enrolments import pooled_enrolments
from tffair.debiasing.fitting_set import FittingSet, ranks_within
from tffair.debiasing.held_groups import held_groups
from tffair.debiasing.settings import DebiasSettings
from tffair.debiasing.splitting import PeopleSplit
from tffair.inference.face_model import HELD_OUT_PAIRS
from tffair.matching.metrics import DOT, Metric
from tffair.matching.nearest import nearest
from tffair.matching.score_curves import ScoreCurve

# These are choices. A curve has two points for each factor of ten.
_COMMON_RATES = (0.3, 0.1, 0.03, 0.01)
_RARE_RATES = (3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 3e-6, 1e-6)
_FACES_FOR_COMMON_RATES = 500  # Their pairs make over a thousand false matches at the lowest of those.
_LEAST_SUPPORT = 0.5  # A curve ends where a class has under this share of the people that a rate needs.
_GALLERIES = 20  # They resolve the confidence in steps of 0.05.


class Calibration:
    """A system's thresholds, which hold what is `held` among the `pairs` of the `sample`.

    Attributes:
        thresholds: Those for pairs, and then those for searches.
        curves: The threshold for each FMR, by the number of enrolled photographs.
    """

    def __init__(self, sample: FittingSet, pairs: AllPairs) -> None:
        self.sample = sample
        self.pairs = pairs
        self.held = sample.held(without_suspects(pairs, sample.clusters))
        self.thresholds: list[Threshold] = []
        self.curves: dict[int, ScoreCurve] = {}

    @property
    def threshold(self) -> float:
        """The one for the first target FMR, as a score."""
        return self.pairs.metric.shown(self.thresholds[0]["threshold"])

    def serve(self, of_pairs: PairThresholds, pairs: AllPairs, settings: DebiasSettings, source: str) -> None:
        """A threshold for each target, on the scale of these `pairs`. `source` says in words who they are."""
        facts = Threshold(confidence=settings.confidence, threshold_from=source)
        for fmr in settings.fmr:
            self.thresholds.append(as_served(of_pairs.safe(fmr), pairs.metric, {"target_fmr": fmr, **facts}))
        for fpir in settings.fpir:
            safe = _for_searches(pairs, self.held, self.sample.gallery_groups, fpir, settings.confidence)
            self.thresholds.append(as_served(safe, pairs.metric, {"target_fpir": fpir, **facts}))


def calibrate(held_out: HeldOut, settings: DebiasSettings) -> Calibration:
    """Sets a remedy's thresholds on its cross-fitted scores."""
    held_out = dataclasses.replace(held_out, sample=held_out.sample.calibration_set())
    pairs = held_out.pairs()
    calibration = Calibration(held_out.sample, pairs)

    def thresholds_of(own: AllPairs, like: np.ndarray) -> tuple[PairThresholds, ScoreCurve]:
        own_held = [each.take(like) for each in calibration.held]
        rare = PairThresholds(own, own_held, max(*settings.fmr, _RARE_RATES[0]), settings.confidence)
        kinds = 2 * own.people + own.images.get(Index.SIDE, 0)
        rows = some_of_each(np.asarray(kinds), _FACES_FOR_COMMON_RATES)
        few = AllPairs(own.images.iloc[rows], own.embeddings[rows], metric=own.metric, by_people=True)
        few_held = [each.take(rows) for each in own_held]
        common = PairThresholds(few, few_held, _COMMON_RATES[0], settings.confidence)
        return rare, _curve(common, rare, settings.fmr)

    enrolments = [(pairs, np.arange(len(pairs.people))), *pooled_enrolments(held_out, settings.seed)]
    of_pairs, curves = zip(*side_by_side(thresholds_of, *zip(*enrolments, strict=True)), strict=True)
    calibration.curves = dict(enumerate(curves, start=1))
    calibration.serve(of_pairs[0], pairs, settings, HELD_OUT_PAIRS)
    return calibration


def calibrate_original(sample: FittingSet, settings: DebiasSettings) -> Calibration:
    """Sets the encoder's own thresholds, on the same people and by the same rule as a remedy's."""
    sample = sample.calibration_set()
    pairs = sample.plain_pairs()
    calibration = Calibration(sample, pairs)
    metric = pairs.metric
    if metric.is_distance:  # Tails depend on the scale, so it takes that of a remedy without parts.
        pairs = sample.pairs(sample.plain.rows(sample.embeddings), DOT)
    of_pairs = PairThresholds(pairs, calibration.held, max(settings.fmr), settings.confidence)
    calibration.serve(of_pairs, pairs, settings, "all pairs of the fitting people")
    if metric.is_distance:
        for each in calibration.thresholds:
            each["threshold"] = _as_distance(each["threshold"], metric)
    return calibration


def _as_distance(score: float, metric: Metric) -> float:
    """The distance between two vectors to which a remedy without parts gives this `score`."""
    cosine = np.clip(score, -1, 1)
    vectors = [[1, 0], [cosine, np.sqrt(1 - cosine**2)]]
    if metric.keeps_lengths:
        vectors = [[0, 0], [0, np.sqrt(max(-2 * score, 0))]]
    one, other = np.split(metric.prepare(np.array(vectors, np.float32)), 2)
    return float(metric.shown(metric.rowwise(one, other)[0]))


def _curve(common: PairThresholds, rare: PairThresholds, asked: Sequence[float]) -> ScoreCurve:
    """`common` rests on a few faces of each person, and `rare` on the highest scores of them all."""
    points = _supported(common, _COMMON_RATES)
    if len(points) == len(_COMMON_RATES):
        points |= _supported(rare, _RARE_RATES)
    for rate in asked:
        points |= _supported(rare, [rate])
    fixed = {rate: rare.safe(rate).threshold for rate in asked}
    return ScoreCurve.through(fixed, points, reach=min(points, default=1.0))


def _supported(thresholds: PairThresholds, rates: Sequence[float]) -> dict[float, float]:
    """The threshold for each of these falling `rates`, until there are too few people for one."""
    found = {}
    for rate in rates:
        threshold, shortfall = thresholds.safe(rate)
        if shortfall and (
            "extrapolated" in shortfall
            or min(shortfall["people"].values()) < _LEAST_SUPPORT * shortfall["needed"]
        ):
            break
        found[rate] = threshold
    return found


def _entries_per_person(images: pd.DataFrame, gallery_groups: Sequence[str]) -> np.ndarray:
    """How many entries each person of the `images` stands for, in a gallery with these groups."""
    people = pd.factorize(images["identity"])[0]
    weights = pd.Series(1 / np.bincount(people)[people], images.index)
    if not set(gallery_groups) <= set(images["group"]):
        return np.bincount(people, weights * len(gallery_groups) / weights.sum())
    groups = images["group"].astype(object)
    wanted = groups.map(pd.Series(gallery_groups).value_counts()).fillna(0)
    return np.bincount(people, weights * wanted / weights.groupby(groups).transform("sum"))


def _for_searches(
    pairs: AllPairs, held: Sequence[HeldClasses], gallery: Sequence[str], fpir: float, confidence: float
) -> SafeThreshold:
    """Each face searches galleries that are drawn from the other people, with the real `gallery`'s groups.

    Some galleries attract more impostors than others, so the threshold is one that holds in the share
    `confidence` of them. If the real one has more entries than there are people, the target falls in
    proportion.
    """
    people, rows = pairs.people, pairs.embeddings
    entries = _entries_per_person(pairs.images, gallery)
    shortage = max(entries.max(), 1)
    rng = np.random.default_rng(0)
    found = []
    for _ in range(_GALLERIES):
        draws = rng.random(len(entries)) / np.maximum(entries / shortage, 1e-12)
        is_enrolled = draws <= max(1, np.sort(draws)[1])  # At least two people are.
        enrolled = np.flatnonzero(is_enrolled[people] & (ranks_within(people, rng) == 0))
        best = nearest(pairs.metric, rows, rows[enrolled], 1, (people, people[enrolled])).scores[:, 0]
        found.append(safe_thresholds.for_searches(best, people, held, fpir / shortage, confidence))
    return sorted(found, key=lambda each: each.threshold)[int(confidence * _GALLERIES)]


def require_supported_targets(
    split: PeopleSplit, settings: DebiasSettings, sample: FittingSet | None = None
) -> None:
    """Refuses a target that needs far more people. Before there is a `sample`, only the groups are known."""
    if sample is None:
        index = split.fitting.take(split.sets_threshold)
        people = pd.factorize(index.column("identity"))[0]
        groups = held_groups(people, Classes.of(index.table["group"]), split.are_intersectional, settings)
        if not groups.are_used:
            return
        held = [groups.named]
    else:
        sample = sample.calibration_set()
        index, people, held = sample.index, sample.labels.people, sample.held(sample.clusters)
    require_fmrs_within_reach(settings.fmr, people, held, settings.confidence)
    if settings.fpir:
        shortage = max(_entries_per_person(index.table, split.gallery_groups).max(), 1)
        require_fpirs_within_reach(settings.fpir, people, held, settings.confidence, shortage)
