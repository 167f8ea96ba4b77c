"""Decide whether a probe shows the enrolled person. Give the probe first, and then the enrolled images."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tffair.calls import public
from tffair.commands import load
from tffair.commands._models import refuse_idle_flags
from tffair.console import show
from tffair.errors import InputError
from tffair.images.guards import REASONS
from tffair.inference.matcher import Matcher
from tffair.inference.results import Verification
from tffair.inference.runtimes import for_few_faces
from tffair.inference.settings import ArraySettings
from tffair.notes import say_notes
from tffair.settings import Settings, clean_flags, flags_among, setting


@dataclasses.dataclass(frozen=True)
class PairSettings(Settings):
    groups: tuple[str, ...] = setting(
        (),
        "The probe's and the enrolled person's groups, for a remedy that is told them. "
        "Any other name, or none, gets the strictest group's shift.",
    )


_ROUNDING = 1 + 1e-6  # An interpolated FMR may exceed the target by this factor at the threshold itself.
SETTINGS = (PairSettings, ArraySettings, *load.SETTINGS)


@public
def verify(
    *,
    model: Any,
    images: Sequence[str | os.PathLike],
    embeddings: Any = None,
    fmr: float | None = None,
    threshold: float | None = None,
    metric: str | None = None,
    aligned: bool | None = None,
    verbose: bool = False,
    **flags: Any,
) -> Verification:
    """Compares the first of the `images` with the others, which are one person's enrolled photographs.

    With the `embeddings` that a run was made from, they are paths in that file. Each other keyword is the
    command's flag of that name.
    """
    flags.update(fmr=fmr, threshold=threshold, metric=metric, aligned=aligned)
    flags = clean_flags(flags, SETTINGS)
    groups = PairSettings.from_flags(flags).groups
    if isinstance(images, str | os.PathLike) or len(images) < 2:
        raise InputError("Give two images or more, as in: tffair verify --model=runs/fair a.jpg b.jpg")
    if len(groups) not in (0, 2):
        raise InputError("--groups takes two groups, the probe's and the enrolled person's.")
    refuse_idle_flags(flags, embeddings)
    matcher = load.load(model, **flags_among(load.SETTINGS, flags))
    _ = matcher.threshold  # A model without one is refused before any image is read.
    if groups and not matcher.model.needed_groups:
        raise InputError(
            "--groups does not apply, since this model is never told a face's group. Leave it out."
        )

    names = [os.path.expanduser(each) for each in images]  # noqa: PTH111
    if embeddings is None:
        with for_few_faces():
            result = matcher.compare_enrolled(names[0], names[1:], *groups)
    else:
        result = _of_saved(matcher, embeddings, flags.get("array"), names, groups)
    say_notes(matcher.notes)
    show(*_described(result, len(names) - 1, matcher.target_fmr))
    return result


def _of_saved(
    matcher: Matcher, embeddings: Any, array: str | None, names: Sequence[str], groups: Sequence[str]
) -> Verification:
    from tffair.audit.inputs.opening import look_up, read_saved  # The readers are slow to import.

    stored = read_saved(embeddings, array).vectors
    matcher.model.require_its_encoders(stored)
    rows, reasons, _ = look_up(stored, names)
    enrolled = rows[1:][reasons[1:] == ""]
    if reasons[0] or not len(enrolled):
        return matcher.refusal(reasons[0] or reasons[1])
    return matcher.compare_enrolled(stored.rows[rows[0]], stored.rows[enrolled], *groups)


def _described(result: Verification, enrolled: int, target: float | None) -> Iterator[str]:
    if enrolled > 1 and not result["reason"]:
        yield f"Enrolled: {result['photographs']} of {enrolled} photographs are usable and differ"
    yield f"Score: {result['score']:.6g}"
    if result["stranger_rate"] is not None:
        share = np.format_float_positional(100 * result["stranger_rate"], 2, fractional=False, trim="-")
        if result["beyond_data"]:
            yield f"FMR at this score: under {share}% in the worst group, the lowest that the data can show"
        elif result["stranger_rate"] < 1:
            yield f"FMR at this score: up to {share}% in the worst group"
        else:
            yield "FMR at this score: high"
        if result["decision"] and target is not None and result["stranger_rate"] > target * _ROUNDING:
            yield "That is above the target FMR, because these faces may share an occlusion or a degradation"
    yield f"Threshold: {result['threshold']:.6g}"
    yield f"Decision: {'match' if result['decision'] else 'no match'}"
    if result["reason"]:
        yield f"Reason: {result['reason']} ({REASONS.get(result['reason'], 'it has no embedding')})"
