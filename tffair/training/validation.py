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
from tffair.models.encoder import Encoder
from tffair.notes import Note
from tffair.stack import keras
from tffair.training import checkpoints
from tffair.training.recipe import Recipe
from tffair.training.run_folder import RunFolder

# These three are choices, which keep validation cheap beside an epoch.
MOST_IMAGES = 4000
_MOST_OF_ONE = 20  # Images of one person.
MEASUREMENTS = 5  # In a run that keeps its last epoch.
# By how many standard errors a kept epoch's FNMR may exceed these. The first is the usual one-standard-error
# rule. The lowest FNMR was picked partly for its luck, so it gets more slack.
_STANDARD_ERRORS = {"start": 1, "lowest": 2}


def _for_choosing(people: Index) -> Index | None:
    """Whole people, since the FNMR is counted person by person. None if too few have genuine pairs."""
    table = people.table[people.table.groupby("identity").cumcount() < _MOST_OF_ONE]
    sizes = table["identity"].value_counts()[by_hash(table["identity"].unique())]
    sizes = sizes[sizes.cumsum() <= MOST_IMAGES]
    if (sizes > 1).sum() < 2:
        return None
    return people.take(table.index[table["identity"].isin(sizes.index)].to_numpy())


def choosing_notes(recipe: Recipe, people: Index) -> list[str]:
    if recipe.optimiser.keep == "last" or not recipe.length[0]:
        return []
    if _for_choosing(people) is None:
        text = "Fewer than two val people have two images, so the last epoch is kept instead of the best."
        return [Note("last_epoch_kept", text)]
    if recipe.run.split == "val":
        text = "The val people both choose the epoch and are scored, so the results may be optimistic."
        return [Note("val_people_reused", text)]
    return []


def validation(recipe: Recipe, people: Index, extract: Extract, run: RunFolder) -> list["Validation"]:
    """The callback for the val `people`, or none if they are too few."""
    if recipe.optimiser.keep == "best" and (chosen := _for_choosing(people)) is not None:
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

    def record_start(self, encoder: Encoder) -> None:
        """It is called once in a run, before any method has changed what a trained encoder gives."""

    def pairs(self, by_people: bool) -> AllPairs:
        metric = self._recipe.encoder.metric
        embeddings = metric.prepare(np.nan_to_num(self._extract(self._people)["embedding"]))
        return AllPairs(self._people.table, embeddings, "", metric, by_people)

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        epochs_left = self.params["epochs"] - epoch - 1
        if epochs_left % math.ceil(self.params["epochs"] / MEASUREMENTS) == 0:
            pairs = self.pairs(by_people=False)
            logs["val_rank1"] = leave_one_out(pairs, pairs.survey().rivals)["rank1"]


class _KeepBest(Validation):
    """Keeps the latest epoch whose FNMR is not significantly above the initial or the lowest one.

    The slack lets a run make the groups more even at no measurable cost. Repeating an epoch changes nothing.
    """

    def __init__(self, recipe: Recipe, people: Index, extract: Extract, run: RunFolder) -> None:
        super().__init__(recipe, people, extract)
        self._folder = run.best
        self._record = run.best / "fnmrs.json"

    def record_start(self, encoder: Encoder) -> None:
        fnmrs = self._fnmrs({}).tolist()
        storage.write_json(self._record, formats.RUN, dict.fromkeys(_STANDARD_ERRORS, fnmrs))
        checkpoints.save_weights(encoder, self._folder, 0)

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        fnmrs = self._fnmrs(logs)
        record = storage.read_json(self._record, formats.RUN)
        rises = {name: fnmrs - record[name] for name in _STANDARD_ERRORS}
        if all(rise.mean() <= _STANDARD_ERRORS[name] * stats.sem(rise) for name, rise in rises.items()):
            checkpoints.save_weights(self.model.encoder, self._folder, epoch + 1)
        if fnmrs.mean() <= np.mean(record["lowest"]):
            storage.write_json(self._record, formats.RUN, {**record, "lowest": fnmrs.tolist()})

    def _fnmrs(self, logs: dict[str, float]) -> np.ndarray:
        """Each person's, at the report's first target."""
        pairs = self.pairs(by_people=True)
        survey = pairs.survey([self._recipe.audit.first_target])
        genuine = pairs.genuine
        rejected = pd.Series(~genuine.accepted(survey.thresholds[0]))
        fnmrs = rejected.groupby(pairs.people[genuine.first]).mean().to_numpy()
        logs.update(val_fnmr=float(fnmrs.mean()), val_rank1=leave_one_out(pairs, survey.rivals)["rank1"])
        return fnmrs
