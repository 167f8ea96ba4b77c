"""What every runtime offers."""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from tffair.errors import InputError
from tffair.images.faces import Size

Groups = Sequence[str] | None
Contents = Sequence[Path | bytes]
Run = Callable[[np.ndarray], np.ndarray]  # From a batch of a network's inputs to a row for each.


class RuntimeEncoder:
    """Aligned pixels to vectors.

    Attributes:
        size: That of its input, if it has one. It crops and resizes other faces.
        holds_remedy: Whether its vectors have passed through a remedy already.
    """

    size: Size | None = None
    holds_remedy = False

    @property
    def runtime(self) -> str | None:
        """What runs it and in which precision, if there is a choice."""
        return None

    def embed(self, faces: Sequence[np.ndarray], groups: Groups = None) -> np.ndarray:
        """A row for each face of uint8 RGB. An empty entry of `groups` is left to the model."""
        raise NotImplementedError

    def store(self, folder: Path) -> tuple[str, Mapping[str, Any]] | None:
        """Copies it into `folder`, if it is a file. Returns its name there, and the flags that open it."""
        raise NotImplementedError


class Graph:
    """A foreign network in its own runtime, from one batch of images to their embeddings.

    Attributes:
        KIND: What a report calls it.
        name: What messages call it.
        dtype, shape: Of its input, with None for an open dimension.
    """

    KIND: ClassVar[str]
    name = "The model"
    dtype: str
    shape: Sequence[int | None]

    def run(self, batch: np.ndarray) -> Any:
        raise NotImplementedError

    def contents(self) -> Contents:
        """The files that identify it. One in memory has none."""
        return []

    def copy_to(self, folder: Path) -> str | None:
        """Returns the copy's name, if it is a file."""
        return None

    def subtracts_first(self) -> bool:
        """Whether it is known to begin by subtracting from its input, as insightface's older models do."""
        return False

    def image_input(self, dtypes: Mapping[str, str]) -> str:
        """The one input that is no switch. Switches, such as phase_train, stay off."""
        names = [name for name, dtype in dtypes.items() if dtype != "bool"]
        if len(names) != 1:
            raise InputError(
                f"{self.name} must take the image alone, but its inputs are: {', '.join(dtypes) or 'none'}."
            )
        return names[0]

    def embedding_output(self, names: Collection[str], wanted: str | None) -> str:
        chosen = wanted or (next(iter(names)) if len(names) == 1 else "embedding")
        if chosen not in names:
            raise InputError(
                f"{self.name} has the outputs {', '.join(names)}. Name the embedding with --output_name."
            )
        return chosen


def joined_sides(outputs: Mapping[str, np.ndarray]) -> np.ndarray:
    """The rows in the outputs of one of our exports."""
    return np.hstack([outputs["probe"], outputs["gallery"]]) if "probe" in outputs else outputs["embedding"]
