"""Give each probe its candidates in a gallery, or none, at a threshold for that gallery's size."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tffair import outputs, storage
from tffair.calls import public
from tffair.commands import load_gallery
from tffair.console import say, show
from tffair.data.readers.tabular.tables import write_table
from tffair.gallery.face_sets import is_stored
from tffair.gallery.galleries import StoredGallery
from tffair.gallery.searcher import SearchResult, describe_misses, index_misses
from tffair.gallery.stores.registry import is_store
from tffair.images.faces import IMAGE_FLAGS
from tffair.notes import code_of
from tffair.settings import Settings, clean_flags, refuse_flags, setting


@dataclasses.dataclass(frozen=True)
class IndexCheckSettings(Settings):
    check_index: bool = setting(
        False, "Also search without the gallery's index, and count by group the matches that it misses."
    )


SETTINGS = (*load_gallery.SETTINGS, IndexCheckSettings)


@public
def search(
    *,
    gallery: Any,
    probes: Any,
    model: Any = None,
    out: str | os.PathLike | None = None,
    strangers: Any = None,
    gallery_labels: Any = None,
    probes_labels: Any = None,
    fpir: float | None = None,
    threshold: float | None = None,
    candidates: int | None = None,
    metric: str | None = None,
    aligned: bool | None = None,
    verbose: bool = False,
    **flags: Any,
) -> SearchResult:
    """Returns the table of candidates, which is also written to the CSV file `out`, and its threshold.

    `duplicates` has the pairs of entries that may be one person, and is written beside that file.
    Each keyword is the command's flag of that name. Stored vectors may also be arrays.
    """
    flags.update(fpir=fpir, threshold=threshold, candidates=candidates, metric=metric, aligned=aligned)
    flags = clean_flags(flags, SETTINGS)
    given = [probes, strangers]
    if not is_store(gallery):
        refuse_flags(flags, ["check_index"], "to a gallery that enrol did not make, whose search is exact")
        given.append(gallery)
    refuse_flags_of_other_inputs(flags, [is_stored(each) for each in given if each is not None])
    file = None if out is None else _table_in(Path(out).expanduser())

    with contextlib.ExitStack() as closing:
        opened = load_gallery.open_gallery(gallery, model, strangers, gallery_labels, flags, closing)
        searcher = opened.searcher
        faces = searcher.faces("probes", probes, probes_labels)
        searcher.gallery.expect(len(faces.vectors))
        result = searcher.search_faces(faces)
        table = result["candidates"]
        choice = searcher.choice()
        show(
            f"{(table['rank'] == 1).sum():,} of {table['probe'].nunique():,} probes have a candidate among "
            f"{searcher.gallery.size():,} entries, at threshold {result['threshold']:.8g}, set "
            f"{choice.origin}.\nA candidate is a lead for a person to check, not an identification."
        )
        if IndexCheckSettings.from_flags(flags).check_index and isinstance(searcher.gallery, StoredGallery):
            result["index_misses"] = index_misses(searcher.gallery, faces, choice.threshold)
            show(describe_misses(result["index_misses"]))

    for warning in result["warnings"]:
        say(f"Warning: {warning} [{code_of(warning)}]", logging.WARNING)
    if file is not None:
        write_table(table, file)
        show(f"Candidates: {file}")
        outputs.remove_if_ours(_duplicates_beside(file))
        if len(result["duplicates"]):
            write_table(result["duplicates"], _duplicates_beside(file))
            show(f"Duplicates: {_duplicates_beside(file)}")
    return result


def refuse_flags_of_other_inputs(flags: Mapping[str, Any], are_stored: Sequence[bool]) -> None:
    """Each input is images or stored vectors. A flag for a kind that none of them has is refused."""
    if all(are_stored):
        refuse_flags(flags, [*IMAGE_FLAGS, "skip_unreadable"], "to stored vectors")
    if not any(are_stored):
        refuse_flags(flags, ["array"], "to images")


def _duplicates_beside(file: Path) -> Path:
    return file.with_suffix(".duplicates.csv")


def _table_in(out: Path) -> Path:
    """A folder gets a file of the usual name."""
    file = storage.output_file(out, ".csv") if out.suffix else storage.output_folder(out) / "candidates.csv"
    outputs.require_replaceable(file, _duplicates_beside(file))
    return file
