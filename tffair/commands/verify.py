"""Decide whether two images show one person: tffair verify --model=RUN a.jpg b.jpg"""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np

from tffair.commands import load
from tffair.errors import InputError
from tffair.images.faces import IMAGE_FLAGS
from tffair.images.guards import REASONS
from tffair.inference.matcher import Comparison, Matcher
from tffair.inference.settings import ArraySettings
from tffair.notes import say_notes
from tffair.settings import Settings, clean_flags, options_of, refuse_flags, setting


@dataclasses.dataclass(frozen=True)
class PairSettings(Settings):
    groups: tuple[str, ...] = setting((), "The two faces' groups, for a remedy that must be told them.")


SETTINGS = (PairSettings, ArraySettings, *load.SETTINGS)


class Verification(TypedDict):
    """`reason` is None if both faces could be used. With one, the score is NaN and the decision is false."""

    score: float
    threshold: float
    decision: bool
    reason: str | None


def verify(
    *, model: Any, images: Sequence[str | os.PathLike], embeddings: Any = None, **flags: Any
) -> Verification:
    """Compares two `images`. With the `embeddings` that a run was made from, they are paths in that file.

    Each other keyword is the command's flag of that name.
    """
    flags = clean_flags(flags, SETTINGS)
    groups = PairSettings.from_flags(flags).groups
    if isinstance(images, str | os.PathLike) or len(images) != 2:
        raise InputError("Give two images, as in: tffair verify --model=runs/fair a.jpg b.jpg")
    if len(groups) not in (0, 2):
        raise InputError("--groups takes two groups, one for each image.")
    if embeddings is None:
        refuse_flags(flags, ["array"], "without --embeddings")
    else:
        refuse_flags(flags, IMAGE_FLAGS, "to --embeddings")
    matcher = load.load(
        model, **{flag: flags[flag] for flag in flags.keys() & options_of(load.SETTINGS).keys()}
    )
    threshold = matcher.threshold
    if groups and not matcher.model.needed_groups:
        raise InputError(
            "--groups does not apply, since this model is never told a face's group. Leave it out."
        )

    names = [os.path.expanduser(each) for each in images]  # noqa: PTH111
    if embeddings is None:
        found = matcher.compare(names[0], names[1], *groups)
    else:
        found = _of_saved(matcher, embeddings, flags.get("array"), names, groups)
    result = Verification(
        score=float(found["score"][0]),
        threshold=threshold,
        decision=bool(found["decision"][0]),
        reason=found["reason"][0],
    )
    say_notes(matcher.notes)
    print(f"Score: {result['score']:.6g}\nThreshold: {threshold:.6g}")
    print(f"Decision: {'match' if result['decision'] else 'no match'}")
    if result["reason"]:
        print(f"Reason: {result['reason']} ({REASONS.get(result['reason'], 'it has no embedding')})")
    return result


def _of_saved(
    matcher: Matcher, embeddings: Any, array: str | None, names: Sequence[str], groups: Sequence[str]
) -> Comparison:
    from tffair.evaluation.inputs import look_up, read_saved  # The readers are slow to import.

    stored = read_saved(embeddings, array).vectors
    matcher.model.require_its_encoders(stored)
    rows, reasons, _ = look_up(stored, names)
    reason = reasons[0] or reasons[1]
    if reason:
        return Comparison(score=np.array([np.nan]), decision=np.array([False]), reason=[reason])
    return matcher.compare(stored.rows[rows[0]], stored.rows[rows[1]], *groups)
