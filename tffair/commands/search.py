"""Give each probe its candidates in a gallery, or none, at a threshold for that gallery's size."""

import os
from pathlib import Path
from typing import Any, TypedDict

import pandas as pd

from tffair import storage
from tffair.console import say
from tffair.data.readers.saved_embeddings import ArraySettings
from tffair.data.readers.tables import write_table
from tffair.discovery import PluginSettings
from tffair.evaluation import searching
from tffair.evaluation.face_sets import open_face_set
from tffair.evaluation.models import open_model
from tffair.evaluation.templates import TemplateSettings
from tffair.serving.settings import ForeignSettings, FusionSettings, MetricSettings
from tffair.settings import clean_flags

SETTINGS = (
    searching.CandidateSettings,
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

    Each keyword is the command's flag of that name. Stored vectors may also be arrays.
    """
    flags = clean_flags(flags, SETTINGS)
    settings = searching.CandidateSettings.from_flags(flags)
    file = None if out is None else _table_in(Path(out).expanduser())
    opened = None if model is None else open_model(model, flags)
    given = {
        "gallery": (gallery, gallery_labels),
        "probes": (probes, probes_labels),
        "strangers": (strangers, None),
    }
    faces = {
        flag: open_face_set(flag, *own, opened, flags) for flag, own in given.items() if own[0] is not None
    }
    enrolled = faces["gallery"]
    for flag, each in faces.items():
        searching.require_alike(enrolled, each, flag)

    own = [enrolled.metric.shown(each["threshold"]) for each in (opened.thresholds if opened else ())]
    choice = searching.choose_threshold(enrolled, faces.get("strangers"), settings, own[0] if own else None)
    table = searching.candidates(enrolled, faces["probes"], choice.threshold, settings.candidates)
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
    return SearchResult(candidates=table, threshold=threshold, warnings=warnings)


def _table_in(out: Path) -> Path:
    """A folder gets a file of the usual name."""
    file = storage.output_file(out, ".csv") if out.suffix else storage.output_folder(out) / "candidates.csv"
    storage.require_replaceable(file, b"probe,rank,candidate,")
    return file
