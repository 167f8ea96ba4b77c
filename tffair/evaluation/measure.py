"""Puts a model through a protocol."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from tffair import formats
from tffair.audit import rates
from tffair.audit.pairs import ListedPairs
from tffair.audit.report import ScoredSet, audit
from tffair.audit.sections import Accuracy, Degraded, ModelFacts, Rates, Report, Threshold
from tffair.audit.settings import AuditSettings
from tffair.audit.verification import pair_accuracy
from tffair.data.counts import ScoredData
from tffair.data.index import Index
from tffair.data.protocol import Protocol
from tffair.matching.metrics import Metric
from tffair.serving.embedder import Change, Embedder
from tffair.settings import Settings, setting

# Gives the served thresholds, or none for an audit at the field's own.
ThresholdRule = Callable[[ScoredSet], Sequence[Threshold]]


@dataclasses.dataclass(frozen=True)
class RobustnessSettings(Settings):
    blur: tuple[float, ...] = setting(
        (), "Also score under Gaussian blur of these deviations, in the files' pixels.", above=0, below=101
    )
    noise: tuple[float, ...] = setting(
        (), "Also score under Gaussian noise of these deviations, in grey levels of 255.", above=0, below=256
    )


def _scored_set(protocol: Protocol, embeddings: np.ndarray, metric: Metric, by_people: bool) -> ScoredSet:
    """`embeddings` has a row for each of the protocol's files."""
    rows = {file: row for row, file in enumerate(protocol.files())}
    return ScoredSet.of(
        protocol, lambda index: embeddings[[rows[file] for file in index.files()]], metric, by_people
    )


def _groups_by_file(protocol: Protocol, groups_of: Callable[[Index], Any]) -> dict[str, str]:
    """`groups_of` gives each image's group, or None."""
    parts = ((part.files(), groups_of(part)) for part in protocol.images())
    return {
        file: group for files, groups in parts if groups for file, group in zip(files, groups, strict=True)
    }


def _embed(served: Embedder, protocol: Protocol, change: Change | None = None) -> np.ndarray:
    files, needed = protocol.files(), _groups_by_file(protocol, served.needed_groups)
    return served.embed(files, [needed[file] for file in files] if needed else None, change)


def assemble(model: ModelFacts, data: ScoredData, found: Report, notes: Sequence[str]) -> Report:
    """The report of an audit that `found` this."""
    return {
        "format": formats.REPORT.number,
        "model": model,
        "data": data,
        **found,
        "notes": [*notes, *found["notes"]],
    }


def measure(
    served: Embedder,
    protocol: Protocol,
    settings: AuditSettings,
    notes: Sequence[str],
    distractors: np.ndarray | None = None,
    thresholds: ThresholdRule = lambda scores: (),
) -> tuple[ScoredSet, Report]:
    """Returns the scores and the report. A model that can be told the groups is scored both ways."""
    files, embeddings = protocol.files(), _embed(served, protocol)
    scored_set = _scored_set(protocol, embeddings, served.metric, settings.by_people)
    at = thresholds(scored_set)
    found = audit(scored_set, settings, distractors, at)
    groups = _groups_by_file(protocol, lambda part: part.column("group").tolist())
    if known := [row for row, file in enumerate(files) if groups[file] in served.groups]:
        embeddings[known] = served.embed([files[row] for row in known], [groups[files[row]] for row in known])
        told_set = _scored_set(protocol, embeddings, served.metric, settings.by_people)
        told = audit(told_set, dataclasses.replace(settings, post_hoc=False), served=at)
        kept = {
            key: part
            for key, part in told.items()
            if key in ("pairs", "operating_points", "all_pairs_points", "identification", "open_set")
        }
        found["known_groups"] = cast(Report, kept)
    facts: ModelFacts = {**served.facts, "dimensions": served.facts.get("dimensions", embeddings.shape[1])}
    return scored_set, assemble(facts, protocol.describe(), found, [*notes, *served.notes])


def robustness(
    served: Embedder, protocol: Protocol, clean: ScoredSet, threshold: float, settings: RobustnessSettings
) -> dict[str, list[Degraded]]:
    """For each kind and level: the rates at the clean images' `threshold`, and the pair list's accuracy."""
    from tffair.pipeline import degrade

    def step(scored_set: ScoredSet, level: float) -> Degraded:
        (found,) = rates.operating_points(scored_set.scored, [threshold])
        if isinstance(scored_set.scored, ListedPairs):
            section = pair_accuracy(scored_set.scored, 1, [])
            places: list[tuple[Rates, Accuracy]] = [(found, section)]
            places += [(found["groups"][name], part) for name, part in section.get("groups", {}).items()]
            for place, part in (each for each in places if "accuracy" in each[1]):
                place["accuracy"], place["accuracy_interval"] = part["accuracy"], part["accuracy_interval"]
        return {"level": level, **found}

    rated = dataclasses.replace(protocol, validation=None, people=None if protocol.pairs else protocol.people)
    sections = {}
    for kind, change in (("blur", degrade.blur), ("noise", degrade.noise)):
        if levels := sorted(set(getattr(settings, kind))):
            scored_sets = (
                _scored_set(
                    rated,
                    _embed(served, rated, change(level)),
                    served.metric,
                    clean.scored.by_people,
                )
                for level in levels
            )
            sections[kind] = [step(clean, 0), *map(step, scored_sets, levels)]
    return sections
