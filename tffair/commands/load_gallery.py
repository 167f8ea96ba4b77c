"""Open a gallery once, to search it many times from Python."""

import contextlib
from collections.abc import Mapping
from typing import Any

from tffair.errors import InputError, redacting
from tffair.inference.face_model import FaceModel
from tffair.inference.opening import open_deployable
from tffair.inference.settings import ForceSettings, ForeignSettings, FusionSettings, ModelSettings
from tffair.runtime import RuntimeSettings
from tffair.searching.candidates import CandidateSettings
from tffair.searching.face_sets import FaceSetSettings
from tffair.searching.galleries import FileGallery, Gallery, IndexSettings, StoredGallery
from tffair.searching.searcher import Reading, Searcher
from tffair.searching.stores.opening import TableSettings, is_store, open_store
from tffair.searching.threshold import ThresholdSettings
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


@redacting
def load_gallery(
    gallery: Any, *, model: Any = None, strangers: Any = None, gallery_labels: Any = None, **flags: Any
) -> Searcher:
    """The keywords are `search`'s flags."""
    flags = clean_flags(flags, SETTINGS)
    with contextlib.ExitStack() as on_failure:
        searcher = open_searcher(gallery, model, strangers, gallery_labels, flags, on_failure)
        on_failure.pop_all()
    return searcher


def deployable_model(model: Any, flags: Mapping[str, Any]) -> FaceModel | None:
    if model is None:
        idle = options_of([FusionSettings, ForeignSettings, ForceSettings, RuntimeSettings])
        refuse_flags(flags, idle, "without --model")
        return None
    return open_deployable(model, flags)


def open_searcher(
    gallery: Any,
    model: Any,
    strangers: Any,
    labels: Any,
    flags: Mapping[str, Any],
    closing: contextlib.ExitStack,
) -> Searcher:
    """`closing` is given the store, if there is one."""
    settings = ThresholdSettings.from_flags(flags)
    if settings.threshold is not None:
        refuse_flags(flags, ["confidence"], "to a --threshold of your own")
    named = ModelSettings.from_flags(flags).named_metric
    opened = deployable_model(model, flags)
    if opened is not None and settings.threshold is not None:
        opened.users_score(settings.threshold, named)
    reading = Reading(opened, named, FaceSetSettings.from_flags(flags), before_remedy=is_store(gallery))

    searched: Gallery
    if is_store(gallery):
        refuse_flags(flags, ["templates", "quality", "distances"], "to a gallery that enrol made")
        if labels is not None:
            raise InputError("A gallery that enrol made has its own labels. Leave out --gallery_labels.")
        store = closing.enter_context(open_store(gallery, TableSettings.from_flags(flags)))
        searched = StoredGallery(store, opened, IndexSettings.from_flags(flags))
        reading = reading.as_stored_in(store)
    else:
        refuse_flags(
            flags, options_of([TableSettings, IndexSettings]), "to a gallery that enrol did not make"
        )
        searched = FileGallery(reading.faces("gallery", gallery, labels))
    return Searcher(searched, reading, strangers, settings, CandidateSettings.from_flags(flags).candidates)
