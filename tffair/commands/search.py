"""Give each probe its candidates in a gallery, or none, at a threshold for that gallery's size."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

import pandas as pd

from tffair import outputs, storage
from tffair.console import say
from tffair.images.faces import IMAGE_FLAGS
from tffair.inference.opening import open_model
from tffair.inference.settings import ForceSettings, ForeignSettings, FusionSettings, ModelSettings
from tffair.io.tables import write_table
from tffair.notes import code_of
from tffair.runtime import RuntimeSettings
from tffair.searching.candidates import CandidateSettings, candidates, require_alike, require_its_scale
from tffair.searching.face_sets import FaceSetSettings, is_stored, open_face_set
from tffair.searching.threshold import ThresholdSettings, choose_threshold
from tffair.settings import clean_flags, options_of, refuse_flags

SETTINGS = (ThresholdSettings, CandidateSettings, FaceSetSettings, ForceSettings, ModelSettings)


class SearchResult(TypedDict):
    candidates: pd.DataFrame
    threshold: float
    warnings: list[str]
    duplicates: pd.DataFrame


def search(
    *,
    gallery: Any,
    probes: Any,
    model: Any = None,
    out: str | os.PathLike | None = None,
    strangers: Any = None,
    gallery_labels: Any = None,
    probes_labels: Any = None,
    **flags: Any,
) -> SearchResult:
    """Returns the table of candidates, which is also written to the CSV file `out`, and its threshold.

    `duplicates` has the pairs of entries that may be one person, and is written beside that file.
    Each keyword is the command's flag of that name. Stored vectors may also be arrays.
    """
    flags = clean_flags(flags, SETTINGS)
    settings = ThresholdSettings.from_flags(flags)
    count = CandidateSettings.from_flags(flags).candidates
    labelled = {
        "gallery": (gallery, gallery_labels),
        "probes": (probes, probes_labels),
        "strangers": (strangers, None),
    }
    given = {flag: own for flag, own in labelled.items() if own[0] is not None}
    _refuse_idle_flags(flags, [is_stored(source) for source, _ in given.values()], model is not None)
    file = None if out is None else _table_in(Path(out).expanduser())
    opening = ModelSettings.from_flags(flags)
    opened = None if model is None else open_model(model, opening)
    if opened is not None:
        opened.require_deployable(ForceSettings.from_flags(flags).force)
        if settings.threshold is not None:
            opened.users_score(settings.threshold, opening.named_metric)
    reading = FaceSetSettings.from_flags(flags)
    faces = {
        flag: open_face_set(flag, source, labels, opened, opening.named_metric, reading)
        for flag, (source, labels) in given.items()
    }
    enrolled = faces["gallery"]
    for flag in faces.keys() - {"gallery"}:
        require_alike(enrolled, faces[flag], flag)
    if settings.threshold is not None:
        require_its_scale(settings.threshold, enrolled, faces["probes"])

    for_pairs = None if opened is None else opened.served_score()
    choice = choose_threshold(enrolled, faces.get("strangers"), settings, for_pairs)
    table = candidates(enrolled, faces["probes"], choice.threshold, count)
    notes = [note for each in faces.values() for note in each.notes]
    warnings = list(dict.fromkeys([*choice.warnings, *notes]))
    threshold = enrolled.metric.shown(choice.threshold)
    print(
        f"{(table['rank'] == 1).sum():,} of {table['probe'].nunique():,} probes have a candidate among "
        f"{len(enrolled.vectors):,} entries, at threshold {threshold:.8g}, set {choice.origin}.\n"
        "A candidate is a lead for a person to check, not an identification."
    )
    for warning in warnings:
        say(f"Warning: {warning} [{code_of(warning)}]")
    if file is not None:
        write_table(table, file)
        print(f"Candidates: {file}")
        outputs.remove_if_ours(_duplicates_beside(file))
        if len(choice.duplicates):
            write_table(choice.duplicates, _duplicates_beside(file))
            print(f"Duplicates: {_duplicates_beside(file)}")
    return SearchResult(
        candidates=table, threshold=threshold, warnings=warnings, duplicates=choice.duplicates
    )


def _refuse_idle_flags(flags: Mapping[str, Any], are_stored: Sequence[bool], has_model: bool) -> None:
    if not has_model:
        refuse_flags(
            flags,
            options_of([FusionSettings, ForeignSettings, ForceSettings, RuntimeSettings]),
            "without --model",
        )
    if all(are_stored):
        refuse_flags(flags, [*IMAGE_FLAGS, "skip_unreadable"], "to stored vectors")
    if not any(are_stored):
        refuse_flags(flags, ["array"], "to images")
    if "threshold" in flags:
        refuse_flags(flags, ["confidence"], "to a --threshold of your own")


def _duplicates_beside(file: Path) -> Path:
    return file.with_suffix(".duplicates.csv")


def _table_in(out: Path) -> Path:
    """A folder gets a file of the usual name."""
    file = storage.output_file(out, ".csv") if out.suffix else storage.output_folder(out) / "candidates.csv"
    outputs.require_replaceable(file, _duplicates_beside(file))
    return file
