"""Trains the adapters that `debias --trained` tries, through the loop of `train --embeddings`."""

import contextlib
import io
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from tffair.console import say
from tffair.data.index import Index
from tffair.data.splits import by_hash
from tffair.debiasing.settings import DebiasSettings
from tffair.errors import InputError
from tffair.matching.metrics import Metric
from tffair.matching.remedies.adapters import ADAPTERS, Adapter

_ONE_IN, _FEWEST_VAL = 6, 3


class Adapters(contextlib.ExitStack):
    """Within `with`, each adapter is trained once. Later runs of a method reuse its first run's policy."""

    def __init__(self, people: Index, vectors: np.ndarray, metric: Metric, settings: DebiasSettings) -> None:
        super().__init__()
        self._people, self._vectors, self._metric, self._settings = people, vectors, metric, settings
        self._trained: dict[tuple[str, bytes], Adapter] = {}
        self._policies: dict[str, str] = {}

    def train(self, rows: np.ndarray, name: str) -> Adapter:
        if (key := (name, rows.tobytes())) not in self._trained:
            people = self._people.take(rows)
            say(f"Training the {name} adapter on {len(people.names('identity')):,} people.")
            try:
                with contextlib.redirect_stderr(io.StringIO()):
                    self._trained[key] = self._train(people, self._vectors[rows], name)
            except InputError as error:
                raise InputError(f"--trained={name} cannot be trained on these people. {error}") from None
        return self._trained[key]

    def _train(self, people: Index, vectors: np.ndarray, name: str) -> Adapter:
        from tffair.training.running import trained_weights  # Only this needs TensorFlow.

        folder, settings = Path(self.enter_context(tempfile.TemporaryDirectory())), self._settings
        table = _manifest(people)
        table.to_parquet(folder / "labels.parquet")
        np.savez(folder / "embeddings.npz", path=table["path"].to_numpy(str), embedding=vectors)
        flags = {
            "embeddings": folder / "embeddings.npz",
            "data": folder / "labels.parquet",
            "metric": self._metric.name,
            "method": name,
            "split": "val",
            "fmr": settings.fmr,
            "seed": settings.seed,
            "dal_nuisance": settings.nuisance,
            "policy": self._policies.get(name),
        }
        weights = trained_weights(folder / "run", flags)
        if (policy := folder / "run" / "policy").exists():
            self._policies.setdefault(name, str(policy))
        return ADAPTERS[name].of_weights(weights)


def _manifest(people: Index) -> pd.DataFrame:
    """A sixth of each group's people are val people, or three if that leaves as many to train on."""
    table, groups, validation = people.table, people.person_groups(), []
    sizes = table["identity"].value_counts()
    for _, members in groups.groupby(groups):
        ordered = sorted(by_hash(members.index), key=lambda person: sizes[person] < 2)
        validation += ordered[1 :: int(np.clip(len(ordered) // _FEWEST_VAL, 2, _ONE_IN))]
    if Index.AGE_TEXT in table:
        table = table.assign(age=table[Index.AGE_TEXT])
    return table.drop(columns=[Index.ROW, Index.AGE_TEXT], errors="ignore").assign(
        path=[f"{row}.png" for row in range(len(table))],
        split=np.where(table["identity"].isin(validation), "val", "train"),
    )
