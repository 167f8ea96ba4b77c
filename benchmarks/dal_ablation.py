"""Train DAL's three ablations on several seeds, and compare them. The same command resumes."""

import sys
from typing import Any

from benchmarks import comparison

_FIGURES = {
    "dal.canonical_correlation": "correlation",
    "dal.leading_correlation": "leading correlation",
    "dal.probe.r2": "probe R²",
    "dal.probe.accuracy": "probe accuracy",
    "identification.cross_age_rank1": "cross-age rank-1",
    "identification.rank1": "rank-1",
    "pairs.accuracy": "pair accuracy",
}


def dal_ablation(out: str, seeds: str = "0,1,2", **flags: Any) -> None:
    arms = {name: {"method": "dal", **flags, "dal_ablation": name} for name in ("identity", "age", "full")}
    comparison.compare(lambda seed: arms, _FIGURES, [("full", "age")], out, seeds)


if __name__ == "__main__":
    sys.exit(comparison.main(dal_ablation))
