"""Open a model, to embed, score and verify from Python."""

from typing import Any

from tffair.discovery import PluginSettings
from tffair.evaluation.models import open_to_serve
from tffair.serving.matcher import DecisionSettings, Matcher
from tffair.serving.settings import ForceSettings, ForeignSettings, FusionSettings, MetricSettings
from tffair.settings import clean_flags

SETTINGS = (DecisionSettings, ForceSettings, MetricSettings, FusionSettings, ForeignSettings, PluginSettings)


def load(model: Any, **flags: Any) -> Matcher:
    """Opens a run, an export or any other model that `evaluate` takes. The keywords are `verify`'s flags."""
    flags = clean_flags(flags, SETTINGS)
    settings = DecisionSettings.from_flags(flags)
    return Matcher(open_to_serve(model, flags), settings)
