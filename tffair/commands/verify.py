"""Decide whether two images show one person: tffair verify --model=RUN a.jpg b.jpg"""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any, TypedDict

from tffair.commands import load
from tffair.errors import InputError
from tffair.evaluation.saved import look_up, read_for
from tffair.io.saved_embeddings import ArraySettings
from tffair.settings import Settings, clean_flags, options_of, refuse_flags, setting


@dataclasses.dataclass(frozen=True)
class PairSettings(Settings):
    groups: tuple[str, ...] = setting((), "The two faces' groups, for a remedy that must be told them.")


SETTINGS = (PairSettings, ArraySettings, *load.SETTINGS)


class Verification(TypedDict):
    score: float
    threshold: float
    decision: bool


def verify(
    *, model: Any, images: Sequence[str | os.PathLike], embeddings: Any = None, **flags: Any
) -> Verification:
    """Compares two `images`. With the `embeddings` that a run was made from, they are paths in that file.

    Each other keyword is the command's flag of that name.
    """
    flags = clean_flags(flags, SETTINGS)
    pair = PairSettings.from_flags(flags)
    if isinstance(images, str | os.PathLike) or len(images) != 2:
        raise InputError("Give two images, as in: tffair verify --model=runs/fair a.jpg b.jpg")
    if len(pair.groups) not in (0, 2):
        raise InputError("--groups takes two groups, one for each image.")
    matcher = load.load(
        model, **{flag: flags[flag] for flag in flags.keys() & options_of(load.SETTINGS).keys()}
    )
    threshold, names = matcher.threshold, [os.path.expanduser(each) for each in images]  # noqa: PTH111
    if pair.groups and not matcher.model.told:
        raise InputError(
            "--groups does not apply, since this model is never told a face's group. Leave it out."
        )
    faces: Sequence[Any] = names
    if embeddings is None:
        refuse_flags(flags, ["array"], "without --embeddings")
    else:
        refuse_flags(flags, ["align"], "to --embeddings")
        faces = look_up(read_for(matcher.model, embeddings, flags.get("array")), names)
    scores = matcher.score(faces[0], faces[1], *pair.groups)
    score, decision = float(scores[0]), bool(matcher.decide(scores)[0])
    print(f"Score: {score:.6g}\nThreshold: {threshold:.6g}\nDecision: {'match' if decision else 'no match'}")
    return Verification(score=score, threshold=threshold, decision=decision)
