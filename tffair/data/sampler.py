"""Which rows make up each batch, as a pure function of a random generator."""

import dataclasses
import math
from collections.abc import Collection

import numpy as np
import pandas as pd

from tffair.data.index import Index
from tffair.errors import InputError
from tffair.settings import Settings, setting


@dataclasses.dataclass(frozen=True)
class SamplerSettings(Settings):
    batch_size: int = setting(64, "Images a step, over all devices.", at_least=2)
    images_per_person: int = setting(1, "Images of one person that enter a batch together.", at_least=1)
    balance_groups: bool = setting(False, "Give every group the same share of each batch.")
    min_images: int = setting(2, "Train only on people with at least this many images.", at_least=1)
    max_images: int = setting(30, "Most images of one person in an epoch; 0 for all.", at_least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.batch_size % self.images_per_person or self.batch_size < 2 * self.images_per_person:
            raise InputError(
                f"--batch_size={self.batch_size} must be a multiple of "
                f"--images_per_person={self.images_per_person}, and hold two people or more."
            )

    def runs(self, sizes: np.ndarray) -> np.ndarray:
        """How many runs of `images_per_person` a pass takes from people with these numbers of images."""
        capped = np.minimum(sizes, self.max_images or sizes.max())
        return np.ceil(capped / self.images_per_person).astype(int)

    def images_per_pass(self, index: Index) -> int:
        sizes = index.table["identity"].value_counts().to_numpy()
        return int(self.runs(sizes).sum()) * self.images_per_person


class Sampler:
    """Samples the rows of an index into batches.

    A pass cuts each person's shuffled images into runs of `images_per_person`, filling a short run with
    others of their images, and shuffles the runs. With balancing, each group has passes of its own, so small
    groups repeat. People without a group are then lent to a random group for the epoch.
    """

    def __init__(self, index: Index, settings: SamplerSettings, only: Collection[str] | None = None) -> None:
        """With `only`, other people's rows are never sampled."""
        self._settings = settings
        people = index.names("identity")
        self._people = index.codes("identity", people)
        self._sizes = np.bincount(self._people)
        self._runs = settings.runs(self._sizes)
        if only is not None:
            self._runs *= pd.Index(people).isin(only)

        self._groups = np.zeros(len(self._sizes), int)
        if settings.balance_groups:
            groups = index.person_groups()
            names = sorted(set(groups) - {""})
            if len(names) < 2:
                raise InputError(
                    f"--balance_groups needs two groups or more; {index.source} has {len(names)}."
                )
            self._groups = pd.Index(names).get_indexer(groups)

    def batches(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Returns row numbers [count, batch_size]."""
        length = self._settings.images_per_person
        pools = self._groups.max() + 1
        groups = np.where(self._groups < 0, rng.integers(pools, size=len(self._groups)), self._groups)
        runs = np.empty((count * self._settings.batch_size // length, length), int)
        for pool in range(pools):
            places = runs[pool::pools]
            members = groups == pool
            passes = max(math.ceil(len(places) / self._runs[members].sum()), 1)
            places[:] = np.concatenate([self._pass(members, rng) for _ in range(passes)])[: len(places)]
        return runs.reshape(count, self._settings.batch_size)

    def _pass(self, members: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        length = self._settings.images_per_person
        by_person = np.lexsort((rng.random(len(self._people)), self._people))
        counts = self._runs * length * members
        people = np.repeat(np.arange(len(counts)), counts)
        rank = np.arange(len(people)) - (np.cumsum(counts) - counts)[people]
        first_image = np.cumsum(self._sizes) - self._sizes
        rows = by_person[first_image[people] + rank % self._sizes[people]]
        return rng.permutation(rows.reshape(-1, length))
