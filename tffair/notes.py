"""Warnings that a program can tell apart."""

from collections.abc import Iterable

from tffair.console import say
from tffair.redaction import redact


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


def say_notes(notes: Iterable[str]) -> None:
    for note in notes:
        say(f"Note: {note} [{code_of(note)}]")
