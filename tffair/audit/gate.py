"""A pass or a fail for a user's CI."""

from collections.abc import Sequence

from tffair.audit.sections import KINDS, Gate, GateFailure, OperatingPoint


def gate(points: Sequence[OperatingPoint], max_ratio: float) -> Gate:
    """Holds each group's rates to `max_ratio` times the rate of all the groups' pairs together.

    Impostors from two different groups are left out of that rate: they are so much easier that with them,
    equal groups would all fail.
    """
    failures = []
    for point in points:
        for kind in KINDS:
            rated = {name: group for name, group in point["groups"].items() if kind.rate in group}
            errors, pairs = (sum(group[key] for group in rated.values()) for key in (kind.errors, kind.pairs))
            for name, group in rated.items():
                if (
                    errors
                    and (ratio := group[kind.errors] * pairs / (group[kind.pairs] * errors)) > max_ratio
                ):
                    failures.append(
                        GateFailure(
                            threshold=point["threshold"],
                            group=name,
                            measure=kind.rate,
                            rate=group[kind.rate],
                            overall=errors / pairs,
                            ratio=ratio,
                        )
                    )
    return {"max_ratio": max_ratio, "passed": not failures, "failures": failures}
