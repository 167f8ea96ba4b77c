"""Open a model, to embed, score and verify from Python."""

from typing import Any

from tffair.errors import redacting
from tffair.images.faces import FaceSettings
from tffair.inference.matcher import DecisionSettings, Matcher
from tffair.inference.opening import open_deployable
from tffair.inference.settings import ForceSettings, ModelSettings
from tffair.settings import clean_flags

SETTINGS = (DecisionSettings, FaceSettings, ForceSettings, ModelSettings)


@redacting
def load(model: Any, **flags: Any) -> Matcher:
    """Opens a run, an export or any other model that `evaluate` takes. The keywords are `verify`'s flags."""
    flags = clean_flags(flags, SETTINGS)
    decisions = DecisionSettings.from_flags(flags)
    faces = FaceSettings.from_flags(flags)
    named = ModelSettings.from_flags(flags).named_metric
    return Matcher(open_deployable(model, flags), decisions, faces, named)
