"""The threshold of a 1:N search, which must suit the gallery's size."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from tffair.audit.measures.warnings import of_shortfall
from tffair.audit.pages.wording import percent
from tffair.audit.settings import DEFAULT_FPIR, ConfidenceSettings
from tffair.audit.statistics.classes import WHOLE
from tffair.audit.thresholds import safe_thresholds
from tffair.audit.thresholds.reach import require_fpirs_within_reach
from tffair.audit.thresholds.safe_thresholds import HeldClasses, SafeThreshold
from tffair.data.report_schema import Shortfall, Threshold
from tffair.errors import InputError
from tffair.gallery.earlier_searches import EarlierSearches
from tffair.gallery.face_sets import FaceSet
from tffair.gallery.galleries import Gallery
from tffair.inference.face_model import FaceModel
from tffair.matching import self_search
from tffair.matching.score_curves import ScoreCurve
from tffair.matching.self_search import NeighbourTails
from tffair.notes import Note
from tffair.settings import setting

# These are choices, for time. docs/results.md has the FPIRs that they give.
_FEWEST_SEARCHES = 2000  # By the gallery's own entries.
_SCORES_TO_SET = 400_000_000  # More entries search, as long as so many scores last.
_SCORES_TO_CHECK = 30_000_000  # The same, where it only estimates the FPIR at the user's threshold.
_MOST_FITTED = 4000  # Entries whose neighbours' scores are extrapolated.
_USUAL_ENTRIES = 300  # Their pairs give the usual impostor scores.
# Simulated impostors: at least so many for each entry, and enough in all for so many false matches.
_FEWEST_DRAWS = 50
_EXPECTED_FINDS = 40
_MOST_DRAWS = 400_000
# These are choices too, as multiples of the target FPIR.
_PLAINLY_ABOVE = 5  # A small gallery that estimates so much overrules the model's threshold.
_ROOM_BESIDE_A_COUNT = 2  # The gallery's estimate errs on the strict side, except for a small minority.


@dataclasses.dataclass(frozen=True)
class FpirSettings(ConfidenceSettings):
    fpir: float | None = setting(
        None, f"The target FPIR of a search, for every group. Default: {DEFAULT_FPIR}.", above=0, below=1
    )


@dataclasses.dataclass(frozen=True)
class ThresholdSettings(FpirSettings):
    threshold: float | None = setting(None, "A threshold of your own, in place of one set for --fpir.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fpir is not None and self.threshold is not None:
            raise InputError("Give --threshold or --fpir, not both.")


class Choice(NamedTuple):
    """The `threshold` is a score. `duplicates` has the entries that it takes for one person."""

    threshold: float
    origin: str
    warnings: list[str]
    duplicates: pd.DataFrame


class SelfSearch:
    """Up to `count` of a gallery's entries search it, each with its own person left out.

    The `gallery` may be a sample from one of `whole_size` entries.
    """

    def __init__(
        self, gallery: FaceSet, count: int, whole_size: int, earlier: EarlierSearches | None = None
    ) -> None:
        earlier = earlier or EarlierSearches()
        self._gallery = gallery
        metric = gallery.metric
        size = len(gallery.vectors)
        people = gallery.people()
        self.rows = _in_order_of_searching(gallery)[:count]
        probes = metric.prepare(gallery.vectors[self.rows])
        ranks = min(self_search.NEIGHBOURS, size)
        self._found = earlier.neighbours(gallery, people, self.rows, probes, ranks)
        self._people = people[self.rows]
        some = probes[:_USUAL_ENTRIES]
        self._usual = self._impostor_scores(probes, np.arange(len(some)))
        if not len(self._usual):  # One person has nearly all the entries.
            self._usual = self._found.scores[:, 0][np.isfinite(self._found.scores[:, 0])]
        self._with_itself = metric.rowwise(probes[:_MOST_FITTED], probes[:_MOST_FITTED])
        self.tails = None
        others = size - round(np.bincount(people)[self._people].mean())
        if others >= self_search.FEWEST_OTHERS and len(self._usual):
            neighbours = self_search.without_copies(self._found.scores[:_MOST_FITTED], metric.tie(some))
            fitted = self.rows[:_MOST_FITTED]
            numbers = None if gallery.numbers is None else gallery.numbers[fitted]
            self._clusters = earlier.own_clusters(metric, probes[:_MOST_FITTED], people[fitted], numbers)
            linking = self._first_linking(probes, others)
            tails = NeighbourTails.fit(neighbours, self._with_itself, others, self._clusters.codes, linking)
            self.tails = None if tails is None else tails.among_more(max(whole_size / size, 1))

    def _impostor_scores(self, probes: np.ndarray, rows: np.ndarray) -> np.ndarray:
        people = self._people[rows]
        return self._gallery.metric.matrix(probes[rows], probes[rows])[people[:, None] != people]

    def _first_linking(self, probes: np.ndarray, others: int) -> np.ndarray:
        """Without identities, a cluster may be many photographs of a few people. Its scores are no guide."""
        ceiling = float(np.median(self._with_itself))
        linking = np.full(len(self._clusters.names), self_search.rare_score(self._usual, ceiling, others))
        if self._gallery.identities is None or len(linking) == 1:
            return linking
        for code in range(len(linking)):
            rows = np.flatnonzero(self._clusters.codes == code)
            usual = self._impostor_scores(probes, rows[:_USUAL_ENTRIES])
            if len(usual):
                linking[code] = max(linking[code], self_search.rare_score(usual, ceiling, len(rows)))
        return linking

    def safe_threshold(self, fpir: float, confidence: float) -> SafeThreshold:
        """With too few entries to fit, it is halfway from the usual impostor score to the highest."""
        if self.tails is None:
            threshold = float(np.median(self._usual) + np.median(self._with_itself)) / 2
            needed = math.ceil(safe_thresholds.attempts_needed(fpir, confidence, 1))
            people = {WHOLE: len(np.unique(self._people))}
            return SafeThreshold(threshold, Shortfall(people=people, needed=needed))
        rows = self.tails.rows
        draws = max(math.ceil(min(_EXPECTED_FINDS / fpir, _MOST_DRAWS) / len(rows)), _FEWEST_DRAWS)
        like = rows.repeat(draws)
        groups = self._gallery.classes().take(self.rows[like])
        held = safe_thresholds.held_in_searches(self._clusters.take(like), groups)
        best = self.tails.best_scores(draws).ravel()
        return safe_thresholds.for_searches(best, pd.factorize(self._people[like])[0], held, fpir, confidence)

    def lowest_plausible(self, fpir: float) -> float:
        """Below it, even so few entries show that they are more alike than a model's own people were."""
        return -math.inf if self.tails is None else self.tails.threshold_for(min(_PLAINLY_ABOVE * fpir, 0.5))

    def floor_for_clusters(self, fpir: float) -> float:
        """Counted impostors may have too few of a minority that the gallery shows."""
        if self.tails is None or len(self._clusters.names) < 2:
            return -math.inf
        return float(self.tails.thresholds_of(self._clusters.codes, _ROOM_BESIDE_A_COUNT * fpir).max())

    def duplicates(self, threshold: float) -> pd.DataFrame:
        searches, ranks = np.nonzero(self._found.scores >= threshold)
        first, second = np.sort([self.rows[searches], self._found.rows[searches, ranks]], axis=0)
        return _duplicates(self._gallery, first, second, self._found.scores[searches, ranks])


def _in_order_of_searching(gallery: FaceSet) -> np.ndarray:
    """Its rows, shuffled. Where only the first are fitted, those stay the same through most changes."""
    size = len(gallery.vectors)
    numbers = np.arange(1, size + 1, dtype=np.int64) if gallery.numbers is None else gallery.numbers
    if size > _MOST_FITTED:
        return np.argsort(pd.util.hash_array(numbers))
    return np.argsort(numbers)[np.random.default_rng(0).permutation(size)]


def _duplicates(gallery: FaceSet, first: np.ndarray, second: np.ndarray, scores: np.ndarray) -> pd.DataFrame:
    """Each pair of entries once, the most alike first."""
    pairs = pd.DataFrame({"a": first, "b": second, "score": scores}).drop_duplicates(["a", "b"])
    pairs = pairs.sort_values(["score", "a"], ascending=[False, True])
    sides = {side: pairs[side].to_numpy() for side in "ab"}
    table = pd.DataFrame({f"entry_{side}": gallery.named(rows) for side, rows in sides.items()})
    if gallery.identities is not None:
        for side, rows in sides.items():
            table[f"identity_{side}"] = gallery.identities[rows]
    return table.assign(score=gallery.metric.shown(pairs["score"].to_numpy()))


def no_duplicates(gallery: Gallery) -> pd.DataFrame:
    return _duplicates(gallery.like_probes(), np.empty(0, int), np.empty(0, int), np.empty(0))


def choose_threshold(
    gallery: Gallery,
    impostors: FaceSet | None,
    settings: ThresholdSettings,
    model: FaceModel | None,
    earlier: EarlierSearches,
) -> Choice:
    if settings.threshold is not None:
        return _of_the_user(gallery, impostors, gallery.metric.shown(settings.threshold), earlier)
    fpir = settings.fpir or DEFAULT_FPIR
    for_pairs = None if model is None else model.served_score()
    size = gallery.size_for_thresholds()
    scored = gallery.scored()
    has_several_people = scored.people().any()
    if settings.fpir is not None and (impostors is not None or has_several_people):
        setters = scored if impostors is None else impostors
        groups = [HeldClasses.each_of(setters.classes())]
        require_fpirs_within_reach([fpir], setters.people(), groups, settings.confidence, shortage=1)
    searches = max(_FEWEST_SEARCHES, _SCORES_TO_SET // len(scored.vectors))
    own = SelfSearch(scored, searches, size, earlier) if has_several_people else None
    if impostors is None:
        if own is None:
            return _of_one_person(gallery, model, fpir)
        threshold, shortfall = own.safe_threshold(fpir, settings.confidence)
        source = f"{len(own.rows):,} searches by the gallery's own entries"
        by_the_model = None if shortfall is None else _for_pairs(model, fpir / size)
        if by_the_model is not None:
            by_the_model = max(by_the_model, own.lowest_plausible(fpir))
            if own.tails is None or by_the_model < threshold:
                threshold, shortfall = by_the_model, None
                source = f"the model's threshold for an FMR of {fpir:g} / {size:,} entries"
    else:
        best = earlier.best_scores(gallery, impostors)
        people = impostors.people()
        held = safe_thresholds.held_in_searches(earlier.impostors_clusters(impostors), impostors.classes())
        threshold, shortfall = safe_thresholds.for_searches(best, people, held, fpir, settings.confidence)
        source = f"{len(best):,} searches by impostors"
        if own is not None and (floor := own.floor_for_clusters(fpir)) > threshold:
            threshold = floor
            source += ", and raised for a cluster of the gallery's faces"

    warnings: list[str] = []
    if shortfall is not None:
        threshold = threshold if for_pairs is None else max(threshold, for_pairs)
        asked = Threshold(target_fpir=fpir, confidence=settings.confidence, too_few_people=shortfall)
        advice = "Give the faces of that many other people as --strangers."
        warnings.append(Note("too_few_people", f"{of_shortfall(asked)} {advice}"))
    duplicates = no_duplicates(gallery) if own is None else own.duplicates(threshold)
    if own is not None and len(duplicates):
        among = f" Only {len(own.rows):,} entries were checked." if len(own.rows) < size else ""
        text = (
            f"{len(duplicates):,} pairs of entries match each other, and may be one person enrolled twice. "
            f"They are listed as duplicates, and did not set the threshold.{among}"
        )
        warnings.append(Note("enrolled_twice", text))
    return Choice(threshold, f"for FPIR {fpir:g} on {source}", warnings, duplicates)


def _curve_of(model: FaceModel | None) -> ScoreCurve | None:
    """In scores. A trained run has only the points that it was asked for."""
    if model is None:
        return None
    if 1 in model.curves:
        return model.curves[1]
    of_pairs = [each for each in model.thresholds if "target_fmr" in each]
    asked = {each["target_fmr"]: model.metric.shown(each["threshold"]) for each in of_pairs}
    return ScoreCurve.through({}, asked, min(asked)) if asked else None


def _for_pairs(model: FaceModel | None, fmr: float) -> float | None:
    """The model's threshold for this FMR, or its served one if that is stricter.

    An FMR adds up over a gallery's entries, so this serves a gallery that has too few people of its own.
    """
    curve = _curve_of(model)
    threshold = None if curve is None else curve.extended_to(fmr)
    served = None if model is None else model.served_score()
    return None if threshold is None or served is None else max(threshold, served)


def _of_one_person(gallery: Gallery, model: FaceModel | None, fpir: float) -> Choice:
    curve = _curve_of(model)
    if curve is None:
        raise InputError(
            "A gallery of one person has no impostors to set a threshold on, and the model brings none. Give "
            "any other people's faces as --strangers, a run from debias as --model, or a --threshold."
        )
    size = gallery.size()
    threshold = _for_pairs(model, fpir / size)
    if threshold is not None:
        return Choice(threshold, f"for FPIR {fpir:g} on the model's FMR", [], no_duplicates(gallery))
    fmr = curve.rates[-1]
    text = (
        f"The model's lowest FMR is {fmr:.3g}, so up to {percent(min(fmr * size, 1))} of impostors may "
        "find this one person. For fewer, give other people's faces as --strangers."
    )
    origin = f"for FMR {fmr:.3g} by the model"
    return Choice(curve.thresholds[-1], origin, [Note("too_few_people", text)], no_duplicates(gallery))


def _of_the_user(
    gallery: Gallery, impostors: FaceSet | None, threshold: float, earlier: EarlierSearches
) -> Choice:
    size = gallery.size()
    warning = (
        "A threshold that was set for single pairs, or for a smaller gallery, gives a far higher FPIR among "
        f"{size:,} entries. --fpir sets one for this gallery."
    )
    if impostors is not None:
        found = float(np.mean(earlier.best_scores(gallery, impostors) >= threshold))
        warning += f" At yours, {percent(found)} of the {len(impostors.vectors):,} impostors found someone."
    else:
        scored = gallery.scored()
        count = max(_SCORES_TO_CHECK // len(scored.vectors), self_search.FEWEST_OTHERS)
        tails = SelfSearch(scored, count, size, earlier).tails
        if tails is not None:
            estimate = round(float(tails.chances(threshold).mean()), 4)
            warning += (
                f" At yours, about {percent(estimate)} of impostors like the enrolled people would match."
            )
    return Choice(threshold, "by the user", [Note("own_threshold", warning)], no_duplicates(gallery))
