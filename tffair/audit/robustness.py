"""The error rates under blur and noise."""

import dataclasses

from tffair.audit.audit_model import Audited
from tffair.audit.inputs.audit_set import AuditSet
from tffair.audit.inputs.sources import Source
from tffair.audit.measures import rates, refusals
from tffair.audit.measures.verification import pair_accuracy
from tffair.audit.report.assembling import ScoredSet
from tffair.audit.scoring.pairs import ListedPairs
from tffair.data.protocol import Protocol
from tffair.data.report_schema import Accuracy, DegradedPoint, Rates
from tffair.images import conditions
from tffair.settings import Settings, setting


@dataclasses.dataclass(frozen=True)
class RobustnessSettings(Settings):
    blur: tuple[float, ...] = setting(
        (), "Also score under Gaussian blur of these sigmas, in the crops' pixels.", above=0, below=101
    )
    noise: tuple[float, ...] = setting(
        (), "Also score under Gaussian noise of these sigmas, in grey levels of 255.", above=0, below=256
    )


def add_robustness(clean: Audited, source: Source, protocol: Protocol, settings: RobustnessSettings) -> None:
    """For each kind and level: the rates at the clean images' threshold, and the pair list's accuracy."""
    metric = source.model.metric
    threshold = metric.shown(clean.report["operating_points"][0]["threshold"])
    rated = dataclasses.replace(protocol, validation=None, people=None if protocol.pairs else protocol.people)
    kinds = {
        "blur": (conditions.gaussian_blur, settings.blur),
        "noise": (conditions.gaussian_noise, settings.noise),
    }
    for kind, (change, levels) in kinds.items():
        if not levels:
            continue
        steps = [_step(clean.scored, 0, threshold)]
        for level in sorted(set(levels)):
            degraded = source.varied(change(level))
            assert degraded is not None
            trial = AuditSet.of(rated, [degraded], None, (), ())  # An export refuses faces that became blank.
            scores = ScoredSet.of(trial.protocol, degraded.prepared, metric, clean.scored.scored.by_people)
            steps.append(_step(scores, level, threshold))
            if trial.attempted is not None:
                refusals.add_rejections(steps[-1:], scores.scored, trial.attempted)
        clean.report.setdefault("robustness", {})[kind] = steps


def _step(scores: ScoredSet, level: float, threshold: float) -> DegradedPoint:
    (found,) = rates.operating_points(scores.scored, [threshold])
    if isinstance(scores.scored, ListedPairs):
        section = pair_accuracy(scores.scored, 1, [])
        places: list[tuple[Rates, Accuracy]] = [(found, section)]
        places += [(found["groups"][name], part) for name, part in section.get("groups", {}).items()]
        for place, part in places:
            if "accuracy" in part:
                place["accuracy"] = part["accuracy"]
                place["accuracy_interval"] = part["accuracy_interval"]
    return {"level": level, **found}
