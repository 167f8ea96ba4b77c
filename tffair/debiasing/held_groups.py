"""Decides which named groups a threshold holds to the target. It holds the clusters in any case."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tffair.audit.statistics.classes import Classes
from tffair.audit.thresholds.safe_thresholds import HeldClasses, people_for_fmr
from tffair.data.readers.labels.grouping import JOIN
from tffair.debiasing.settings import DebiasSettings
from tffair.inference.objections import FEWEST_WATCHED
from tffair.notes import Note, listing

# These are choices. The last two are the share of the people that the target needs, from which a group is
# held by itself. A smaller group would make the threshold far stricter for everyone.
_ENOUGH_LABELLED = 0.75  # With a smaller share of people labelled, the remedy is fitted without groups.
_LARGE_INTERSECTIONAL = 1 / 3  # It is low because such a group borrows from those that share a label.
_LARGE_IF_FEW_LABELS = 0.7


class HeldGroups(NamedTuple):
    """The groups of the fitting faces.

    Attributes:
        named: What a threshold holds of them.
        are_used: Whether enough people have a group for the remedy to be chosen and fitted by group.
        marginals: [groups, marginal groups]. It marks the intersectional groups that share each label.
    """

    named: HeldClasses
    are_used: bool
    marginals: np.ndarray
    notes: Sequence[str]

    @property
    def used(self) -> Classes:
        """The groups, or none if too few people have one."""
        groups = self.named.classes
        return groups if self.are_used else Classes(np.full(len(groups.codes), -1), [])


def has_enough_labels(groups: Classes, people: np.ndarray) -> bool:
    weights = 1 / np.bincount(people)[people]
    return len(groups.names) > 1 and np.average(groups.codes >= 0, weights=weights) >= _ENOUGH_LABELLED


def held_groups(
    people: np.ndarray, groups: Classes, are_intersectional: bool, settings: DebiasSettings
) -> HeldGroups:
    sizes = np.array(groups.count_people(people))
    needed = people_for_fmr(settings.fmr[0], settings.confidence, len(sizes))

    def with_at_least(fewest: float) -> dict[str, list[str]]:
        return {name: [name] for name, size in zip(groups.names, sizes, strict=True) if size >= fewest}

    if not has_enough_labels(groups, people):
        is_watched = np.isin(groups.codes, np.flatnonzero(sizes >= FEWEST_WATCHED))
        watched = Classes(np.where(is_watched, groups.codes, -1), groups.names)
        named = HeldClasses(watched, with_at_least(max(_LARGE_IF_FEW_LABELS * needed, FEWEST_WATCHED)))
        note = _of_few_labels(named, len(np.unique(people[groups.codes >= 0])), people.max() + 1)
        return HeldGroups(named, False, np.empty((len(sizes), 0)), [note])
    if not are_intersectional:
        return HeldGroups(HeldClasses.each_of(groups), True, np.empty((len(sizes), 0)), [])

    marginals = _marginal_groups(groups.names)
    alone = with_at_least(_LARGE_INTERSECTIONAL * needed)
    pooled = {marginal: names for marginal, names in marginals.items() if not set(names) <= alone.keys()}
    kin = {
        name: sorted({each for names in marginals.values() if name in names for each in names})
        for name in alone
    }
    named = HeldClasses(groups, alone | pooled, kin)
    text = (
        "These intersectional groups have too few fitting people to be held to the target one by one: "
        f"{listing(named.watched)}. Each one's FMR is counted with the groups that share a label with it."
    )
    marks = np.column_stack([np.isin(groups.names, names) for names in marginals.values()])
    return HeldGroups(named, True, marks, [Note("small_crossings", text)] if named.watched else [])


def _marginal_groups(intersectional: Sequence[str]) -> dict[str, list[str]]:
    """The groups that share each label, under a name such as "asian & any"."""
    marginals: dict[str, list[str]] = {}
    for name in intersectional:
        labels = name.split(JOIN)
        for place, label in enumerate(labels):
            marginal = JOIN.join(label if each == place else "any" for each in range(len(labels)))
            marginals.setdefault(marginal, []).append(name)
    return marginals


def _of_few_labels(named: HeldClasses, labelled: int, everyone: int) -> str:
    cause = "The fitting people have no groups"
    if labelled:
        cause = f"Only {labelled:,} of the {everyone:,} fitting people have a group"
    if labelled == everyone:
        cause = "The fitting people are all of one group"
    caveat = "It may not protect a population that is rare or absent among them."
    if named.pools:
        caveat += f" Of the named groups, it holds {listing(list(named.pools))}."
    return Note("missing_labels", f"{cause}, so the threshold is set on clusters of similar faces. {caveat}")
