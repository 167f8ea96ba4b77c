"""Measures the encoder on the val people as it trains, and keeps its best epoch."""

import math

import numpy as np
import pandas as pd
from scipy import stats

from tffair import formats, storage
from tffair.audit.measures.identification import leave_one_out
from tffair.audit.scoring.all_pairs import AllPairs
from tffair.data.index import Index
from tffair.data.splits import by_hash, sample_rows
from tffair.methods.base import Extract
from tffair.models.weights import named_weights
from tffair.notes import Note
from tffair.stack import keras
from tffair.training import checkpoints
from tffair.training.recipe import Recipe
from tffair.training.run_folder import RunFolder

MOST_IMAGES = 4000
_MOST_OF_ONE = 20
MEASUREMENTS = 5
_STANDARD_ERRORS = {"start": 1, "lowest": 2}


def _can_choose(people: Index) -> bool:
    return (people.table["identity"].value_counts() > 1).sum() >= 2


def _for_choosing(people: Index) -> Index:
    """Whole people, since the FNMR is counted person by person."""
    table = people.table[people.table.groupby("identity").cumcount() < _MOST_OF_ONE]
    totals = table["identity"].value_counts()[by_hash(table["identity"].unique())].cumsum()
    return people.take(table.index[table["identity"].isin(totals.index[totals <= MOST_IMAGES])].to_numpy())


def choosing_notes(recipe: Recipe, people: Index) -> list[str]:
    if recipe.optimiser.keep == "last" or not recipe.length[0]:
        return []
    if not _can_choose(_for_choosing(people)):
        return [
            Note(
                "last_epoch_kept",
                "Fewer than two val people have two images, so the last epoch is kept, whether or not it is "
                "the best.",
            )
        ]
    if recipe.run.split == "val":
        text = "The scored val people also choose the epoch, which may flatter the figures."
        return [Note("val_people_reused", text)]
    return []


def validation(recipe: Recipe, people: Index, extract: Extract, run: RunFolder) -> list["Validation"]:
    if recipe.optimiser.keep == "best" and _can_choose(chosen := _for_choosing(people)):
        return [_KeepBest(recipe, chosen, extract, run)]
    people = sample_rows(people, MOST_IMAGES)
    return [Validation(recipe, people, extract)] if 2 <= len(people.names("identity")) < len(people) else []


class Validation(keras.callbacks.Callback):
    """Logs the rank-1 at five epochs, the last among them."""

    def __init__(self, recipe: Recipe, people: Index, extract: Extract) -> None:
        super().__init__()
        self._recipe = recipe
        self._people = people
        self._extract = extract

    def record_start(self, trainer: keras.Model) -> None:
        """It is called once in a run, before any method has changed what a trained encoder gives."""

    def pairs(self, by_people: bool) -> AllPairs:
        metric = self._recipe.encoder.metric
        embeddings = metric.prepare(np.nan_to_num(self._extract(self._people)["embedding"]))
        return AllPairs(self._people.table, embeddings, "", metric, by_people)

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        if (self.params["epochs"] - epoch - 1) % math.ceil(self.params["epochs"] / MEASUREMENTS) == 0:
            pairs = self.pairs(by_people=False)
            logs["val_rank1"] = leave_one_out(pairs, pairs.survey().rivals)["rank1"]


class _KeepBest(Validation):
    """Keeps the latest epoch whose FNMR is neither above the start's nor above the lowest, beyond the noise.

    The slack lets a run make the groups more even at no measurable cost. It is wider for the lowest, which
    was picked for its luck. Repeating an epoch changes nothing.
    """

    def __init__(self, recipe: Recipe, people: Index, extract: Extract, run: RunFolder) -> None:
        super().__init__(recipe, people, extract)
        self._folder = run.best
        self._record = run.best / "fnmrs.json"

    def record_start(self, trainer: keras.Model) -> None:
        self.set_model(trainer)
        fnmrs = self._fnmrs({}).tolist()
        storage.write_json(self._record, formats.RUN, dict.fromkeys(_STANDARD_ERRORS, fnmrs))
        self._keep(0)

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        fnmrs = self._fnmrs(logs)
        record = storage.read_json(self._record, formats.RUN)
        if all(
            np.mean(fnmrs - record[name]) <= count * stats.sem(fnmrs - record[name])
            for name, count in _STANDARD_ERRORS.items()
        ):
            self._keep(epoch + 1)
        if fnmrs.mean() <= np.mean(record["lowest"]):
            storage.write_json(self._record, formats.RUN, {**record, "lowest": fnmrs.tolist()})

    def _keep(self, epoch: int) -> None:
        checkpoints.save_weights(named_weights([self.model.encoder]), self._folder, epoch)

    def _fnmrs(self, logs: dict[str, float]) -> np.ndarray:
        """Each person's, at the report's first target."""
        pairs = self.pairs(by_people=True)
        survey = pairs.survey([self._recipe.audit.first_target])
        genuine = pairs.genuine
        rejected = pd.Series(~genuine.accepted(survey.thresholds[0]))
        fnmrs = rejected.groupby(pairs.people[genuine.first]).mean().to_numpy()
        logs.update(val_fnmr=float(fnmrs.mean()), val_rank1=leave_one_out(pairs, survey.rivals)["rank1"])
        return fnmrs
