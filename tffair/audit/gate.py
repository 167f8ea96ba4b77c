"""A pass or a fail for a user's CI."""

from collections.abc import Mapping, Sequence
from typing import Any

from tffair.audit.rates import KINDS


def gate(points: Sequence[Mapping[str, Any]], max_ratio: float) -> dict[str, Any]:
    """Holds each group's rates to `max_ratio` times the rate of all the groups' pairs together.

    Impostors from two different groups are left out of that rate: they are so much easier that with them,
    equal groups would all fail.
    """
    failures = []
    for point in points:
        for kind, keys in KINDS.items():
            rated = {name: group for name, group in point["groups"].items() if kind in group}
            errors, pairs = (sum(group[key] for group in rated.values()) for key in keys)
            for name, group in rated.items():
                if errors and (ratio := group[keys[0]] * pairs / (group[keys[1]] * errors)) > max_ratio:
                    where = {"threshold": point["threshold"], "group": name, "measure": kind}
                    failures.append({**where, "rate": group[kind], "overall": errors / pairs, "ratio": ratio})
    return {"max_ratio": max_ratio, "passed": not failures, "failures": failures}
