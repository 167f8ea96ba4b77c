"""One run's figures in percent. Each is an array: for the people as they are, and then for resamples."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks import recount
from benchmarks.methods.race.faces import images_of, set_of
from benchmarks.real_sets import ENCODERS, real_set
from tffair.audit.measures.verification import kfold_errors
from tffair.audit.scoring.all_pairs import AllPairs
from tffair.data.index import Index
from tffair.debiasing.class_rates import ClassRates, WithinClassPairs
from tffair.debiasing.cross_fitting import ChainFits, HeldOut
from tffair.debiasing.fitting import LastParts
from tffair.debiasing.fitting_set import FittingSet
from tffair.debiasing.settings import DebiasSettings
from tffair.debiasing.shift_sizes import ShiftCopies
from tffair.matching.metrics import DOT, METRICS, Metric
from tffair.matching.remedies.remedy import fit_parts
from tffair.matching.remedies.shifts import InferredShift

Figures = dict[str, np.ndarray]
_PAIRS_OF_A_KIND = 3000
_FOLDS = 10
# Shares of all such pairs.
_HARD_GENUINE = 0.5
_HARD_IMPOSTORS = 0.05
_DEBIAS = DebiasSettings()
_CHAIN = ("local", "cohort")


class HardPairs(NamedTuple):
    """Places among the test images. The genuine pairs come first."""

    first: np.ndarray
    second: np.ndarray


def stored_embeddings(encoder: str, part: str) -> np.ndarray:
    return real_set(Path(), set_of(part), encoder).embeddings[images_of(part).column(Index.ROW)]


def figures_of(embeddings: Mapping[str, np.ndarray], metric_name: str, chooser: str | None) -> Figures:
    """The `chooser` is another encoder, which says what is a hard pair. Without one, any pair is."""
    metric = METRICS[metric_name]
    test = embeddings["test"].astype(np.float32)
    rates = rates_of("test", test, metric)
    _require_recount(test, metric_name, rates)
    races = images_of("test").names("group")
    found = {"worst": rates.worst, **dict(zip(races, rates.fnmrs.T, strict=False))}
    remedied = _remedied(embeddings["fitting"].astype(np.float32), test, metric)
    found["with debias"] = rates_of("test", remedied, DOT).worst
    on_lfw = rates_of("LFW", embeddings["LFW"].astype(np.float32), metric)
    found["LFW"] = on_lfw.fnmrs[:, on_lfw.rated].mean(axis=1)

    accuracies = _accuracies(metric.prepare(test), chooser, len(rates.worst))
    found |= {"mean": accuracies.mean(axis=0), "STD": accuracies.std(axis=0, ddof=1)}
    return {name: 100 * own for name, own in found.items()}


def _people(part: str) -> np.ndarray:
    return pd.factorize(images_of(part).column("identity"))[0]


def rates_of(part: str, rows: np.ndarray, metric: Metric) -> ClassRates:
    fmr = real_set(Path(), set_of(part), "dlib").fmr
    pairs = AllPairs(images_of(part).table, metric.prepare(rows), metric=metric, by_people=True)
    return ClassRates.of(WithinClassPairs.of(pairs, pairs.groups, fmr))


def _require_recount(embeddings: np.ndarray, metric: str, rates: ClassRates) -> None:
    groups = recount.by_group(recount.of_embeddings(embeddings, metric), images_of("test").table)
    counted = [row["fnmr"] for row in recount.figures("", groups, _DEBIAS.fmr[0])]
    np.testing.assert_allclose(rates.fnmrs[0], counted, atol=0.002)


def _remedied(fitting: np.ndarray, test: np.ndarray, metric: Metric) -> np.ndarray:
    """The parts are fixed, since debias chooses badly among people whom the encoder was trained on."""
    everyone = np.full(len(fitting), True)
    sample = FittingSet.of(images_of("fitting"), fitting, everyone, metric, False, _DEBIAS)
    ending = LastParts(HeldOut(sample, ChainFits(sample).chains(_CHAIN)), _DEBIAS)
    ending.add_group_shift(ShiftCopies.fit(InferredShift.NAME, sample), None)
    parts = [*fit_parts(_CHAIN, sample.faces, sample.labels), *ending.parts]
    return dataclasses.replace(sample.plain, parts=parts).rows(test)


@functools.cache
def _hard_pairs(chooser: str | None) -> list[HardPairs]:
    """Each race has 6,000, as in RFW."""
    rng = np.random.default_rng(0)
    found = []
    people = _people("test")
    for rows in images_of("test").table.groupby("group", observed=True).indices.values():
        upper = np.triu_indices(len(rows), 1)
        first, second = rows[upper[0]], rows[upper[1]]
        genuine = people[first] == people[second]
        impostors = ~genuine
        if chooser is not None:
            score = recount.of_embeddings(stored_embeddings(chooser, "test"), ENCODERS[chooser].metric)
            judged = score(rows, rows)[upper]
            genuine &= judged <= np.quantile(judged[genuine], _HARD_GENUINE)
            impostors &= judged >= np.quantile(judged[impostors], 1 - _HARD_IMPOSTORS)
        drawn = [rng.choice(np.flatnonzero(kind), _PAIRS_OF_A_KIND, False) for kind in (genuine, impostors)]
        found.append(HardPairs(first[np.concatenate(drawn)], second[np.concatenate(drawn)]))
    return found


def _accuracies(prepared: np.ndarray, chooser: str | None, resamples: int) -> np.ndarray:
    """[races, resamples], by ten folds."""
    people = _people("test")
    counts = np.random.default_rng(0).exponential(size=(resamples, people.max() + 1))
    counts[0] = 1
    found = []
    for first, second in _hard_pairs(chooser):
        same = people[first] == people[second]
        scores = -np.sum((prepared[first] - prepared[second]) ** 2, axis=1)  # Unit rows order as by cosine.
        wrong = kfold_errors(scores, same, np.arange(len(same)) % _FOLDS, is_cosine=False)
        weights = counts[:, people[first]] * np.where(same, 1, counts[:, people[second]])
        errors = [weights[:, kind] @ wrong[kind] / weights[:, kind].sum(axis=1) for kind in (same, ~same)]
        found.append(1 - np.mean(errors, axis=0))
    return np.array(found)
