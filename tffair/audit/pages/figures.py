"""The style of every picture, and how one is saved."""

import io
import warnings
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from tffair import outputs
from tffair.audit.pages import labels

# Without math parsing, a group's name stays text.
STYLE: dict[Any, Any] = {"text.parse_math": False, "figure.constrained_layout.use": True, "savefig.dpi": 120}
CHART_STYLE: dict[Any, Any] = {
    **STYLE,
    "svg.fonttype": "none",
    "svg.hashsalt": "tffair",
    "pdf.fonttype": 42,  # Many publishers refuse the default, Type 3.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}

MOST_GROUPS = 10  # Matplotlib has so many colours.
Shorten = Callable[[Collection[str], int], dict[str, str]]  # One of the functions in `labels`.
Drawing = Callable[[Shorten], Figure]


def save(figure: Figure, heading: str, synthetic: bool, file: Path) -> None:
    figure.suptitle(heading + (" (synthetic faces)" if synthetic else ""))
    with outputs.written(file) as partial:
        figure.savefig(partial, format="png")


def legend(figure: Figure, keys: Mapping[str, Mapping[str, Any]]) -> None:
    """`keys` has each label's style of line."""
    marks = [Line2D([], [], **style) for style in keys.values()]
    # Matplotlib hides a label that begins with an underscore.
    figure.legend(marks, [f" {label}" for label in keys], loc="outside right upper")


@matplotlib.rc_context(CHART_STYLE)
def render(drawing: Drawing, kind: str = "svg") -> bytes:
    """An SVG's viewer sets its text, so names in any script show. A PDF has only our font."""
    unwanted = ["Creator", "Date", "Format", "Type"] if kind == "svg" else ["CreationDate"]
    with io.BytesIO() as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = drawing(labels.short if kind == "svg" else labels.for_png)
        figure.savefig(file, format=kind, metadata=dict.fromkeys(unwanted))
        return file.getvalue()


def write_charts(folder: Path, drawings: Mapping[str, Drawing | None], kind: str) -> dict[str, bytes]:
    """Writes each as a file of that `kind`, and returns it as SVG. Our earlier file of its name goes."""
    drawn = {name: render(drawing) for name, drawing in drawings.items() if drawing}
    for name, drawing in drawings.items():
        for suffix in ("svg", "pdf"):
            outputs.remove_if_ours(folder / f"{name}.{suffix}")
        if drawing:
            with outputs.written(folder / f"{name}.{kind}") as partial:
                partial.write_bytes(drawn[name] if kind == "svg" else render(drawing, kind))
    return drawn
