"""Puts the measures together as the sections of `report.json`."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tffair.audit import rates
from tffair.audit.comparisons import Block, all_pairs
from tffair.audit.identification import leave_one_out
from tffair.audit.verification import pair_accuracy
from tffair.data.index import Index
from tffair.data.pairs import PairList
from tffair.settings import Settings, setting

_DEFAULT_FMR = (0.01, 0.001)
_FEW_ERRORS = 10

Embed = Callable[[Index], np.ndarray]


@dataclasses.dataclass(frozen=True)
class AuditSettings(Settings):
    fmr: tuple[float, ...] = setting(
        (), "Target false match rates. Without these or thresholds: 0.01 and 0.001.", above=0, below=1
    )
    threshold: tuple[float, ...] = setting(
        (), "Cosine thresholds to report rates at.", at_least=-1, below=1.001
    )


@dataclasses.dataclass(frozen=True)
class _Scored:
    """Pairs that can be gone through more than once."""

    description: str
    blocks: Callable[[], Iterable[Block]]
    impostors: int
    groups: Sequence[str]


def _score_all(index: Index, embed: Embed, description: str) -> _Scored:
    embeddings, people, names = embed(index), pd.factorize(index.column("identity"))[0], index.names("group")
    impostors = int(len(people) ** 2 - np.sum(np.bincount(people) ** 2)) // 2
    return _Scored(
        description, lambda: all_pairs(embeddings, people, index.codes("group", names)), impostors, names
    )


def _score_list(pairs: PairList, embed: Embed) -> _Scored:
    embeddings, names = embed(pairs.images), pairs.images.names("group")
    scores = np.einsum("nd,nd->n", embeddings[pairs.first], embeddings[pairs.second])
    groups = pairs.images.codes("group", names)
    block = Block(
        scores, pairs.same, np.where(groups[pairs.first] == groups[pairs.second], groups[pairs.first], -1)
    )
    return _Scored("the pair list", lambda: [block], int(np.sum(~pairs.same)), names)


def _operating_points(
    scored: _Scored, calibration: _Scored, settings: AuditSettings, notes: list[str]
) -> list[dict[str, Any]]:
    targets = settings.fmr or (() if settings.threshold else _DEFAULT_FMR)
    errors = [rates.allowed_errors(target, calibration.impostors) for target in targets]
    for target, count in zip(targets, errors, strict=True):
        if count < _FEW_ERRORS:
            verdict = f"rests on only {count} errors in" if count else "is out of reach of"
            notes.append(f"An FMR of {target:g} {verdict} {calibration.impostors} impostor pairs.")
    thresholds = [*(rates.thresholds_at(calibration.blocks(), errors) if errors else ()), *settings.threshold]
    origins: list[dict[str, Any]] = [
        {"target_fmr": t, "threshold_from": calibration.description} for t in targets
    ]
    origins += [{"threshold_from": "the user"}] * len(settings.threshold)
    points = rates.operating_points(scored.blocks(), thresholds, scored.groups)
    return [
        {**origin, "scored": scored.description, **point}
        for origin, point in zip(origins, points, strict=True)
    ]


def audit(
    embed: Embed,
    people: Index | None,
    validation: Index | None,
    pairs: PairList | None,
    settings: AuditSettings,
) -> dict[str, Any]:
    """Measures an encoder on `people`, on `pairs`, or on both.

    Error rates are taken on the pair list if there is one, and otherwise on all pairs of `people`. Thresholds
    for target rates come from all pairs of the `validation` people, or else from the scored pairs.
    """
    report: dict[str, Any] = {}
    notes: list[str] = []
    if pairs is not None:
        scored = _score_list(pairs, embed)
        (block,) = scored.blocks()
        report["pairs"] = pair_accuracy(block, scored.groups, pairs.folds, notes)
    else:
        assert people is not None
        scored = _score_all(people, embed, "all pairs of the scored people")
    calibration = (
        scored if validation is None else _score_all(validation, embed, "all pairs of the val people")
    )
    report["operating_points"] = _operating_points(scored, calibration, settings, notes)
    if people is not None:
        codes = pd.factorize(people.column("identity"))[0]
        if section := leave_one_out(embed(people), codes, people.column("age")):
            report["identification"] = section
    return {**report, "notes": notes}
