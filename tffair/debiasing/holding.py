"""The named groups whose error rates a run answers for. It holds the clusters in any case."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from tffair.audit.statistics.classes import Classes
from tffair.audit.thresholds.safe_thresholds import HeldClasses, attempts_needed, people_for_couples
from tffair.data.readers.grouping import JOIN
from tffair.inference.objections import FEWEST_WATCHED
from tffair.matching.remedies.base import Labels
from tffair.notes import Note, listing

_ENOUGH_LABELLED = 0.75  # With a smaller share, the remedy is fitted as if nobody had a label.
# A group is held by itself if it has this share of the people that would support the target.
_LARGE_CROSSING = 1 / 3
_LARGE_LABELLED_FEW = 0.7


@dataclasses.dataclass(frozen=True, eq=False)
class Holding:
    """The groups of the fitting faces.

    Attributes:
        named: What a threshold holds of them.
        are_groups: Whether enough faces have one for their FNMRs to count, and for a shift to even them out.
        margins: [groups, margins]. If they are intersectional groups, it marks those that share a label.
    """

    named: HeldClasses
    are_groups: bool
    margins: np.ndarray
    notes: Sequence[str]

    @property
    def evened(self) -> Classes:
        """The groups, or none if too few faces have one."""
        groups = self.named.classes
        return groups if self.are_groups else Classes(np.full(len(groups.codes), -1), [])

    def take(self, rows: np.ndarray) -> "Holding":
        return dataclasses.replace(self, named=self.named.take(rows))


def has_enough_labels(groups: Classes, weights: np.ndarray) -> bool:
    return len(groups.names) > 1 and np.average(groups.codes >= 0, weights=weights) >= _ENOUGH_LABELLED


def holding_of(labels: Labels, groups: Classes, is_crossed: bool, fmr: float, confidence: float) -> Holding:
    people = [len(np.unique(labels.people[groups.codes == code])) for code in range(len(groups.names))]
    sizes = dict(zip(groups.names, people, strict=True))

    def large(share: float, fewest: int = 0) -> dict[str, list[str]]:
        needed = people_for_couples(attempts_needed(fmr, confidence, len(groups.names)))
        return {name: [name] for name, size in sizes.items() if size >= max(share * needed, fewest)}

    if not has_enough_labels(groups, labels.weights):
        is_watched = np.append(np.array(people) >= FEWEST_WATCHED, False)[groups.codes]
        watched = Classes(np.where(is_watched, groups.codes, -1).astype(groups.codes.dtype), groups.names)
        named = HeldClasses(watched, large(_LARGE_LABELLED_FEW, FEWEST_WATCHED))
        labelled = len(np.unique(labels.people[groups.codes >= 0]))
        note = _of_few_labels(named, labelled, labels.people.max() + 1)
        return Holding(named, False, np.empty((len(groups.names), 0)), [note])

    margins = _margins(groups.names) if is_crossed else {}
    named = HeldClasses.each_of(groups)
    notes = []
    if margins:
        alone = large(_LARGE_CROSSING)
        lenders = {margin: names for margin, names in margins.items() if not set(names) <= alone.keys()}
        kin = {
            name: sorted({each for names in margins.values() if name in names for each in names})
            for name in alone
        }
        named = HeldClasses(groups, alone | lenders, kin)
        if named.watched:
            text = (
                f"These intersectional groups have too few fitting people to be held by themselves: "
                f"{listing(named.watched)}. Each is held together with the others that share a label with it."
            )
            notes.append(Note("small_crossings", text))
    marks = [np.isin(groups.names, names) for names in margins.values()]
    return Holding(named, True, np.reshape(marks, (-1, len(groups.names))).T, notes)


def _margins(crossings: Sequence[str]) -> dict[str, list[str]]:
    """The crossings that share each label, under a name such as "asian & any"."""
    margins: dict[str, list[str]] = {}
    for name in crossings:
        labels = name.split(JOIN)
        for place, label in enumerate(labels):
            margin = JOIN.join(label if each == place else "any" for each in range(len(labels)))
            margins.setdefault(margin, []).append(name)
    return margins


def _of_few_labels(named: HeldClasses, labelled: int, everyone: int) -> str:
    cause = "The fitting people have no groups"
    if labelled:
        cause = f"Only {labelled:,} of the {everyone:,} fitting people have a group"
    if labelled == everyone:
        cause = "The fitting people are all of one group"
    promise = "A kind of face that is rare or absent among them has no cluster of its own."
    if named.pools:
        promise += f" Of the named groups, it holds {listing(list(named.pools))}."
    return Note("missing_labels", f"{cause}, so the threshold goes by clusters of alike faces. {promise}")
