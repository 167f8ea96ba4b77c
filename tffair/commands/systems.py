"""Audits each of the systems that `evaluate` is given, on the same pairs: models, embeddings or scores."""

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tffair.audit.comparisons import ListedPairs, Scored
from tffair.audit.report import Trial, audit, check
from tffair.audit.settings import AuditSettings
from tffair.commands import scope
from tffair.commands.measure import RobustnessSettings, assemble, measure, robustness
from tffair.data.crossing import regroup
from tffair.data.embeddings import SUFFIXES, read_embeddings
from tffair.data.folders import find_images
from tffair.data.index import Index
from tffair.data.protocol import Protocol
from tffair.data.scores import ScoreTable, read_scores
from tffair.data.sources import ReadSettings
from tffair.errors import InputError
from tffair.vectors import unit_rows

Flags = Mapping[str, Any]
Sources = Mapping[str, Any]  # By name: a path, or data in memory.
Audited = Iterator[tuple[Trial, dict[str, Any]]]


def named(given: Any, flag: str) -> Sources:
    """One source, a list of them, or paths joined by commas."""
    if isinstance(given, str) and not os.path.exists(os.path.expanduser(given)):  # noqa: PTH110, PTH111
        given = [part.strip() for part in given.split(",") if part.strip()]
    is_rows = (
        isinstance(given, list | tuple)
        and given
        and isinstance(given[0], list | tuple | np.ndarray)
        and np.ndim(given[0]) == 1
    )
    sources = list(given) if isinstance(given, list | tuple) and not is_rows else [given]
    found = {}
    for number, source in enumerate(sources, start=1):
        if isinstance(source, str | os.PathLike):
            name, source = os.fspath(source), Path(source).expanduser()
        else:
            name = f"the {flag}" if len(sources) == 1 else f"{flag} {number}"
        found[name if name not in found else f"{name} ({number})"] = source
    if not found:
        raise InputError(f"--{flag} is empty.")
    return found


def _distractors(given: Any, systems: int, protocol: Protocol) -> Sequence[np.ndarray | Path | None]:
    """For each system: its distractors' embeddings, or the folder of their images."""
    if given is None:
        return [None] * systems
    if protocol.people is None or len(protocol.people) == protocol.people.counts()["people"]:
        raise InputError("--distractors needs --data, with two images of some scored person.")
    sources = named(given, "distractors")
    (first, *_) = sources.values()
    if len(sources) == 1 and isinstance(first, Path) and first.is_dir():
        return [first] * systems
    if len(sources) != systems or any(
        isinstance(s, Path) and s.suffix.lower() not in SUFFIXES for s in sources.values()
    ):
        raise InputError(
            "--distractors must be one folder of images, or an .npz or .npy file for each model."
        )
    return [read_embeddings(source, name).vectors for name, source in sources.items()]


def _check(protocol: Protocol, flags: Flags) -> None:
    check(protocol, AuditSettings.from_flags(flags))
    _check_gate(protocol.rated, flags)


def _check_gate(images: Index, flags: Flags) -> None:
    if "max_ratio" in flags and len(images.names("group")) < 2:
        raise InputError(f"--max_ratio compares groups, but {images.source} has fewer than two to score.")


def of_models(sources: Sources, data: Any, distractors: Any, flags: Flags) -> Audited:
    """The first model settles who is scored."""
    from tffair.commands.models import open_model  # Only models need TensorFlow.
    from tffair.training.run_folder import RunFolder

    if data is None and "pairs" not in flags:
        raise InputError("There is nothing to score. Give --data, --pairs or both.")
    models = [open_model(path, flags) for path in sources.values()]
    index = None if data is None else scope.open_data(data, flags, models[0].trained_on)
    divisions = [scope.own_splits(index, served.trained_on) for served in models]
    protocol = scope.find_protocol(index, flags, divisions[0], models[0].trained_on)
    _check(protocol, flags)
    crowds = _distractors(distractors, len(models), protocol)
    for path, served, splits, crowd in zip(sources.values(), models, divisions, crowds, strict=True):
        seen = RunFolder(path).overlap(protocol) if served.trained_on and RunFolder(path).exists() else []
        if splits is not None or not seen:
            seen = scope.seen_in_training(index, protocol, splits)
        if isinstance(crowd, Path):
            crowd = served.embed([str(crowd / image) for image in find_images(crowd)])
        notes = [*(index.notes if index else ()), *protocol.notes, *seen]
        trial, report = measure(served, protocol, AuditSettings.from_flags(flags), notes, crowd)
        threshold = report["operating_points"][0]["threshold"]
        if section := robustness(served, protocol, trial, threshold, RobustnessSettings.from_flags(flags)):
            report["robustness"] = section
        yield trial, report


def of_embeddings(sources: Sources, data: Any, distractors: Any, flags: Flags) -> Audited:
    if data is None:
        raise InputError("--embeddings needs --data, which says who each image shows.")
    index = scope.open_data(data, flags, None, labels_only=True)
    stored = [read_embeddings(source, name) for name, source in sources.items()]
    places = [each.rows_for(index) for each in stored]
    divisions = [
        None if each.splits is None else each.splits[rows] for each, rows in zip(stored, places, strict=True)
    ]
    numbered = dataclasses.replace(index, table=index.table.assign(**{Index.ROW: np.arange(len(index))}))
    protocol = scope.find_protocol(numbered, flags, divisions[0])
    if not protocol.rated.identified:
        raise InputError("A pack's images are not in --data, so it needs --model, not --embeddings.")
    _check(protocol, flags)
    crowds = _distractors(distractors, len(stored), protocol)
    for each, rows, splits, crowd in zip(stored, places, divisions, crowds, strict=True):
        if isinstance(crowd, Path):
            raise InputError("With --embeddings, --distractors must be embeddings too: an .npz or .npy file.")
        notes = [*index.notes, *scope.seen_in_training(index, protocol, splits)]
        if spare := len(each.vectors) - len(rows):
            notes.append(
                f"{spare} embeddings of {each.name} match no image of {index.source}, and are left out."
            )

        def embed(part: Index, vectors: np.ndarray = each.vectors, rows: np.ndarray = rows) -> np.ndarray:
            return unit_rows(vectors[rows[part.column(Index.ROW)]].astype(np.float32, copy=False))

        trial = Trial.of(protocol, embed)
        found = audit(trial, AuditSettings.from_flags(flags), crowd)
        yield (
            trial,
            assemble(
                {"kind": "embeddings", "dimensions": each.vectors.shape[1]}, protocol.describe(), found, notes
            ),
        )


def _listed(table: ScoreTable, images: Index, rows: np.ndarray, description: str) -> ListedPairs:
    count = int(rows.sum())
    pairs = Scored(np.arange(count), count + np.arange(count), table.scores[rows])
    own = images.take(np.tile(rows, 2)).table
    return ListedPairs(own, pairs, table.same[rows], description, identified=table.identified)


def of_scores(sources: Sources, data: Any, distractors: Any, flags: Flags) -> Audited:
    settings, distances = AuditSettings.from_flags(flags), flags.get("distances", False)
    renames = ReadSettings.from_flags(flags).renames
    first, *others = read = [
        read_scores(source, name, distances, renames) for name, source in sources.items()
    ]
    for other in others:
        _require_same_pairs(first, other)
    images, val, notes = regroup(first.images, flags.get("group_by", ())), first.val, []
    _check_gate(images.take(np.tile(~val, 2)), flags)
    if distances:
        settings = dataclasses.replace(settings, threshold=tuple(-each for each in settings.threshold))
        notes.append("The scores are distances, so this report shows them and its thresholds negated.")
    people = [set(images.take(np.tile(rows, 2)).column("identity")) for rows in (~val, val)]
    if shared := people[0] & people[1]:
        notes.append(
            f"{len(shared)} scored people are also in the val pairs, so the figures may be too good."
        )
    described = {"source": images.source, "synthetic": False, "pairs": int(np.sum(~val))}
    if first.identified:
        described["people"] = len(people[0])
    for table in (each._replace(identified=first.identified) for each in read):
        validation = _listed(table, images, val, "the val pairs") if val.any() else None
        trial = Trial(_listed(table, images, ~val, "the scored pairs"), validation)
        yield trial, assemble({"kind": "scores"}, described, audit(trial, settings), notes)


def _require_same_pairs(one: ScoreTable, other: ScoreTable) -> None:
    problem = f"it has {len(other.same)} pairs, not {len(one.same)}"
    if len(one.same) == len(other.same):
        columns = ["group", *(["identity"] if one.identified and other.identified else [])]
        relabelled = (one.images.table[columns] != other.images.table[columns]).any(axis=1).to_numpy()
        differs = (one.same != other.same) | (one.val != other.val) | relabelled.reshape(2, -1).any(axis=0)
        if not differs.any():
            return
        problem = f"pair {differs.argmax() + 1} has other labels"
    raise InputError(
        f"{other.images.source} cannot be compared with {one.images.source}: {problem}. "
        "Both must score the same pairs in the same order."
    )
