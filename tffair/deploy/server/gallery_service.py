"""The models `search`, `enrol` and `erase`, on the gallery that `tffair.load_gallery` gives.

A reply names nobody but the person who was found. It has no score of a search that found nobody, by which an
impostor could be guided towards a match.
"""

import contextlib
import logging
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd

from tffair import cores
from tffair.console import say, without_results
from tffair.data.readers.labels.identities import placeholders
from tffair.data.spelling import as_seen
from tffair.deploy.server.inputs import Inputs, Port, Signature
from tffair.deploy.server.protocol import MOST_IMAGES, Outputs, Reason, Refusal
from tffair.deploy.server.service import DIGEST, SCORE_AND_THRESHOLD, Service, texts
from tffair.errors import InputError
from tffair.gallery.open_gallery import OpenGallery
from tffair.gallery.searcher import SearchResult
from tffair.images.guards import REASONS
from tffair.inference.results import FoundFace
from tffair.notes import Note, say_notes

_NOTES = Port("notes", shape=[-1])
SIGNATURES = {
    "search": Signature(
        required=[Port("probe")],
        optional=[DIGEST],
        outputs=[Port("decision", "BOOL"), Port("identity"), Port("reason"), *SCORE_AND_THRESHOLD, _NOTES],
        take_images=["probe"],
    ),
    "enrol": Signature(
        required=[Port("faces", shape=[-1]), Port("identity")],
        optional=[DIGEST, Port("group")],
        outputs=[Port("added", "INT64"), _NOTES],
        take_images=["faces"],
    ),
    "erase": Signature(required=[Port("identity")], optional=[], outputs=[Port("erased", "INT64")]),
}

Step = Callable[[], Outputs]


class GalleryService:
    """A worker prepares each step. The steps have threads of their own, so a slow gallery holds up none."""

    def __init__(self, service: Service, gallery: OpenGallery) -> None:
        self._service = service
        self._gallery = gallery
        self._searching = ThreadPoolExecutor(cores.available(), "searching")
        # With one, no other request can take a name between its check and its enrolment.
        self._changing = ThreadPoolExecutor(1, "changing")
        self._has_existed = gallery.exists
        people = len(gallery.identities())
        say(f"People in the gallery: {people:,}.")
        if people:  # A threshold that cannot be set should stop the start, and not the first search.
            with gallery.searcher.gallery.up_to_date():
                say_notes(gallery.searcher.choice().warnings)

    def threads_for(self, model: str) -> Executor:
        return self._searching if model == "search" else self._changing

    def close(self) -> None:
        for threads in (self._searching, self._changing):
            threads.shutdown(cancel_futures=True)
        self._gallery.close()

    def prepare(self, model: str, inputs: Inputs) -> Step:
        """Checks the request and embeds its faces."""
        if model == "search":
            rows, reasons = self._service.encoded(inputs, "probe")
            if len(reasons) != 1:
                raise InputError(f"probe must be one face, not {len(reasons)}.")
            return partial(_search_reply, reason=reasons[0]) if reasons[0] else partial(self._search, rows)
        identity = _name(inputs, "identity")
        if not identity:
            raise InputError("identity is empty.")
        if model == "erase":
            return partial(self._erase, identity)
        if placeholders(pd.Series([identity])):
            raise InputError(
                "identity looks like a placeholder for unknown people. Give somebody's own name."
            )
        group = _name(inputs, "group") or None
        if group is None and self._service.matcher.model.needed_groups:
            raise InputError("This model must be told the person's group, so give the input group.")
        return partial(self._enrol, identity, self._of_one_person(inputs, group), group)

    def _of_one_person(self, inputs: Inputs, group: str | None) -> np.ndarray:
        rows, reasons = self._service.encoded(inputs, "faces")
        if len(reasons) > MOST_IMAGES:
            raise InputError(f"faces has {len(reasons):,} entries, and the limit is {MOST_IMAGES}.")
        for place, reason in enumerate(reasons, start=1):
            if reason:
                raise InputError(
                    f"Entry {place} of faces cannot be used, because {REASONS[reason]} ({reason}). "
                    "Nothing was enrolled."
                )
        if len(rows) > 1:
            match = self._service.matcher.verify(_records(rows[:1]), _records(rows[1:]), group, group)
            if not match.all():
                raise InputError(
                    f"Entry {match.argmin() + 2} of faces does not match the first, and may be somebody "
                    "else. Nothing was enrolled."
                )
        return rows

    def _search(self, rows: np.ndarray) -> Outputs:
        with _hiding_faults():
            found = self._searched(rows)
        if found is None:
            return _search_reply(notes=["empty_gallery"])
        match = found["candidates"].iloc[0]
        if pd.isna(match["identity"]):
            match = None
        return _search_reply(match, threshold=found["threshold"], notes=_codes(found["warnings"]))

    def _searched(self, rows: np.ndarray) -> SearchResult | None:
        """None if nobody is enrolled. Asking that first would take long in a large gallery."""
        with contextlib.suppress(InputError):
            return self._gallery.search(_records(rows))
        self._require_still_there()
        # The first person may have come meanwhile. Any other error comes again.
        return self._gallery.search(_records(rows)) if self._gallery.identities() else None

    def _enrol(self, identity: str, rows: np.ndarray, group: str | None) -> Outputs:
        with _hiding_faults(), without_results():
            self._require_still_there()
            if identity in self._gallery and not self._are_theirs(identity, rows):
                raise Refusal(
                    Reason.NAME_TAKEN,
                    "Somebody is enrolled under this name, and not all of these faces match that person. "
                    "Choose another name, or erase this one first.",
                )
            added = self._gallery.enrol(identity, _records(rows), group)
            self._has_existed = True
        return {"added": np.array([int(added)], np.int64), "notes": texts(*_codes(added.notes))}

    def _require_still_there(self) -> None:
        """A volume that has gone must not pass for an empty gallery, in which a second one would begin."""
        if self._has_existed and not self._gallery.exists:
            raise InputError("It no longer exists. Put it back, or restart the server to begin a new one.")

    def _are_theirs(self, identity: str, rows: np.ndarray) -> bool:
        """A face that looks covered or degraded may not even match itself, and yet be sent twice."""
        if self._gallery.has_already(identity, _records(rows)):
            return True
        candidates = self._gallery.search(_records(rows))["candidates"].dropna(subset="identity")
        theirs = candidates[candidates["identity"].map(as_seen) == as_seen(identity)]
        return theirs["probe"].nunique() == len(rows)

    def _erase(self, identity: str) -> Outputs:
        with _hiding_faults():
            self._require_still_there()
            if identity not in self._gallery:
                with contextlib.suppress(InputError):  # It clears any bytes that a failed erasure has left.
                    self._gallery.erase(identity)
                raise Refusal(Reason.NOT_FOUND, "Nobody is enrolled under this name.")
            return {"erased": np.array([self._gallery.erase(identity)], np.int64)}


def _name(inputs: Inputs, input_name: str) -> str:
    """Damaged text is refused, since two people's names could become one."""
    name = (inputs.text(input_name) or "").strip()
    is_damaged = "\N{REPLACEMENT CHARACTER}" in name
    if is_damaged or any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name):
        raise InputError(f"{input_name} must be text in UTF-8, without control characters.")
    return name if as_seen(name) else ""


def _records(rows: np.ndarray) -> list[FoundFace]:
    """A gallery takes these for faces that its own model has embedded."""
    return [FoundFace(box=[], landmarks=[], embedding=row, reason=None) for row in rows]


def _codes(notes: Sequence[Note]) -> list[str]:
    """Their sentences may name other people."""
    return list(dict.fromkeys(note.code for note in notes))


def _search_reply(
    match: pd.Series | None = None, reason: str = "", threshold: float = np.nan, notes: Sequence[str] = ()
) -> Outputs:
    return {
        "decision": np.array([match is not None]),
        "identity": texts("" if match is None else match["identity"]),
        "reason": texts(reason),
        "score": np.array([np.nan if match is None else match["score"]], np.float64),
        "threshold": np.array([threshold], np.float64),
        "notes": texts(*notes),
    }


@contextlib.contextmanager
def _hiding_faults() -> Iterator[None]:
    """The gallery's errors are for whoever runs the server. They name its place, and perhaps people."""
    try:
        yield
    except Refusal:
        raise
    except InputError as error:
        say(f"The gallery failed: {error}", logging.ERROR)
        raise Refusal(Reason.FAILED, "The gallery failed. The server's log has the cause.") from None
