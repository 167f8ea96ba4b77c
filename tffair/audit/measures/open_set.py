"""Open-set identification: FPIR and FNIR by the probe's group, at thresholds that all groups share."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np
import pandas as pd
from scipy import stats

from tffair.audit.measures import rates
from tffair.audit.measures.warnings import of_few_errors, of_few_errors_at_target, of_shortfall
from tffair.audit.scoring.all_pairs import AllPairs
from tffair.audit.scoring.pairs import cuts_by_weight
from tffair.audit.scoring.searches import Searches, rivals_in, weights_of
from tffair.audit.settings import AuditSettings, SearchSettings
from tffair.audit.statistics.clusters import clusters_by_one_face
from tffair.audit.thresholds import safe_thresholds
from tffair.data.galleries import GallerySplit, galleries_of, given_roles
from tffair.data.report_schema import (
    FNIR,
    FPIR,
    SEARCH_KINDS,
    GalleryFacts,
    OperatingPoint,
    Report,
    SearchCurve,
    Searching,
    Threshold,
)
from tffair.errors import InputError
from tffair.notes import Note

_CURVE_POINTS = 60
_SIZES = 12  # Of the gallery, on the chart of FPIR against size.
_TOLERANCE = 0.01  # A size is left out if its FPIR could be wrong by more than this share.


class _NonMated(NamedTuple):
    """Search n is for the image `rows[n]` of the `people`, who are not enrolled."""

    source: str
    people: AllPairs
    rows: np.ndarray
    best_scores: np.ndarray

    def threshold_for(self, target: float, confidence: float | None) -> Threshold:
        people = self.people
        searchers = people.people[self.rows]
        facts = Threshold(target_fpir=target, threshold_from=self.source)
        if confidence is None:
            (cut,) = cuts_by_weight(self.best_scores, weights_of(searchers, people.by_people), [target])
            return {**facts, "threshold": people.metric.shown(cut.threshold)}
        clusters = clusters_by_one_face(people.metric, people.embeddings, people.people)
        held = safe_thresholds.held_in_searches(clusters.take(self.rows), people.groups.take(self.rows))
        safe = safe_thresholds.for_searches(self.best_scores, searchers, held, target, confidence)
        return safe_thresholds.as_served(safe, people.metric, {**facts, "confidence": confidence})


def check(table: pd.DataFrame, source: str, settings: SearchSettings) -> None:
    """Raises what the searches of these people would."""
    galleries = galleries_of(table, source, settings.unenrolled_share, settings.gallery_seed)
    people = table["identity"].to_numpy()
    if settings.fpir and all(set(people[probes]) <= set(people[entries]) for entries, probes in galleries):
        raise InputError(
            f"Every probe of {source} has a mate in the gallery, so --fpir cannot be measured. Add probes of "
            "people who are not enrolled."
        )


def search(
    people: AllPairs,
    validation: AllPairs | None,
    distractors: np.ndarray | None,
    settings: AuditSettings,
    pair_threshold: float,
    confidence: float | None,
    served: Sequence[Threshold] = (),
) -> tuple[Searches, Report]:
    """Returns the sections `open_set` and `searching`. `pair_threshold` is the first one for single pairs.

    With a `confidence`, the thresholds hold every group's FPIR. Without, they are counted over all searches.
    Thresholds that are `served` for searches take their place.
    """
    galleries = galleries_of(people.images, "the data", settings.unenrolled_share, settings.gallery_seed)
    searches = Searches.of(people, galleries, distractors, settings.search_rank)
    mated = searches.of_kind(FNIR)
    if validation is not None and settings.search_targets:
        non_mated = _as_non_mated(validation, people, galleries, distractors)
    else:
        rows = searches.of_kind(FPIR)
        non_mated = _NonMated("the scored strangers", people, searches.probes[rows], searches.rivals[rows, 0])
    targets = settings.search_targets if len(non_mated.rows) else ()
    shown = people.metric.shown
    origins = list(served) or [non_mated.threshold_for(target, confidence) for target in targets]
    origins += settings.given_thresholds
    if not origins:
        origins = [Threshold(threshold=shown(pair_threshold), threshold_from="the audit of single pairs")]
    points = [cast(OperatingPoint, each | _point(searches, shown(each["threshold"]))) for each in origins]
    gallery = _facts(people, galleries, distractors, settings.gallery_seed)
    is_asked_for = bool(settings.fpir) or given_roles(people.images, "the data") is not None
    section: Searching = {
        "gallery": gallery,
        "asked_for": is_asked_for,
        "shown": is_asked_for or settings.mentions_searches or distractors is not None,
        "rank": settings.search_rank,
        "at_pair_threshold": _point(searches, pair_threshold),
        **_curves(searches, shown(origins[0]["threshold"]), gallery["entries"] + gallery["distractors"]),
        "notes": list(_warnings(points, len(non_mated.rows))),
    }
    if mated.any():
        section["rank1"] = float(searches.weights(mated) @ (searches.returned(1)[mated] > -np.inf))
    return searches, {"open_set": points, "searching": section}


def _as_non_mated(
    validation: AllPairs, people: AllPairs, galleries: Sequence[GallerySplit], distractors: np.ndarray | None
) -> _NonMated:
    """They search the scored gallery, since a threshold holds for one size."""
    roles = given_roles(validation.images, "the data")
    has_probes = roles is not None and "probe" in roles
    rows = np.flatnonzero(roles == "probe") if has_probes else np.arange(len(validation.people))
    probes = validation.embeddings[rows]
    tops = [rivals_in(people, each.entries, distractors, probes, None, 1).scores[:, 0] for each in galleries]
    rows = np.tile(rows, len(tops))
    return _NonMated("the val people as strangers", validation, rows, np.concatenate(tops))


def _point(searches: Searches, threshold: float) -> OperatingPoint:
    people = searches.people
    scores = np.r_[searches.mates, searches.rivals[:, 0]]
    groups = len(people.groups.names)
    lowest_accepted = scores[scores >= threshold].min(initial=np.inf)
    point: OperatingPoint = {
        "threshold": people.metric.shown(threshold),
        "printed_threshold": people.metric.shown(rates.short_threshold(threshold, lowest_accepted)),
        **rates.entry_of(searches.count_errors(people.whole, threshold)["all"]),
    }
    if groups:
        comparisons = len(SEARCH_KINDS) * (groups if groups > 2 else 1)
        point = {**point, **rates.with_gaps(searches.count_errors(people.groups, threshold), comparisons)}
    searchers = pd.Series(people.people[searches.probes])
    point["people"] = searchers.nunique()
    for code, name in enumerate(people.groups.names):
        point["groups"][name]["people"] = searchers[people.groups.codes[searches.probes] == code].nunique()
    return point


def _facts(
    people: AllPairs, galleries: Sequence[GallerySplit], distractors: np.ndarray | None, seed: int
) -> GalleryFacts:
    enrolled = pd.concat(people.images.iloc[each.entries].drop_duplicates("identity") for each in galleries)
    has_roles = given_roles(people.images, "the data") is not None
    count = len(galleries)
    return GalleryFacts(
        chosen_by="the column role" if has_roles else f"a random division with seed {seed}",
        galleries=count,
        entries=round(sum(len(each.entries) for each in galleries) / count),
        people=round(len(enrolled) / count),
        distractors=0 if distractors is None else len(distractors),
        groups={name: round(int((enrolled["group"] == name).sum()) / count) for name in people.groups.names},
    )


def _curves(searches: Searches, threshold: float, size: int) -> Searching:
    """The FPIR of a smaller gallery is the exact mean over its random subsets of the entries."""
    non_mated = searches.of_kind(FPIR)
    tops = searches.rivals[:, 0]
    returned = searches.returned(searches.rank)
    if not non_mated.any():
        return {}
    shares = np.geomspace(0.5 / non_mated.sum(), 1, _CURVE_POINTS)
    thresholds = np.unique(np.quantile(tops[non_mated], 1 - shares, method="nearest"))
    hits = (searches.rivals >= threshold).sum(axis=1)
    known = searches.rivals.shape[1]
    sizes = np.unique(np.geomspace(1, size, _SIZES).round().astype(int))
    # The chance [hits, sizes] that a random subset keeps any of the entries that a probe would find.
    possible_hits = np.minimum(np.arange(known + 1), size)
    chances = stats.hypergeom.sf(0, size, possible_hits[:, None], sizes)
    # Only the first rivals are known. Sizes at which further ones would matter are left out.
    may_have_more = np.mean(hits[non_mated] == known) if size > known else 0.0
    most_error = may_have_more * (1 - chances[-1])
    is_known = most_error <= _TOLERANCE * chances[hits[non_mated]].mean(axis=0)

    def curve(members: np.ndarray) -> SearchCurve:
        found = SearchCurve()
        if (rows := members & non_mated).any():
            found["fpir"] = (searches.weights(rows) @ (tops[rows, None] >= thresholds)).tolist()
            found["fpir_by_size"] = (searches.weights(rows) @ chances[hits[rows]][:, is_known]).tolist()
        if (rows := members & ~non_mated).any():
            found["fnir"] = (searches.weights(rows) @ (returned[rows, None] < thresholds)).tolist()
        return found

    groups = searches.people.groups
    return {
        "thresholds": searches.people.metric.shown(thresholds).tolist(),
        "sizes": sizes[is_known].tolist(),
        **curve(np.ones(len(tops), bool)),
        "groups": {name: curve(groups.codes[searches.probes] == n) for n, name in enumerate(groups.names)},
    }


def _warnings(points: Sequence[OperatingPoint], searches: int) -> Iterator[str]:
    """So many non-mated `searches` set the thresholds."""
    first = points[0]
    if "fpir" not in first:
        yield Note("no_fpir", "Every probe has a mate in the gallery, so there is no FPIR.")
    if "fnir" not in first:
        yield Note("no_fnir", "No probe has a mate in the gallery, so there is no FNIR.")
    for point in points:
        if "too_few_people" in point:
            yield of_shortfall(point)
        elif "target_fpir" in point and "confidence" not in point:
            yield from of_few_errors_at_target(FPIR, point["target_fpir"], searches)
    yield from of_few_errors(first, SEARCH_KINDS, "In the searches")
