"""Finds images that are in the data more than once, by their embeddings."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tffair.audit.scoring.pairs import Pairs
from tffair.matching.metrics import row_blocks
from tffair.notes import Note

# Steps in the largest entry. They are coarser than the rounding between two batches, and finer than any face.
_STEPS = 2**14


class Duplicates(NamedTuple):
    """`copies` of the `images` repeat an earlier one, and `across_people` of those under another name."""

    copies: int
    images: int
    across_people: int

    def describe(self) -> str:
        text = (
            f"{self.copies:,} of the {self.images:,} scored images are duplicates: they have the embedding "
            "of another. A pair of copies always matches, which flatters FNMR and rank-1."
        )
        if self.across_people:
            text += f" {self.across_people:,} of them are under another person's name, which raises FMR."
        return Note("duplicate_images", text)


def count_duplicates(pairs: Pairs) -> Duplicates | None:
    """A pack stores an image again for each of its pairs, so there is nothing to learn without identities."""
    if (vectors := pairs.embeddings) is None or not pairs.identified:
        return None
    scale = _STEPS / (max(float(vectors.max()), -float(vectors.min())) or 1)
    multipliers = np.random.default_rng(0).integers(2**63, size=vectors.shape[1], dtype=np.int64)
    blocks = row_blocks(len(vectors), 16 * vectors.shape[1])
    digests = np.concatenate(
        [np.rint(vectors[rows] * scale).astype(np.int64) @ multipliers for rows in blocks]
    )
    table = pd.DataFrame({"digest": digests, "person": pairs.people})
    copies = int(table["digest"].duplicated().sum())
    within_people = int(table.duplicated().sum())
    return Duplicates(copies, len(table), copies - within_people) if copies else None
