"""Open a gallery once, to search it many times from Python."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any

from tffair.calls import public
from tffair.commands._models import open_if_given
from tffair.errors import InputError
from tffair.gallery.face_sets import FaceSetSettings, Reading
from tffair.gallery.galleries import FileGallery, IndexSettings, StoredGallery
from tffair.gallery.open_gallery import OpenGallery
from tffair.gallery.searcher import CandidateSettings, Searcher
from tffair.gallery.stores.registry import TableSettings, is_room_for_a_store, is_store, open_store
from tffair.gallery.threshold import ThresholdSettings
from tffair.images.given import Channels, require_channels
from tffair.inference.settings import ForceSettings, ModelSettings
from tffair.settings import clean_flags, options_of, refuse_flags

SETTINGS = (
    ThresholdSettings,
    CandidateSettings,
    FaceSetSettings,
    TableSettings,
    IndexSettings,
    ForceSettings,
    ModelSettings,
)


@public
def load_gallery(
    gallery: Any,
    *,
    model: Any = None,
    strangers: Any = None,
    gallery_labels: Any = None,
    fpir: float | None = None,
    threshold: float | None = None,
    candidates: int | None = None,
    metric: str | None = None,
    aligned: bool | None = None,
    channels: Channels = "rgb",
    verbose: bool = False,
    **flags: Any,
) -> OpenGallery:
    """The keywords are `search`'s flags, and `channels` is as `load` has it.

    A folder that is new or empty becomes a gallery at the first enrolment.
    """
    flags.update(fpir=fpir, threshold=threshold, candidates=candidates, metric=metric, aligned=aligned)
    flags = clean_flags(flags, SETTINGS)
    require_channels(channels)
    with contextlib.ExitStack() as on_failure:
        opened = open_gallery(
            gallery, model, strangers, gallery_labels, flags, on_failure, channels, is_held_open=True
        )
        on_failure.pop_all()
    return opened


def open_gallery(
    gallery: Any,
    model: Any,
    strangers: Any,
    labels: Any,
    flags: Mapping[str, Any],
    closing: contextlib.ExitStack,
    channels: Channels = "rgb",
    is_held_open: bool = False,
) -> OpenGallery:
    """`closing` is given the store, if there is one. A gallery that `is_held_open` may be a new one."""
    settings = ThresholdSettings.from_flags(flags)
    if settings.threshold is not None:
        refuse_flags(flags, ["confidence"], "to a --threshold of your own")
    named = ModelSettings.from_flags(flags).named_metric
    opened = open_if_given(model, flags)
    if opened is not None and settings.threshold is not None:
        opened.users_score(settings.threshold, named)  # It refuses one that is not on the model's scale.
    is_in_a_store = is_store(gallery) or (is_held_open and is_room_for_a_store(gallery))
    reading = Reading(opened, named, FaceSetSettings.from_flags(flags), is_in_a_store, channels)

    store = None
    if is_in_a_store:
        refuse_flags(flags, ["templates", "quality", "distances"], "to a gallery that enrol made")
        if labels is not None:
            raise InputError("A gallery that enrol made has its own labels. Leave out --gallery_labels.")
        store = closing.enter_context(open_store(gallery, TableSettings.from_flags(flags)))
    else:
        refuse_flags(
            flags, options_of([TableSettings, IndexSettings]), "to a gallery that enrol did not make"
        )

    def open_searcher() -> Searcher:
        count = CandidateSettings.from_flags(flags).candidates
        if store is None:
            return Searcher(
                FileGallery(reading.faces("gallery", gallery, labels)), reading, strangers, settings, count
            )
        with store.naming_faults():
            expected_probes = math.inf if is_held_open else 0
            searched = StoredGallery(store, opened, IndexSettings.from_flags(flags), expected_probes)
            return Searcher(searched, reading.as_stored_in(store), strangers, settings, count)

    found = OpenGallery(open_searcher, reading, store)
    if store is None or store.refresh() is not None:
        _ = found.searcher  # A mistake shows now, and not at the first search.
    return found
