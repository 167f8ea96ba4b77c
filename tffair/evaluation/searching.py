"""Searches a gallery, at a threshold that suits its size."""

import dataclasses
from typing import NamedTuple

import numpy as np
import pandas as pd

from tffair.audit.reporting.findings import percent, span
from tffair.audit.settings import DEFAULT_FPIR
from tffair.audit.statistics import intervals
from tffair.audit.statistics.counts import ErrorCount
from tffair.audit.warnings import FEW_ERRORS
from tffair.errors import InputError
from tffair.evaluation.face_sets import FaceSet
from tffair.matching.nearest import nearest
from tffair.settings import Settings, setting

_ERRORS_TO_SET, _QUICK_SCORES = 20, 30_000_000


@dataclasses.dataclass(frozen=True)
class CandidateSettings(Settings):
    fpir: float | None = setting(
        None,
        f"Set the threshold so that this share of strangers find someone. Default: {DEFAULT_FPIR}.",
        above=0,
        below=1,
    )
    threshold: float | None = setting(None, "A threshold of your own, in place of that.")
    candidates: int = setting(5, "Most candidates for each probe.", at_least=1, below=10_001)
    skip_unreadable: bool = setting(False, "Skip and count the images that cannot be read.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fpir is not None and self.threshold is not None:
            raise InputError("Give --threshold or --fpir, not both.")


class Choice(NamedTuple):
    """The `threshold` is a score."""

    threshold: float
    origin: str
    warnings: list[str]


def require_alike(gallery: FaceSet, other: FaceSet, flag: str) -> None:
    if gallery.metric is not other.metric or gallery.vectors.shape[1] != other.vectors.shape[1]:
        ours, theirs = (
            f"{each.vectors.shape[1]} dimensions for the {each.metric.name} metric"
            for each in (gallery, other)
        )
        raise InputError(f"The gallery has {ours}, and --{flag} has {theirs}. Embed both with one model.")


def _strangers_scores(gallery: FaceSet, strangers: FaceSet | None, most: int) -> np.ndarray:
    """Each stranger's best. Without any, entries search the gallery with their own person left out."""
    metric, size = gallery.metric, len(gallery.vectors)
    if strangers is not None:
        return nearest(metric, metric.prepare(strangers.vectors), gallery.vectors, 1).scores[:, 0]
    people = np.arange(size) if gallery.identities is None else pd.factorize(gallery.identities)[0]
    rows = np.sort(np.random.default_rng(0).choice(size, min(size, most), replace=False))
    tops = nearest(
        metric, metric.prepare(gallery.vectors[rows]), gallery.vectors, 1, (people[rows], people)
    ).scores
    return tops[tops > -np.inf]


def choose_threshold(
    gallery: FaceSet, strangers: FaceSet | None, settings: CandidateSettings, for_pairs: float | None
) -> Choice:
    """`for_pairs` is the model's own threshold for single pairs, as a score."""
    size, metric = len(gallery.vectors), gallery.metric
    quick, source = (
        _QUICK_SCORES // size,
        "searches by strangers" if strangers else "searches by the gallery's own entries",
    )
    if settings.threshold is not None:
        threshold, tops = metric.shown(settings.threshold), _strangers_scores(gallery, strangers, quick)
        warning = (
            "A threshold that was set for single pairs, or for a smaller gallery, lets far more strangers "
            "find "
            f"someone among {size:,} entries. --fpir sets one for this gallery."
        )
        if len(tops):
            found = ErrorCount.independent(int(np.sum(tops >= threshold)), len(tops))
            warning += (
                f" At yours, {percent(found.rate)} of {len(tops):,} {source} found someone else "
                f"({span(intervals.wilson(found))})."
            )
        return Choice(threshold, "by the user", [warning])

    fpir = settings.fpir or DEFAULT_FPIR
    tops = np.sort(_strangers_scores(gallery, strangers, max(round(_ERRORS_TO_SET / fpir), quick)))[::-1]
    # A new stranger passes the k-th highest of n scores with the chance k / (n + 1).
    errors, warnings = int(fpir * (len(tops) + 1) + 1e-9), []
    floors = [float(np.nextafter(top, top.dtype.type(np.inf))) for top in tops[max(errors - 1, 0) :][:1]]
    floors += [for_pairs] if for_pairs is not None and not errors else []
    if not floors:
        raise InputError("A gallery of one person cannot set a threshold. Give --strangers or --threshold.")
    if not errors:
        warnings.append(
            f"An FPIR of {fpir:g} is out of reach of {len(tops):,} {source}, so this threshold is not known "
            "to "
            f"be safe: up to about 1 stranger in {len(tops) + 1:,} may find someone. Give --strangers with "
            f"{round(FEW_ERRORS / fpir):,} faces or more."
        )
    elif errors < FEW_ERRORS * (1 if strangers else 2):  # Two entries that look alike are two errors.
        warnings.append(
            f"An FPIR of {fpir:g} rests on only {errors} errors in {len(tops):,} {source}, so it is rough."
        )
    if strangers is None and gallery.identities is None:
        warnings.append(
            "The gallery names no people, so each entry was taken for another person. If some have several "
            "entries, the threshold is too strict: give their identities, or --strangers."
        )
    return Choice(
        max(floors),
        f"for FPIR {fpir:g} on {len(tops):,} {source}" if errors else "as strictly as the data allows",
        warnings,
    )


def candidates(gallery: FaceSet, probes: FaceSet, threshold: float, count: int) -> pd.DataFrame:
    """A row for each candidate, best first. A probe without any has one row, which is otherwise empty."""
    metric = gallery.metric
    found = nearest(metric, metric.prepare(probes.vectors), gallery.vectors, min(count, len(gallery.vectors)))
    passes = found.scores.astype(float) >= threshold
    probe, rank = np.nonzero(passes | (np.arange(passes.shape[1]) == 0))
    entry = found.rows[probe, rank]
    table = pd.DataFrame(
        {"rank": rank + 1, "candidate": entry if gallery.names is None else gallery.names[entry]}
    )
    if gallery.identities is not None:
        table["identity"] = gallery.identities[entry]
    table = table.convert_dtypes().assign(score=metric.shown(found.scores[probe, rank]))
    table.loc[~passes[probe, rank]] = np.nan
    table.insert(0, "probe", probe if probes.names is None else probes.names[probe])
    return table
