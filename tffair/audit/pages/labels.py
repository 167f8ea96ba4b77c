"""Users' names as the labels of a chart: short enough to fit, and never two alike."""

import itertools
import os
import unicodedata
from collections.abc import Collection

from matplotlib import font_manager


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in text)


def _start(text: str, width: int) -> str:
    return text[: sum(total <= width for total in itertools.accumulate(map(_width, text)))]


def _shared_start(one: str, other: str) -> int:
    return len(os.path.commonprefix([one, other]))  # noqa: RUF071


def _shortened(name: str, others: Collection[str], width: int) -> str:
    """Keeps the start, and either the end or the place where the name parts from the most similar other."""
    if _width(name) <= width:
        return name
    head = _start(name, width // 2)
    tail = _start(name[::-1], width // 2 - 1)[::-1]
    shared = max((_shared_start(name, other) for other in others if other != name), default=0)
    if len(head) <= shared < len(name) - len(tail):
        word = max(name.rfind(" ", 0, shared) + 1, shared - 4, len(head))
        tail = _start(name[word:], width // 2 - 2) + "…"
    return f"{head}…{tail}"


def printable(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text)


def cut(text: str, width: int) -> str:
    """Its start, on one line."""
    line = " ".join(printable(text).split())
    return line if _width(line) <= width else f"{_start(line, width - 1).rstrip()}…"


def short(names: Collection[str], width: int) -> dict[str, str]:
    """About `width` Latin letters wide at most. Labels that would still be alike get their name's number."""
    plain = {name: printable(name) for name in sorted(names)}
    ordered = sorted(set(plain.values()))
    # In sorted order, the name that is most like another stands next to it.
    neighbours = {text: ordered[max(place - 1, 0) : place + 2] for place, text in enumerate(ordered)}
    labels = [_shortened(text, neighbours[text], width) for text in plain.values()]
    return {
        name: label if labels.count(label) == 1 else f"{label} ({number})"
        for number, (name, label) in enumerate(zip(plain, labels, strict=True), start=1)
    }


def for_png(names: Collection[str], width: int) -> dict[str, str]:
    """A name that the font cannot draw is replaced by its number in sorted order."""
    glyphs = font_manager.get_font(font_manager.findfont(font_manager.FontProperties())).get_charmap()
    return {
        name: label if all(ord(char) in glyphs for char in label) else f"no. {number}"
        for number, (name, label) in enumerate(short(names, width).items(), start=1)
    }
