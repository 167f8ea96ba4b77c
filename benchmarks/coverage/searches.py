"""How often FPIR's and FNIR's intervals hold the truth, when impostors and enrolled people both differ.

The truth is the rate over all galleries and searches of the same size and population.
"""

import numpy as np
import pandas as pd

from benchmarks.command import Trials
from tffair.audit.measures import open_set
from tffair.audit.scoring.all_pairs import AllPairs
from tffair.audit.settings import AuditSettings
from tffair.data.report_schema import SEARCH_KINDS, OperatingPoint, Rates
from tffair.matching.metrics import unit_rows

_DIMENSIONS = 48
_DESIGNS = {  # People, and whether their numbers of images follow a power law.
    "200 people, 4 images each": (200, False),
    "600 people, 4 images each": (600, False),
    "600 people, 2 to 150 images": (600, True),
}


def _trial(rng: np.random.Generator, people: int, uneven: bool, settings: AuditSettings) -> OperatingPoint:
    """Some people lie nearer than others to their group's typical face, and so resemble many."""
    sizes = rng.permutation(np.maximum(150 // np.arange(1, people + 1), 2)) if uneven else np.full(people, 4)
    person = np.repeat(np.arange(people), sizes)
    group = np.arange(people) % 2
    centres = rng.normal(size=(people, _DIMENSIONS))
    centres[np.arange(people), group] += rng.gamma(4, 0.6 + 0.1 * group)
    scatter = rng.gamma(16, 0.035, people)[person, None] * rng.normal(size=(len(person), _DIMENSIONS))
    table = pd.DataFrame({"identity": person, "group": np.array(["a", "b"])[group[person]]})
    pairs = AllPairs(table, unit_rows(centres[person] + scatter).astype(np.float32))
    return open_set.search(pairs, None, None, settings, 0.5, None)[1]["open_set"][0]


def run(trials: Trials = 500) -> None:
    rng = np.random.default_rng(0)
    for name, design in _DESIGNS.items():
        threshold = np.median(
            [_trial(rng, *design, AuditSettings(fpir=(0.05,)))["threshold"] for _ in range(9)]
        )
        points = [_trial(rng, *design, AuditSettings(threshold=(float(threshold),))) for _ in range(trials)]
        for kind in SEARCH_KINDS:
            found = []
            for group in ("", "a", "b"):
                parts: list[Rates] = [point["groups"][group] if group else point for point in points]
                truth = np.mean([part[kind.rate] for part in parts])
                low, high = np.transpose([part[kind.interval] for part in parts])
                found.append(f"{np.mean((low <= truth) & (truth <= high)):.1%} (rate {truth:.1%})")
            print(f"{name}, {kind.rate.upper()} of all, a and b: {', '.join(found)}", flush=True)
