"""Did the nuisance leave the identity part? Fresh models are fitted on some people and scored on others."""

import dataclasses
import warnings
from typing import TypedDict

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.preprocessing import StandardScaler

from tffair.matching.metrics import unit_rows
from tffair.methods.dal.dpl import fit_dictionary_pairs
from tffair.stack import logistic_regression

_RIDGES = (1e-4, 1e-3, 1e-2, 1e-1, 1.0)  # Cross-validation chooses among these.
# Mutes the directions whose variance is below average, which hardly move a cosine.
_LEADING_RIDGE = 1.0
_DPL_PEOPLE = 100  # A choice, which bounds the time: each person takes a fit.
_FEWEST_ROWS = 10  # A choice: a figure from fewer images means nothing.


class Prediction(TypedDict, total=False):
    """How well the nuisance can be read. Only a number has an `r2`."""

    accuracy: float
    majority_accuracy: float
    r2: float


class DplAccuracy(TypedDict):
    dpl: float
    cosine: float
    classes: int
    probes: int


class DalSection(TypedDict, total=False):
    """The report's `dal`."""

    nuisance: str
    ablation: str
    fitted_images: int
    scored_images: int
    dpl: dict[str, DplAccuracy]
    active_units: float
    canonical_correlation: float
    leading_correlation: float
    probe: Prediction


@dataclasses.dataclass(frozen=True, eq=False)
class Parts:
    """The features [N, D] and labels [N] of a set of images.

    `nuisance` is None for an encoder that does not factorise. `classes` are the nuisance's, -1 where unknown,
    and `targets` are its values if it is a number.
    """

    identity: np.ndarray
    nuisance: np.ndarray | None
    people: np.ndarray
    classes: np.ndarray
    targets: np.ndarray | None

    def take(self, rows: np.ndarray) -> "Parts":
        taken = {name: column[rows] for name, column in vars(self).items() if column is not None}
        return dataclasses.replace(self, **taken)


def canonical_correlation(
    fit: tuple[np.ndarray, np.ndarray], test: tuple[np.ndarray, np.ndarray], ridge: float
) -> float:
    """Finds the best correlated projections of two feature sets in `fit`; returns their |rho| in `test`.

    `ridge` is added to each covariance as a share of its mean eigenvalue. A constant projection gives 0.
    """
    centred = [x.astype(float) - x.mean(axis=0, dtype=float) for x in fit]
    if not all(x.any() for x in centred):
        return 0.0

    def whitening(x: np.ndarray) -> np.ndarray:
        values, vectors = np.linalg.eigh(x.T @ x)
        return vectors / np.sqrt(values + ridge * values.mean())

    one, other = centred
    whiten_one = whitening(one)
    whiten_other = whitening(other)
    covariance = (one @ whiten_one).T @ (other @ whiten_other)
    left, _, right = np.linalg.svd(covariance)
    u = test[0] @ whiten_one @ left[:, 0]
    v = test[1] @ whiten_other @ right[0]
    return float(abs(unit_rows(u - u.mean()) @ unit_rows(v - v.mean())))


def held_out_correlation(
    fit: tuple[np.ndarray, np.ndarray], people: np.ndarray, test: tuple[np.ndarray, np.ndarray]
) -> float:
    """The canonical correlation in `test`, with the ridge that generalises best across halves of `people`."""
    half = pd.factorize(people)[0] % 2 == 0
    one, other = ((fit[0][rows], fit[1][rows]) for rows in (half, ~half))
    ridge = max(_RIDGES, key=lambda ridge: canonical_correlation(one, other, ridge))
    return canonical_correlation(fit, test, ridge)


def predict_nuisance(known: Parts, unseen: Parts) -> Prediction:
    """How well linear models read the nuisance from the unit-length identity part. Every row has a label."""
    scaler = StandardScaler()
    fit = scaler.fit_transform(unit_rows(known.identity.astype(float)))
    test = scaler.transform(unit_rows(unseen.identity.astype(float)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        classifier = logistic_regression(10, max_iter=300).fit(fit, known.classes)
    scores = Prediction(
        accuracy=float(np.mean(classifier.predict(test) == unseen.classes)),
        majority_accuracy=float(np.bincount(unseen.classes).max() / len(unseen.classes)),
    )
    if known.targets is not None and unseen.targets is not None and np.ptp(unseen.targets) > 0:
        penalties = {"alpha": len(fit) * np.array(_RIDGES)}
        search = GridSearchCV(Ridge(), penalties, scoring="neg_mean_squared_error", cv=GroupKFold(2))
        regression = search.fit(fit, known.targets, groups=known.people).best_estimator_
        scores["r2"] = float(regression.score(test, unseen.targets))
    return scores


def dpl_against_cosine(
    gallery: np.ndarray, labels: np.ndarray, probes: np.ndarray, truth: np.ndarray
) -> DplAccuracy:
    """Accuracy of DPL, and of the cosine to each class's mean, from the same gallery."""
    model = fit_dictionary_pairs(gallery, labels)
    means = [unit_rows(gallery[labels == label]).mean(axis=0) for label in model.classes]
    centres = unit_rows(np.array(means))
    by_cosine = model.classes[np.argmax(probes @ centres.T, axis=1)]
    return {
        "dpl": float(np.mean(model.predict(probes) == truth)),
        "cosine": float(np.mean(by_cosine == truth)),
        "classes": len(model.classes),
        "probes": len(probes),
    }


def _identify(unseen: Parts) -> DplAccuracy | None:
    """Enrols every other image of some of the unseen people, and identifies the rest."""
    people = pd.Series(unseen.people)
    enrolled = people[people.duplicated()].unique()
    if len(enrolled) < 2:
        return None
    chosen = people.isin(np.random.default_rng(0).permutation(enrolled)[:_DPL_PEOPLE]).to_numpy()
    even = people.groupby(people).cumcount().to_numpy() % 2 == 0
    gallery = unseen.take(chosen & even)
    probes = unseen.take(chosen & ~even)
    return dpl_against_cosine(gallery.identity, gallery.people, probes.identity, probes.people)


def diagnose(known: Parts, unseen: Parts) -> DalSection:
    """The report's `dal` section. What the data cannot support is left out."""
    section: DalSection = {
        "fitted_images": len(known.people),
        "scored_images": len(unseen.people),
        "dpl": {},
    }
    if known.nuisance is not None and unseen.nuisance is not None and len(unseen.people) >= _FEWEST_ROWS:
        section["active_units"] = float(np.mean(np.ptp(unseen.nuisance, axis=0) > 0))
        if len(set(known.people)) > 1:
            fit = (known.identity, known.nuisance)
            test = (unseen.identity, unseen.nuisance)
            section["canonical_correlation"] = held_out_correlation(fit, known.people, test)
            section["leading_correlation"] = canonical_correlation(fit, test, _LEADING_RIDGE)
    if identified := _identify(unseen):
        section["dpl"]["identity"] = identified
    known = known.take(known.classes >= 0)
    unseen = unseen.take(unseen.classes >= 0)
    if len(unseen.people) >= _FEWEST_ROWS and min(len(set(known.classes)), len(set(known.people))) > 1:
        section["probe"] = predict_nuisance(known, unseen)
        gallery, probes = (p.identity if p.nuisance is None else p.nuisance for p in (known, unseen))
        section["dpl"]["nuisance"] = dpl_against_cosine(gallery, known.classes, probes, unseen.classes)
    return section


def summarise(section: DalSection) -> list[str]:
    nuisance = section["nuisance"]
    target = "the logarithm of age" if nuisance == "age" else nuisance
    lines = []
    if scores := section.get("probe"):
        lines.append(
            f"Can {nuisance} be read from the embedding? A linear model gets its class right for "
            f"{scores['accuracy']:.1%} of the images. Always guessing the commonest class is right for "
            f"{scores['majority_accuracy']:.1%}."
        )
        if "r2" in scores:
            lines[-1] += f" A regression explains {scores['r2']:.0%} of the variance of {target}."
    if "canonical_correlation" in section:
        lines.append(
            f"Is the embedding separate from the {nuisance} part that DAL took out? If so, their canonical "
            f"correlation is 0. It is {section['leading_correlation']:.2f} in the directions of high "
            f"variance, and {section['canonical_correlation']:.2f} over all directions. "
            f"{section['active_units']:.0%} of that part's units are in use."
        )
    tasks = {"identity": "the person", "nuisance": f"the {nuisance} class"}
    results = [
        f"{tasks[task]} for {found['dpl']:.1%} of the images (the cosine {found['cosine']:.1%})"
        for task, found in section["dpl"].items()
    ]
    if results:
        lines.append(f"DPL, a classifier that is not exported, finds {', and '.join(results)}.")
    return lines
