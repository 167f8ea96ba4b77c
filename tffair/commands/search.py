"""Give each probe its candidates in a gallery, or none, at a threshold for that gallery's size."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

import pandas as pd

from tffair import outputs, storage
from tffair.console import say
from tffair.discovery import PluginSettings
from tffair.evaluation import searching
from tffair.evaluation.face_sets import is_stored, open_face_set
from tffair.evaluation.models import open_to_serve
from tffair.evaluation.search_threshold import ThresholdSettings, choose_threshold
from tffair.evaluation.templates import TemplateSettings
from tffair.io.saved_embeddings import ArraySettings
from tffair.io.tables import write_table
from tffair.serving.matcher import AlignSettings
from tffair.serving.settings import ForceSettings, ForeignSettings, FusionSettings, MetricSettings
from tffair.settings import clean_flags, options_of, refuse_flags

SETTINGS = (
    ThresholdSettings,
    searching.CandidateSettings,
    AlignSettings,
    ForceSettings,
    TemplateSettings,
    MetricSettings,
    FusionSettings,
    ForeignSettings,
    ArraySettings,
    PluginSettings,
)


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
    count = searching.CandidateSettings.from_flags(flags).candidates
    labelled = {
        "gallery": (gallery, gallery_labels),
        "probes": (probes, probes_labels),
        "strangers": (strangers, None),
    }
    given = {flag: own for flag, own in labelled.items() if own[0] is not None}
    _refuse_idle_flags(flags, [is_stored(source) for source, _ in given.values()], model is not None)
    file = None if out is None else _table_in(Path(out).expanduser())
    opened = None if model is None else open_to_serve(model, flags)
    faces = {flag: open_face_set(flag, *own, opened, flags) for flag, own in given.items()}
    enrolled = faces["gallery"]
    for flag in faces.keys() - {"gallery"}:
        searching.require_alike(enrolled, faces[flag], flag)
    if settings.threshold is not None:
        searching.require_its_scale(settings.threshold, enrolled, faces["probes"])

    own = [enrolled.metric.shown(each["threshold"]) for each in (opened.thresholds if opened else ())]
    choice = choose_threshold(enrolled, faces.get("strangers"), settings, own[0] if own else None)
    table = searching.candidates(enrolled, faces["probes"], choice.threshold, count)
    notes = [note for each in faces.values() for note in each.notes]
    warnings = list(dict.fromkeys([*choice.warnings, *notes, *(opened.notes if opened else ())]))
    threshold = enrolled.metric.shown(choice.threshold)
    print(
        f"{(table['rank'] == 1).sum():,} of {len(faces['probes'].vectors):,} probes have a candidate among "
        f"{len(enrolled.vectors):,} entries, at threshold {threshold:.8g}, set {choice.origin}.\n"
        "A candidate is a lead for a person to check, not an identification."
    )
    for warning in warnings:
        say(f"Warning: {warning}")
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
        refuse_flags(flags, options_of([FusionSettings, ForeignSettings, ForceSettings]), "without --model")
    if all(are_stored):
        refuse_flags(flags, ["align", "skip_unreadable"], "to stored vectors")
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
