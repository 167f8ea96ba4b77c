"""Compare RL-RBN with the head that --method names, the controls and M-RBN. The same command resumes."""

import sys
from pathlib import Path
from typing import Any

from benchmarks import comparison
from tffair.methods.margins import VARIANTS
from tffair.training.recipe import RunSettings

_FIGURES = {**comparison.ACCURACIES, "rlrbn.mean_margin": "mean margin"}


def margin_study(out: str, seeds: str = "0,1,2", **flags: Any) -> None:
    method = RunSettings.from_flags(flags).method
    learned = {**flags, "method": (*method, "rlrbn")}

    def arms(seed: int) -> dict[str, dict[str, Any]]:
        return {
            "rlrbn": learned,
            "baseline": {"margin": VARIANTS[method[0]][0], **flags},
            "common": {**learned, "rlrbn_control": "common", "policy": str(Path(out, f"rlrbn-seed{seed}"))},
            "threshold": {**learned, "rlrbn_control": "threshold"},
            "mrbn": {**flags, "method": (*method, "mrbn")},
        }

    differences = [("rlrbn", other) for other in ("baseline", "common", "threshold", "mrbn")]
    comparison.compare(arms, _FIGURES, differences, out, seeds)


if __name__ == "__main__":
    sys.exit(comparison.main(margin_study))
