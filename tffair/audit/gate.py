"""A pass or a fail for a user's CI."""

import itertools
from collections.abc import Iterator, Sequence

from tffair.audit import warnings
from tffair.audit.sections import KINDS, Gap, Gate, GateFailure, OperatingPoint
from tffair.data.readers.grouping import JOIN


def gate(points: Sequence[OperatingPoint], max_ratio: float) -> Gate:
    """Holds each class's rates to `max_ratio` times the rate of all its attribute's classes together.

    Impostors from two different classes are left out of that rate: they are so much easier that with them,
    equal groups would all fail. Nothing passes unless there was something to compare.
    """
    failures, obstacles = [], []
    for point in points:
        shown = point["printed_threshold"]
        if side := warnings.outside_scores(point):
            obstacles.append(f"The threshold {shown} {side}, so it cannot tell groups apart.")
            continue
        for attribute, division in warnings.divisions(point).items():
            for kind in KINDS:
                rates = {
                    name: part[kind.rate] for name, part in division["groups"].items() if kind.rate in part
                }
                lacking = [name for name in division["groups"] if name not in rates]
                # Every group must be measured. Of another attribute two classes suffice, and a crossing is
                # extra.
                if lacking and (attribute == "group" or (len(rates) < 2 and JOIN not in attribute)):
                    obstacles.append(
                        f"There is no {kind.rate.upper()} for {attribute} {warnings.listing(lacking)}, for "
                        f"want of {kind.pairs.replace('_', ' ')} whose two images are both in it."
                    )
                overall = division["within_groups"].get(kind.rate)
                failures += [
                    GateFailure(
                        threshold=point["threshold"],
                        printed_threshold=shown,
                        attribute=attribute,
                        group=name,
                        measure=kind.rate,
                        rate=rate,
                        overall=overall,
                        ratio=rate / overall,
                    )
                    for name, rate in rates.items()
                    if overall and rate / overall > max_ratio * (1 + 1e-12)
                ]
    attributes = list(warnings.divisions(points[0]))
    if not attributes:
        obstacles.append("There are not two groups to compare.")
    return Gate(
        max_ratio=max_ratio,
        passed=not (failures or obstacles),
        failures=failures,
        obstacles=list(dict.fromkeys(obstacles)),
        cautions=[] if failures else list(_cautions(points, max_ratio)),
        attributes=attributes,
    )


def _cautions(points: Sequence[OperatingPoint], max_ratio: float) -> Iterator[str]:
    """A class with most of the pairs sets the rate that it is held to, so it can pass with any gap."""
    for point in points:
        for (attribute, division), kind in itertools.product(warnings.divisions(point).items(), KINDS):
            for name, part in division["groups"].items():
                gap = part.get(kind.gap, Gap())
                if gap.get("beyond_noise") and "ratio" in gap and (gap["ratio_interval"][0] or 0) > max_ratio:
                    yield (
                        f"At threshold {point['printed_threshold']}, the {kind.rate.upper()} of {attribute} "
                        f"{name} is {gap['ratio']:.3g} times the others', beyond the noise. It meets the "
                        "limit only because its own pairs are part of the overall rate."
                    )
