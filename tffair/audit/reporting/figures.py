"""The style of every picture, and how one is saved."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from tffair import storage

# Without math parsing, a group's name stays text.
STYLE: dict[Any, Any] = {"text.parse_math": False, "figure.constrained_layout.use": True, "savefig.dpi": 120}


def save(figure: Figure, heading: str, synthetic: bool, file: Path) -> None:
    figure.suptitle(heading + (" (synthetic faces)" if synthetic else ""))
    with storage.staged(file) as partial:
        figure.savefig(partial, format="png")
