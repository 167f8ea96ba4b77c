"""From a model and labelled faces to a report. Every audit, whichever command asks for it, comes this way."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tffair.audit.inputs import provenance
from tffair.audit.inputs.audit_set import AuditSet
from tffair.audit.inputs.sources import Source
from tffair.audit.measures import refusals
from tffair.audit.report.assembling import ScoredSet, audit, compare
from tffair.audit.report.gate import gate
from tffair.audit.settings import AuditSettings, GateSettings
from tffair.data.index import Index
from tffair.data.report_schema import BY_THE_USER, ModelFacts, Report, Threshold
from tffair.errors import InputError
from tffair.matching.metrics import Metric, require_plausible_cosine

# Gives the served thresholds, or none for an audit at the pooled ones.
ThresholdRule = Callable[[ScoredSet], Sequence[Threshold]]
_WITH_KNOWN_GROUPS = ("pairs", "operating_points", "all_pairs_points", "identification", "open_set")


class Audited(NamedTuple):
    scored: ScoredSet
    report: Report


def at(served: Sequence[Threshold]) -> ThresholdRule:
    return lambda scores: served


def audit_model(
    source: Source,
    trial: AuditSet,
    settings: AuditSettings,
    thresholds: ThresholdRule,
    notes: Sequence[str] = (),
    distractors: np.ndarray | None = None,
) -> Audited:
    """A model that estimates groups, and can be told them instead, is scored both ways."""
    model = source.model
    protocol = trial.protocol
    scored = ScoredSet.of(protocol, source.prepared, model.metric, settings.by_people)
    served = thresholds(scored)
    found = audit(scored, settings, distractors, served)
    for point in found["operating_points"]:
        if point["threshold_from"] == BY_THE_USER and not model.knows_metric:
            require_plausible_cosine(point["threshold"], point["fmr"])

    told = source.varied(tells_groups=True)
    if told is not None and set(model.optional_groups) & set(protocol.rated.names("group")):
        told_scores = ScoredSet.of(protocol, told.prepared, model.metric, settings.by_people)
        whole = audit(told_scores, dataclasses.replace(settings, post_hoc=False), served=served)
        found["known_groups"] = {key: part for key, part in whole.items() if key in _WITH_KNOWN_GROUPS}

    if trial.refusals is not None:
        found["refusals"] = trial.refusals
    if trial.enrolment is not None:
        found["enrolment"] = trial.enrolment
    if trial.attempted is not None:
        refusals.add_rejections(found["operating_points"], scored.scored, trial.attempted)
    assert scored.scored.embeddings is not None
    facts: ModelFacts = {"dimensions": scored.scored.embeddings.shape[1], **model.facts}
    all_notes = [*trial.notes, *notes, *source.notes()]
    about = provenance.about(source.digest(), trial.digest, settings.intended_use)
    if runtime := source.runtime():
        about["runtime"] = runtime
    return Audited(scored, provenance.assemble(facts, protocol.describe(), found, all_notes, about))


def require_comparable(settings: Sequence[AuditSettings], metrics: Sequence[Metric]) -> None:
    """Each has an entry for every system."""
    if len({len(each.threshold) for each in settings}) > 1:
        raise InputError("With --model_flags, every system needs equally many thresholds.")
    is_shared = settings[0].threshold and len({each.threshold for each in settings}) == 1
    if is_shared and len(set(metrics)) > 1:
        raise InputError(
            "One --threshold cannot serve two metrics. Use --fmr, or give each system its own, as in "
            "--model_flags='--threshold=0.6;--threshold=0.3'."
        )


def require_groups(limits: GateSettings, rated: Index, settings: AuditSettings) -> None:
    if limits.max_ratio is not None and len(rated.names("group")) < 2 and not settings.attributes:
        raise InputError(f"--max_ratio compares groups, but {rated.source} has fewer than two to score.")


def with_comparisons(names: Sequence[str], audits: Iterable[Audited], limits: GateSettings) -> Audited:
    """The first system's audit, with each other's comparison to it, and the gate."""
    named = zip(names, audits, strict=True)
    name, first = next(named)
    report = first.report
    report["model"] = {"name": name, **report["model"]}
    for name, other in named:
        differences = compare(first.scored, report, other.scored, other.report)
        report.setdefault("comparisons", []).append({"name": name, **differences, "report": other.report})
    if limits.has_limits:
        report["gate"] = gate(report, limits)
    return first
