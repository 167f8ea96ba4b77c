"""Open a model, to embed, score and verify from Python."""

import os
from typing import Any

from tffair.calls import public
from tffair.commands._models import open_deployable
from tffair.images.faces import FaceSettings
from tffair.images.given import Channels
from tffair.inference.matcher import DecisionSettings, Matcher
from tffair.inference.settings import ForceSettings, ModelSettings
from tffair.settings import clean_flags

SETTINGS = (DecisionSettings, FaceSettings, ForceSettings, ModelSettings)


@public
def load(
    model: Any,
    *,
    fmr: float | None = None,
    threshold: float | None = None,
    metric: str | None = None,
    aligned: bool | None = None,
    detector: str | os.PathLike[str] | None = None,
    force: bool | None = None,
    channels: Channels = "rgb",
    verbose: bool = False,
    **flags: Any,
) -> Matcher:
    """Opens a run, an export or any other model that `evaluate` takes.

    `channels` is the order of the colours in the arrays that it will be given, which for OpenCV's is "bgr".
    The other keywords are `verify`'s flags.
    """
    flags.update(fmr=fmr, threshold=threshold, metric=metric, aligned=aligned, detector=detector, force=force)
    flags = clean_flags(flags, SETTINGS)
    decisions = DecisionSettings.from_flags(flags)
    faces = FaceSettings.from_flags(flags)
    named = ModelSettings.from_flags(flags).named_metric
    return Matcher(open_deployable(model, flags), decisions, faces, named, channels)
