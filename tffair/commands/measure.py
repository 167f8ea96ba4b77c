"""Puts a model through a protocol."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tffair import storage
from tffair.audit import rates
from tffair.audit.comparisons import ListedPairs
from tffair.audit.report import Trial, audit
from tffair.audit.settings import AuditSettings
from tffair.audit.verification import pair_accuracy
from tffair.data.protocol import Protocol
from tffair.settings import Settings, setting

if TYPE_CHECKING:
    from tffair.serving.loading import Embedder

_KNOWN_GROUPS = ("pairs", "operating_points", "identification")


@dataclasses.dataclass(frozen=True)
class RobustnessSettings(Settings):
    blur: tuple[float, ...] = setting(
        (), "Also score under Gaussian blur of these deviations, in the files' pixels.", above=0, below=101
    )
    noise: tuple[float, ...] = setting(
        (), "Also score under Gaussian noise of these deviations, in grey levels of 255.", above=0, below=256
    )


def _trial(protocol: Protocol, embeddings: np.ndarray) -> Trial:
    """`embeddings` has a row for each of the protocol's files."""
    rows = {file: row for row, file in enumerate(protocol.files())}
    return Trial.of(protocol, lambda index: embeddings[[rows[file] for file in index.files()]])


def assemble(
    model: Mapping[str, Any], data: Mapping[str, Any], found: Mapping[str, Any], notes: Sequence[str]
) -> dict[str, Any]:
    """The report of an audit that `found` this."""
    return {
        "format": storage.FORMAT,
        "model": dict(model),
        "data": data,
        **found,
        "notes": [*notes, *found["notes"]],
    }


def measure(
    served: "Embedder",
    protocol: Protocol,
    settings: AuditSettings,
    notes: Sequence[str],
    distractors: np.ndarray | None = None,
) -> tuple[Trial, dict[str, Any]]:
    """Returns the scores and the report. A model that can be told the groups is scored both ways."""
    files = protocol.files()
    embeddings = served.embed(files)
    trial = _trial(protocol, embeddings)
    found = audit(trial, settings, distractors)
    groups = {
        file: group
        for part in protocol.images()
        for file, group in zip(part.files(), part.column("group"), strict=True)
        if group in served.groups
    }
    if known := [row for row, file in enumerate(files) if file in groups]:
        embeddings[known] = served.embed([files[row] for row in known], [groups[files[row]] for row in known])
        told = audit(_trial(protocol, embeddings), dataclasses.replace(settings, post_hoc=False))
        found["known_groups"] = {key: told[key] for key in _KNOWN_GROUPS if key in told}
    facts = {**served.facts, "dimensions": embeddings.shape[1]}
    return trial, assemble(facts, protocol.describe(), found, notes)


def robustness(
    served: "Embedder", protocol: Protocol, clean: Trial, threshold: float, settings: RobustnessSettings
) -> dict[str, Any]:
    """For each kind and level: the rates at the clean images' `threshold`, and the pair list's accuracy."""
    from tffair.data import degrade

    def step(trial: Trial, level: float) -> dict[str, Any]:
        (found,) = rates.operating_points(trial.scored, [threshold])
        if isinstance(trial.scored, ListedPairs):
            section = pair_accuracy(trial.scored, 1, [])
            for name, part in {None: section, **section.get("groups", {})}.items():
                place = found if name is None else found["groups"][name]
                place.update({key: part[key] for key in ("accuracy", "accuracy_interval")})
        return {"level": level, **found}

    rated = dataclasses.replace(protocol, validation=None, people=None if protocol.pairs else protocol.people)
    sections = {}
    for kind, change in (("blur", degrade.blur), ("noise", degrade.noise)):
        if levels := sorted(set(getattr(settings, kind))):
            trials = (_trial(rated, served.embed(rated.files(), change=change(level))) for level in levels)
            sections[kind] = [step(clean, 0), *map(step, trials, levels)]
    return sections
