"""Open-set identification: FPIR and FNIR by the probe's group, at thresholds that all groups share."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np
import pandas as pd
from scipy import stats

from tffair.audit.measures import rates
from tffair.audit.measures.warnings import FEW_ERRORS, of_shortfall
from tffair.audit.scoring.all_pairs import AllPairs
from tffair.audit.scoring.pairs import cuts_by_weight
from tffair.audit.scoring.searches import Searches, rivals_in, weights_of
from tffair.audit.settings import AuditSettings, SearchSettings
from tffair.audit.statistics.classes import Classes
from tffair.audit.statistics.clusters import clusters_by_one_face
from tffair.audit.thresholds import safe_thresholds
from tffair.data.galleries import GallerySplit, galleries_of, given_roles
from tffair.data.report_schema import (
    BY_THE_USER,
    FNIR,
    FPIR,
    SEARCH_KINDS,
    GalleryFacts,
    OperatingPoint,
    Rates,
    Report,
    SearchCurve,
    Searching,
    Threshold,
)
from tffair.errors import InputError
from tffair.notes import Note, listing

_VALIDATION = "the val people as strangers"
_SCORED = "the scored strangers"
_CURVE_POINTS = 60
_SIZES = 12
_TOLERANCE = 0.01


class _Strangers(NamedTuple):
    """Search n is for the image `rows[n]` of the `people`, who are not enrolled."""

    source: str
    people: AllPairs
    rows: np.ndarray
    best_scores: np.ndarray

    def point_for(self, target: float, confidence: float | None) -> OperatingPoint:
        people = self.people
        point = OperatingPoint(target_fpir=target, threshold_from=self.source)
        if confidence is None:
            weights = weights_of(people.people[self.rows], people.by_people)
            threshold = cuts_by_weight(self.best_scores, weights, [target])[0].threshold
        else:
            clusters = clusters_by_one_face(people.metric, people.embeddings, people.people)
            held = safe_thresholds.held_in_searches(clusters.take(self.rows), people.groups.take(self.rows))
            threshold, shortfall = safe_thresholds.for_searches(
                self.best_scores, people.people[self.rows], held, target, confidence
            )
            point["confidence"] = confidence
            if shortfall:
                point["too_few_people"] = shortfall
        return {**point, "threshold": people.metric.shown(threshold)}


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
        strangers = _as_strangers(validation, people, galleries, distractors)
    else:
        rows = searches.of_kind(FPIR)
        strangers = _Strangers(_SCORED, people, searches.probes[rows], searches.rivals[rows, 0])
    targets = settings.search_targets if len(strangers.rows) else ()
    origins = [cast(OperatingPoint, each) for each in served]
    origins = origins or [strangers.point_for(target, confidence) for target in targets]
    origins += [OperatingPoint(threshold=each, threshold_from=BY_THE_USER) for each in settings.threshold]
    thresholds = [people.metric.shown(origin["threshold"]) for origin in origins]
    if not thresholds:
        thresholds = [pair_threshold]
        origins = [OperatingPoint(threshold_from="the audit of single pairs")]
    points: list[OperatingPoint] = [
        {**origin, **_point(searches, threshold)}
        for origin, threshold in zip(origins, thresholds, strict=True)
    ]
    gallery = _facts(people, galleries, distractors, settings)
    is_asked_for = bool(settings.fpir) or given_roles(people.images, "the data") is not None
    section: Searching = {
        "gallery": gallery,
        "asked_for": is_asked_for,
        "shown": is_asked_for or settings.mentions_searches or distractors is not None,
        "rank": settings.search_rank,
        "at_pair_threshold": _point(searches, pair_threshold),
        **_curves(searches, thresholds[0], gallery["entries"] + gallery["distractors"]),
        "notes": list(_warnings(points, len(strangers.rows))),
    }
    if mated.any():
        section["rank1"] = float(searches.weights(mated) @ (searches.returned(1)[mated] > -np.inf))
    return searches, {"open_set": points, "searching": section}


def _as_strangers(
    validation: AllPairs, people: AllPairs, galleries: Sequence[GallerySplit], distractors: np.ndarray | None
) -> _Strangers:
    """They search the scored gallery, since a threshold holds for one size."""
    roles = given_roles(validation.images, "the data")
    rows = (
        roles == "probe" if roles is not None and "probe" in roles else np.full(len(validation.people), True)
    )
    probes = validation.embeddings[rows]
    tops = [rivals_in(people, each.entries, distractors, probes, None, 1).scores[:, 0] for each in galleries]
    return _Strangers(_VALIDATION, validation, np.tile(np.flatnonzero(rows), len(tops)), np.concatenate(tops))


def _point(searches: Searches, threshold: float) -> OperatingPoint:
    people = searches.people

    def by_class(classes: Classes) -> dict[str, rates.Counts]:
        counts = {kind: searches.count_errors(kind, classes, threshold) for kind in SEARCH_KINDS}
        return {name: {kind: own[name] for kind, own in counts.items()} for name in classes.names}

    scores = np.r_[searches.mates, searches.rivals[:, 0]]
    groups = len(people.groups.names)
    lowest_accepted = scores[scores >= threshold].min(initial=np.inf)
    point: OperatingPoint = {
        "threshold": people.metric.shown(threshold),
        "printed_threshold": people.metric.shown(rates.short_threshold(threshold, lowest_accepted)),
        **rates.entry_of(by_class(people.whole)["all"]),
    }
    comparisons = len(SEARCH_KINDS) * (groups if groups > 2 else 1)
    point = {**point, **rates.with_gaps(by_class(people.groups), comparisons)} if groups else point
    searchers = pd.Series(people.people[searches.probes])
    point["people"] = searchers.nunique()
    for code, name in enumerate(people.groups.names):
        point["groups"][name]["people"] = searchers[people.groups.codes[searches.probes] == code].nunique()
    return point


def _facts(
    people: AllPairs,
    galleries: Sequence[GallerySplit],
    distractors: np.ndarray | None,
    settings: SearchSettings,
) -> GalleryFacts:
    enrolled = pd.concat(people.images.iloc[each.entries].drop_duplicates("identity") for each in galleries)
    has_roles = given_roles(people.images, "the data") is not None
    count = len(galleries)
    return GalleryFacts(
        chosen_by="the column role" if has_roles else f"a random division with seed {settings.gallery_seed}",
        galleries=count,
        entries=round(sum(len(each.entries) for each in galleries) / count),
        people=round(len(enrolled) / count),
        distractors=0 if distractors is None else len(distractors),
        groups={name: round(int((enrolled["group"] == name).sum()) / count) for name in people.groups.names},
    )


def _curves(searches: Searches, threshold: float, size: int) -> Searching:
    """The FPIR of a smaller gallery is the exact mean over its random subsets of the entries."""
    strangers = searches.of_kind(FPIR)
    tops = searches.rivals[:, 0]
    returned = searches.returned(searches.rank)
    if not strangers.any():
        return {}
    shares = np.geomspace(0.5 / strangers.sum(), 1, _CURVE_POINTS)
    thresholds = np.unique(np.quantile(tops[strangers], 1 - shares, method="nearest"))
    hits = (searches.rivals >= threshold).sum(axis=1)
    known = searches.rivals.shape[1]
    sizes = np.unique(np.geomspace(1, size, _SIZES).round().astype(int))
    # The chance [hits, sizes] that a random subset keeps any of the entries that a stranger would find.
    possible_hits = np.minimum(np.arange(known + 1), size)
    chances = stats.hypergeom.sf(0, size, possible_hits[:, None], sizes)
    # Only the first rivals are known. Sizes at which further ones would matter are left out.
    may_have_more = np.mean(hits[strangers] == known) if size > known else 0.0
    doubt = may_have_more * (1 - chances[-1])
    sure = doubt <= _TOLERANCE * chances[hits[strangers]].mean(axis=0)

    def curve(members: np.ndarray) -> SearchCurve:
        found = SearchCurve()
        if (rows := members & strangers).any():
            found["fpir"] = (searches.weights(rows) @ (tops[rows, None] >= thresholds)).tolist()
            found["fpir_by_size"] = (searches.weights(rows) @ chances[hits[rows]][:, sure]).tolist()
        if (rows := members & ~strangers).any():
            found["fnir"] = (searches.weights(rows) @ (returned[rows, None] < thresholds)).tolist()
        return found

    groups = searches.people.groups
    return {
        "thresholds": searches.people.metric.shown(thresholds).tolist(),
        "sizes": sizes[sure].tolist(),
        **curve(np.ones(len(tops), bool)),
        "groups": {name: curve(groups.codes[searches.probes] == n) for n, name in enumerate(groups.names)},
    }


def _warnings(points: Sequence[OperatingPoint], setters: int) -> Iterator[str]:
    first = points[0]
    if "fpir" not in first:
        yield Note("no_fpir", "Every probe has a mate in the gallery, so there is no FPIR.")
    if "fnir" not in first:
        yield Note("no_fnir", "No probe has a mate in the gallery, so there is no FNIR.")
    for point in points:
        if "too_few_people" in point:
            yield of_shortfall(point)
        elif "target_fpir" in point and "confidence" not in point:
            target = point["target_fpir"]
            if (errors := int(target * setters + 1e-9)) < FEW_ERRORS:
                verdict = f"rests on only {errors} errors in" if errors else "is out of reach of"
                yield Note(
                    "few_errors", f"An FPIR of {target:g} {verdict} {setters:,} searches by strangers."
                )
    groups: Mapping[str, Rates] = first.get("groups") or {"everyone": first}
    thin = {
        kind: [name for name, part in groups.items() if part[kind.errors] < FEW_ERRORS]
        for kind in SEARCH_KINDS
    }
    if said := [f"the {kind.rate.upper()} of {listing(names)}" for kind, names in thin.items() if names]:
        yield Note(
            "few_errors",
            f"Thin data in the searches: fewer than {FEW_ERRORS} errors stand behind {'; and '.join(said)}.",
        )
