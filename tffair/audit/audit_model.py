"""From a model and labelled faces to a report. Every audit, whichever command asks for it, comes this way."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tffair.audit.inputs import provenance
from tffair.audit.inputs.audit_set import AuditSet
from tffair.audit.inputs.sources import Source
from tffair.audit.measures import refusals
from tffair.audit.report.assembling import ScoredSet, audit
from tffair.audit.settings import AuditSettings
from tffair.data.report_schema import BY_THE_USER, ModelFacts, Report, Threshold
from tffair.matching.metrics import require_plausible_cosine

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
