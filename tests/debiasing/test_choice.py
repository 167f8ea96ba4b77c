"""Which remedy is chosen, and which named groups are held."""

from types import SimpleNamespace

import numpy as np
import pytest

from tffair.audit.statistics.classes import Classes
from tffair.debiasing.choosing import Candidate, choose, in_order
from tffair.debiasing.held_groups import held_groups
from tffair.debiasing.settings import DebiasSettings


class Trial:
    """Its candidates have the `fnmrs` of two classes, or the original's. A change has an error of 0.01."""

    def __init__(self, fnmrs):
        self.fnmrs = fnmrs
        self.rejections = SimpleNamespace(standard_error=lambda _, weights: 0.01 * np.linalg.norm(weights))
        self.tried = {}
        self.original = self.candidate(())

    def candidate(self, names):
        parts = in_order(names)
        fnmrs = np.array(self.fnmrs.get(" ".join(parts), (0.4, 0.2)))
        found = Candidate(parts, 0, SimpleNamespace(groups=[]), 0, self.rejections, fnmrs, fnmrs, 0 * fnmrs)
        return self.tried.setdefault(parts, found)


@pytest.mark.parametrize(
    ("fnmrs", "has_gap", "max_ratio", "chosen"),
    [
        # The worst class counts most.
        ({"centre": (0.35, 0.2), "local": (0.39, 0.13)}, False, None, "centre"),
        ({"centre": (0.35, 0.2), "local": (0.352, 0.1)}, False, None, "local"),
        # No class pays for it.
        ({"centre": (0.25, 0.25), "local": (0.36, 0.2)}, False, None, "local"),
        ({"centre": (0.25, 0.25)}, False, None, ""),
        # The encoder stays unless the gain is significant, or even FMRs were asked for.
        ({"whiten": (0.395, 0.195)}, False, None, ""),
        ({"whiten": (0.37, 0.2)}, False, None, "whiten"),
        ({"inferred_shift": (0.4, 0.195)}, True, None, ""),
        ({"inferred_shift": (0.4, 0.195)}, True, 1.25, "inferred_shift"),
        ({"inferred_shift": (0.42, 0.2)}, True, 1.25, ""),
        # A cohort need only cost nothing.
        ({"cohort": (0.403, 0.2)}, False, None, "cohort"),
        ({"cohort": (0.44, 0.2)}, False, None, ""),
        # Groups are estimated only for a gap, and told only where that is measurably better.
        ({"inferred_shift": (0.3, 0.15)}, False, None, ""),
        ({"inferred_shift": (0.35, 0.2), "known_shift": (0.348, 0.198)}, True, None, "inferred_shift"),
        ({"inferred_shift": (0.35, 0.2), "known_shift": (0.3, 0.2)}, True, None, "known_shift"),
    ],
)
def test_the_choice_lowers_the_worst_fnmr_and_harms_nobody(fnmrs, has_gap, max_ratio, chosen, monkeypatch):
    monkeypatch.setattr("tffair.debiasing.shift_sizes.has_gap", lambda *_: has_gap)
    found = choose(Trial(fnmrs), set(fnmrs), None, DebiasSettings(max_ratio=max_ratio))
    assert list(found.parts) == chosen.split()


def held_of(sizes, are_intersectional=False):
    """`sizes` has each group's people, with "" for those without a label."""
    names = sorted(set(sizes) - {""})
    codes = np.repeat([[*names, ""].index(name) for name in sizes], list(sizes.values()))
    groups, people = Classes(np.where(codes < len(names), codes, -1), names), np.arange(len(codes))
    return held_groups(people, groups, are_intersectional, DebiasSettings(fmr=(0.001,), confidence=0.8))


@pytest.mark.parametrize(
    ("sizes", "are_used", "held", "note"),
    [
        ({"a": 200, "b": 5}, True, {"a", "b"}, ""),
        ({"a": 160, "b": 160, "": 80}, True, {"a", "b"}, ""),
        ({"a": 36, "b": 36, "": 328}, False, set(), "Only 72 of the 400"),
        ({"a": 100, "b": 10, "": 290}, False, {"a"}, "it holds a."),
        ({"": 400}, False, set(), "have no groups"),
    ],
)
def test_a_few_labels_hold_only_the_groups_that_are_large(sizes, are_used, held, note):
    found = held_of(sizes)
    assert (found.are_used, set(found.named.pools)) == (are_used, held)
    assert note in " ".join(found.notes) and bool(note) == bool(found.notes)


def test_a_small_intersectional_group_is_held_through_its_marginal_groups():
    found = held_of({"a & x": 60, "a & y": 60, "b & x": 60, "b & y": 6}, are_intersectional=True)
    held = found.named
    assert held.watched == ["b & y"] and "b & y" in found.notes[0]
    assert (held.pools["b & any"], held.pools["any & y"]) == (["b & x", "b & y"], ["a & y", "b & y"])
    assert found.marginals.sum(axis=1).tolist() == [2, 2, 2, 2]
