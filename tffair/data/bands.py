"""Cuts a number, such as age, into named bands."""

import dataclasses
import itertools

import numpy as np


@dataclasses.dataclass(frozen=True)
class Bands:
    """A number's band is how many of the rising `edges` it exceeds."""

    edges: tuple[float, ...]

    @property
    def names(self) -> tuple[str, ...]:
        inner = (f"over {low:g} to {high:g}" for low, high in itertools.pairwise(self.edges))
        return f"up to {self.edges[0]:g}", *inner, f"over {self.edges[-1]:g}"

    def codes(self, numbers: np.ndarray) -> np.ndarray:
        """Each number's band, or -1 where it is unknown."""
        return np.where(np.isfinite(numbers), np.searchsorted(self.edges, numbers), -1).astype(np.int32)


AGE_GROUPS = Bands((12, 18, 25, 35, 45, 55, 65))  # As in public implementations of DAL and MTLFace.
