"""Compare GAC with its baseline, its batches alone and random labels, fresh and fine-tuned. It resumes."""

import sys
from pathlib import Path
from typing import Any

from benchmarks import comparison
from tffair.training.recipe import RunSettings

_FIGURES = {
    **comparison.ACCURACIES,
    "known_groups.pairs.average": "known average",
    "known_groups.pairs.std": "known spread",
    "group_classifier.accuracy": "classifier",
    "group_classifier.split_genuine_pairs": "split pairs",
}
_FINE_TUNING = {"epochs": 4, "learning_rate": 0.02, "weight_decay": 0.002}


def gac_study(out: str, seeds: str = "0,1,2", **flags: Any) -> None:
    gac = {**flags, "method": (*RunSettings.from_flags(flags).method, "gac")}
    fresh = {
        "baseline": flags,
        "batches": {**gac, "gac_parts": (), "gac_bias_weight": 0},
        "gac": gac,
        "random": {**gac, "gac_labels": "random"},
    }

    def arms(seed: int) -> dict[str, dict[str, Any]]:
        tuning = {**_FINE_TUNING, "init": str(Path(out, f"baseline-seed{seed}"))}
        return {**fresh, **{f"tuned-{arm}": {**own, **tuning} for arm, own in fresh.items()}}

    differences = [(f"{way}gac", way + other) for way in ("", "tuned-") for other in fresh if other != "gac"]
    comparison.compare(arms, _FIGURES, differences, out, seeds)


if __name__ == "__main__":
    sys.exit(comparison.main(gac_study))
