"""Whose error rates a run answers for: groups, their crossings, or neighbourhoods in their place."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from tffair.audit.safe_thresholds import Held, attempts_needed, people_for_couples
from tffair.audit.statistics.classes import Classes
from tffair.audit.warnings import listing
from tffair.io.grouping import JOIN
from tffair.matching.remedies.base import Labels
from tffair.notes import Note

_ENOUGH_LABELLED = 0.75  # With a smaller share, the remedy is fitted as if nobody had a label.
_NEARLY_ALL = 0.9
# A class is held by itself if it has this share of the people that would support the target.
_LARGE_CROSSING = 1 / 3
_LARGE_NEIGHBOURHOOD = 0.5
_LARGE_LABELLED_FEW = 0.7


@dataclasses.dataclass(frozen=True, eq=False)
class Holding:
    """The classes of the fitting faces.

    Attributes:
        classes: Those whose FNMRs choose the remedy, and whose FMRs a shift evens out.
        are_groups: Whether they are the user's groups, and not neighbourhoods.
        margins: [classes, margins]. If the classes are crossings, it marks those that share a label.
        divisions: What a threshold holds.
    """

    classes: Classes
    are_groups: bool
    margins: np.ndarray
    divisions: Sequence[Held]
    notes: Sequence[str]

    def take(self, rows: np.ndarray) -> "Holding":
        divisions = [each._replace(classes=each.classes.take(rows)) for each in self.divisions]
        return dataclasses.replace(self, classes=self.classes.take(rows), divisions=divisions)


def has_enough_labels(groups: Classes, weights: np.ndarray) -> bool:
    return len(groups.names) > 1 and np.average(groups.codes >= 0, weights=weights) >= _ENOUGH_LABELLED


def holding_of(
    labels: Labels, groups: Classes, neighbourhoods: Classes, is_crossed: bool, fmr: float, confidence: float
) -> Holding:
    def large(classes: Classes, share: float) -> dict[str, list[str]]:
        needed = people_for_couples(attempts_needed(fmr, confidence, len(classes.names)))
        people = [len(np.unique(labels.people[classes.codes == code])) for code in range(len(classes.names))]
        return {
            name: [name] for name, size in zip(classes.names, people, strict=True) if size >= share * needed
        }

    pools = large(neighbourhoods, _LARGE_NEIGHBOURHOOD)
    if len(pools) < len(neighbourhoods.names):
        pools["the neighbourhoods together"] = list(neighbourhoods.names)
    unnamed = Held(neighbourhoods, pools)
    everyone = labels.people.max() + 1
    labelled = len(np.unique(labels.people[groups.codes >= 0]))

    if not has_enough_labels(groups, labels.weights):
        named = Held(groups, large(groups, _LARGE_LABELLED_FEW))
        note = _of_few_labels(named, labelled, everyone, len(neighbourhoods.names))
        return Holding(
            neighbourhoods, False, np.empty((len(neighbourhoods.names), 0)), [unnamed, named], [note]
        )

    margins = _margins(groups.names) if is_crossed else {}
    named = Held.each_of(groups)
    notes = []
    if margins:
        alone = large(groups, _LARGE_CROSSING)
        lenders = {margin: names for margin, names in margins.items() if not set(names) <= alone.keys()}
        kin = {
            name: sorted({each for names in margins.values() if name in names for each in names})
            for name in alone
        }
        named = Held(groups, alone | lenders, kin)
        if named.watched:
            text = (
                f"These crossings have too few fitting people to be held by themselves: "
                f"{listing(named.watched)}. Each is held together with the others that share a label with it."
            )
            notes.append(Note("small_crossings", text))
    divisions = [named]
    if labelled < _NEARLY_ALL * everyone:
        divisions.append(unnamed)
        text = (
            f"{everyone - labelled:,} of the {everyone:,} fitting people have no group. So the threshold "
            "also holds each neighbourhood of alike faces."
        )
        notes.append(Note("missing_labels", text))
    marks = [np.isin(groups.names, names) for names in margins.values()]
    return Holding(groups, True, np.reshape(marks, (-1, len(groups.names))).T, divisions, notes)


def _margins(crossings: Sequence[str]) -> dict[str, list[str]]:
    """The crossings that share each label, under a name such as "asian & any"."""
    margins: dict[str, list[str]] = {}
    for name in crossings:
        labels = name.split(JOIN)
        for place, label in enumerate(labels):
            margin = JOIN.join(label if each == place else "any" for each in range(len(labels)))
            margins.setdefault(margin, []).append(name)
    return margins


def _of_few_labels(named: Held, labelled: int, everyone: int, neighbourhoods: int) -> str:
    cause = "The fitting people have no groups"
    if labelled:
        cause = f"Only {labelled:,} of the {everyone:,} fitting people have a group"
    if labelled == everyone:
        cause = "The fitting people are all of one group"
    effect = "the threshold holds only everyone together"
    if neighbourhoods > 1:
        effect = f"the remedy and its threshold go by {neighbourhoods} neighbourhoods of alike faces"
    promise = "It promises nothing to any named group."
    if named.pools:
        promise = f"Of the named groups, it holds {listing(list(named.pools))}."
    return Note("missing_labels", f"{cause}, so {effect}. {promise}")
