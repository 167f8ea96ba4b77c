"""Warnings that a program can tell apart."""

import contextlib
import contextvars
import logging
from collections.abc import Iterable, Iterator, Sequence

from tffair.console import say
from tffair.redaction import redact

_NAMED = 6  # In a list of names. A choice, since more would fill several lines.
_COLLECTED = contextvars.ContextVar[list[str]]("notes")


class Note(str):
    """A warning's sentences. Its `code` stays the same when they are reworded."""

    code: str

    def __new__(cls, code: str, text: str) -> "Note":
        note = super().__new__(cls, redact(text))
        note.code = code
        return note

    def __getnewargs__(self) -> tuple[str, str]:  # type: ignore[override]
        return self.code, str(self)


def code_of(note: str) -> str:
    """A plug-in may give plain text."""
    return note.code if isinstance(note, Note) else "other"


def as_notes(texts: Iterable[str]) -> list[Note]:
    return [Note(code_of(text), text) for text in texts]


@contextlib.contextmanager
def collected() -> Iterator[list[str]]:
    """The notes that this thread says meanwhile, for a caller who is shown none."""
    notes: list[str] = []
    token = _COLLECTED.set(notes)
    try:
        yield notes
    finally:
        _COLLECTED.reset(token)


def say_notes(notes: Iterable[str]) -> None:
    for note in notes:
        _COLLECTED.get([]).append(note)
        say(f"Note: {note} [{code_of(note)}]", logging.WARNING)


def listing(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(names[:_NAMED]) + more
