"""Refuses a target that lies so far beyond the data that its threshold would reject most genuine users."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from tffair.audit.settings import DEFAULT_FPIR, USUAL_FMR
from tffair.audit.statistics.classes import WHOLE, Classes
from tffair.audit.thresholds.safe_thresholds import HeldClasses, lowest_target
from tffair.data.protocol import Protocol
from tffair.errors import InputError

# How many times below the lowest supported target one may be. On BFW's train and val people, ten times
# raises the FNMR from 51% to 82% with dlib, and from 31% to 60% with MobileFaceNet.
_MOST_BEYOND = 10


def require_fmrs_within_reach(
    targets: Sequence[float], people: np.ndarray, divisions: Sequence[HeldClasses], confidence: float
) -> None:
    """`people` has the person of each image that sets the threshold."""
    supported = _supported(people, divisions, confidence, lambda count: math.comb(count, 2))
    _require("fmr", targets, USUAL_FMR, *supported)


def require_fpirs_within_reach(
    targets: Sequence[float],
    people: np.ndarray,
    divisions: Sequence[HeldClasses],
    confidence: float,
    shortage: float,
) -> None:
    """The gallery has `shortage` times as many entries as those people can fill."""
    lowest, smallest = _supported(people, divisions, confidence, lambda count: count)
    _require("fpir", targets, DEFAULT_FPIR, lowest * shortage, smallest)


def require_servable(protocol: Protocol, targets: Sequence[float], confidence: float) -> None:
    """For the FMRs that a trained run serves. It looks at those whom `thresholds_to_serve` sets them on."""
    setters = protocol.people if protocol.validation is None else protocol.validation
    if setters is not None:
        people = pd.factorize(setters.table["identity"])[0]
        groups = HeldClasses.each_of(Classes.of(setters.table["group"]))
        require_fmrs_within_reach(targets, people, [groups], confidence)


def _supported(
    people: np.ndarray, divisions: Sequence[HeldClasses], confidence: float, attempts_of: Callable[[int], int]
) -> tuple[float, str]:
    """The lowest target that every pool supports, and in words the pool that decides it."""
    found = [(0.0, "")]
    for held in (*divisions, HeldClasses.each_of(Classes.whole(len(people)))):
        sizes = dict(zip(held.classes.names, held.classes.count_people(people), strict=True))
        members = {name: held.kin.get(name, pool) for name, pool in held.pools.items()}
        attempts = {name: sum(attempts_of(sizes[each]) for each in own) for name, own in members.items()}
        compared = {name: count for name, count in attempts.items() if count}
        for name, count in compared.items():
            size = sum(sizes[each] for each in members[name])
            where = "" if name == WHOLE else f" in {name}"
            room = 1 if held.room is None else held.room.max()
            found.append((lowest_target(count, confidence, len(compared)) / room, f"{size:,} people{where}"))
    return max(found)


def _require(flag: str, targets: Sequence[float], default: float, lowest: float, smallest: str) -> None:
    """A target that is no stricter than the `default` always runs, so that a small set can be tried."""
    for target in targets:
        if target < min(default, lowest / _MOST_BEYOND):
            step = 10.0 ** (math.floor(math.log10(lowest)) - 1)
            rounded_up = math.ceil(lowest / step) * step  # To two significant digits.
            advice = f"The lowest that the data supports is --{flag}={rounded_up:g}. For a lower one,"
            if rounded_up >= 1:
                advice = f"They are too few to support any target, so leave out --{flag},"
            raise InputError(
                f"--{flag}={target:g} is far beyond the data, so its threshold would reject most genuine "
                f"users. It would rest on {smallest}. {advice} add people, or merge small groups."
            )
