"""Open a model, to embed, score and verify from Python."""

import dataclasses
from typing import Any

from tffair.discovery import PluginSettings
from tffair.evaluation.models import open_model
from tffair.serving.matcher import Matcher
from tffair.serving.settings import ForeignSettings, FusionSettings, MetricSettings
from tffair.settings import Settings, clean_flags, setting


@dataclasses.dataclass(frozen=True)
class DecisionSettings(Settings):
    fmr: float | None = setting(
        None, "Use the model's threshold for this FMR. Default: its first.", above=0, below=1
    )
    threshold: float | None = setting(None, "A threshold of your own.")


SETTINGS = (DecisionSettings, MetricSettings, FusionSettings, ForeignSettings, PluginSettings)


def load(model: Any, **flags: Any) -> Matcher:
    """Opens a run, an export or any other model that `evaluate` takes. The keywords are `verify`'s flags."""
    flags = clean_flags(flags, SETTINGS)
    return Matcher(open_model(model, flags), flags.get("threshold"), flags.get("fmr"))
