"""Chooses among each method's tries, on the val people of BFW and with the skewed training people."""

import numpy as np

from benchmarks import recount
from benchmarks.race import plan
from benchmarks.race.faces import images_of
from benchmarks.race.plan import Flags
from benchmarks.race.training import Runs
from tffair.console import say

_FMR = 0.01  # Twenty people of a race are too few for a lower one.
_FMR_FROM_NOTHING = 0.1  # At a lower one, such weak encoders reject nearly everyone.
_SEED = 100  # No tested run has it.


def chosen_flags(runs: Runs) -> dict[str, Flags]:
    """Each entry's flags, without the shared ones."""
    chosen: dict[str, Flags] = {}
    for name, entry in plan.entries(runs.start).items():
        own = {flag: value for other in entry.inherits for flag, value in chosen[other].items()}
        own.update(entry.flags)
        if entry.tries:
            errors = [_error(runs, {**own, **each}) for each in entry.tries]
            listed = "; ".join(f"{each} {error:.1f}" for each, error in zip(entry.tries, errors, strict=True))
            say(f"Tries of {name} from {runs.start}: {listed}")
            own.update(entry.tries[int(np.argmin(errors))])
        chosen[name] = own
    return chosen


def _error(runs: Runs, flags: Flags) -> float:
    """Halfway between the worst race's FNMR and the races' mean, at equal security, in percent."""
    shared = plan.shared_flags(runs.start, plan.SKEWED)
    embeddings = np.load(runs.embedded({**shared, **flags, "seed": _SEED}, ["val"]))["val"]
    score = recount.of_embeddings(embeddings, shared.get("metric", "cosine"))
    groups = recount.by_group(score, images_of("val").table)
    fmr = _FMR_FROM_NOTHING if runs.start == plan.NOTHING else _FMR
    fnmrs = [100 * row["fnmr"] for row in recount.figures("", groups, fmr, {})]
    return float(max(fnmrs) + np.mean(fnmrs)) / 2
