"""What the trial by race trains: three starts, two sets of people, and the methods with their tries."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from benchmarks.real_sets import ENCODERS

Flags = Mapping[str, Any]

SCRATCH = "scratch"
STARTS = (*ENCODERS, SCRATCH)
RATE = "rate"  # The entry that chooses the learning rate for all the others.
MINOR_SEEDS = 2
SKEWED = "skewed"
BALANCED = "balanced"

_COMMON = {
    "data": "bfw/labels.csv",
    "fmr": 0.001,
    "keep": "last",
    "epochs": 8,
    "batch_size": 64,
    "images_per_person": 2,
    "max_images": 0,
    "margin": 0.15,
}
_FROZEN_STAGES = {"dlib": 5, "MobileFaceNet": 4}
_FROM_SCRATCH = {"image_size": 32, "optimiser": "adam", "weight_decay": 5e-4, "steps_per_epoch": 40}
_SHARES = ("white:7", "asian:1", "black:1", "indian:1")


@dataclasses.dataclass(frozen=True)
class Entry:
    """A row of the tables.

    Attributes:
        inherits: The entries whose flags, as they were chosen, lie under its own.
        tries: Further flags, of which the val people choose one. A control has none.
        baseline: The entry that it is compared with on the skewed people.
        on_balanced: Whether it also trains on the balanced people.
        is_minor: Whether it has only the first `MINOR_SEEDS`.
    """

    inherits: Sequence[str]
    flags: Flags = dataclasses.field(default_factory=dict)
    tries: Sequence[Flags] = ()
    baseline: str = "CosFace"
    on_balanced: bool = False
    is_minor: bool = False


def shared_flags(start: str, people: str) -> Flags:
    chosen = {"group_shares": _SHARES} if people == SKEWED else {}
    if start == SCRATCH:
        return {**_COMMON, **_FROM_SCRATCH, **chosen}
    file, metric, feeding = ENCODERS[start]
    encoder = {"init": f"encoders/{file}", "metric": metric, **feeding}
    tuning = {
        "freeze_stages": _FROZEN_STAGES[start],
        "precision": "auto" if start == "dlib" else "float32",
        "steps_per_epoch": 8 if people == SKEWED else 16,
    }
    return {**_COMMON, **encoder, **tuning, **chosen}


def _each(flag: str, *values: Any) -> list[Flags]:
    return [{flag: value} for value in values]


def entries(start: str) -> dict[str, Entry]:
    is_scratch = start == SCRATCH
    rates = (0.002, 0.005, 0.015) if is_scratch else (0.001, 0.004, 0.016, 0.04)
    highest_margins = (0.25, 0.35, 0.45) if is_scratch else (0.21, 0.27, 0.33)
    margins = _each("margin", 0.15, 0.25, 0.35)
    learning = {"method": "rlrbn", "rlrbn_anchor": "white"}
    adaptive = {"method": "gac", "gac_placement": "all", "gac_classifier_length": 0.5 if is_scratch else 1}
    adaptive.update(gac_routing="likeliest", gac_bias_weight=0.1)
    mask_rates = _each("gac_rate", 1, 10, 50)
    if is_scratch:
        mask_rates[-1] = {"gac_start": "paper"}
    found = {
        RATE: Entry([], tries=_each("learning_rate", *rates)),
        "CosFace": Entry([RATE], tries=margins, on_balanced=True),
        "ArcFace": Entry([RATE], {"method": "arcface"}, _each("margin", 0.2, 0.3, 0.45), on_balanced=True),
        "CIFP": Entry([RATE], {"method": "cifp"}, margins, on_balanced=True),
        "Balanced sampling": Entry([RATE], {"balance_groups": True}, margins),
        "M-RBN": Entry([RATE], {"method": "mrbn"}, _each("mrbn_highest", *highest_margins)),
        "CosFace, the anchor's margin": Entry([RATE], on_balanced=True),
        "RL-RBN": Entry([RATE], learning, baseline="CosFace, the anchor's margin", on_balanced=True),
        "GAC": Entry(["Balanced sampling"], adaptive, mask_rates, "Balanced sampling", on_balanced=True),
        "GAC, random groups": Entry(["GAC"], {"gac_labels": "random"}, baseline="GAC"),
    }
    if start == "dlib":
        found["CosFace, default rate"] = Entry(["CosFace"], {"learning_rate": rates[0]})
    if is_scratch:
        return found
    removals: list[Flags] = [{"dal_ablation": "age"}, {"dal_ablation": "full"}, {"dal_start": "linear"}]
    return found | {
        "DAL on race": Entry(["CosFace"], {"method": "dal", "dal_nuisance": "group"}, removals, is_minor=True)
    }


def tested(start: str, seed: int) -> list[tuple[str, str]]:
    """The training people and the entry of each row."""
    own = {name: entry for name, entry in entries(start).items() if seed < MINOR_SEEDS or not entry.is_minor}
    del own[RATE]
    balanced = [(BALANCED, name) for name, entry in own.items() if entry.on_balanced and start != SCRATCH]
    return [*((SKEWED, name) for name in own), *balanced]


def flags_of(start: str, people: str, chosen: Flags, seed: int) -> Flags:
    """Balanced people need no balanced sampling."""
    own = {flag: value for flag, value in chosen.items() if people == SKEWED or flag != "balance_groups"}
    return {**shared_flags(start, people), **own, "seed": seed}
