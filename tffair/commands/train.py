"""Train an encoder, export it, and audit it on people whom it never saw.

To see a method's own flags, name it: tffair train --method=gac --help
"""

import collections
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, overload

from tffair.calls import public
from tffair.console import show
from tffair.data.report_schema import Report
from tffair.methods.registry import METHODS
from tffair.settings import Settings, options_of
from tffair.training.dry_run import DryRunSettings, Estimate, estimate_run, in_full
from tffair.training.request import TrainRequest, training_settings
from tffair.training.running import complete_run


def _settings(flags: Mapping[str, Any]) -> list[type[Settings]]:
    return [DryRunSettings, *training_settings(flags)]


SETTINGS = _settings  # It is a function, since plug-ins add flags.


def method_flags(named: str | None) -> dict[str, list[str]]:
    """The flags of the `named` methods, or of all, each under the methods that take it."""
    wanted = METHODS if named is None else [name.strip() for name in named.split(",")]
    takers = collections.defaultdict(list)
    for name, method in METHODS.items():
        if name in wanted:
            for flag in options_of([method.SETTINGS]):
                takers[flag].append(name)
    sections = collections.defaultdict(list)
    for flag, names in takers.items():
        sections[f"With --method={' or '.join(names)}"].append(flag)
    return sections


@overload
def train(*, dry_run: Literal[True], **flags: Any) -> Estimate: ...


@overload
def train(
    *,
    out: str | os.PathLike | None = None,
    data: str | os.PathLike[str] | None = None,
    method: str | Sequence[str] | None = None,
    init: str | os.PathLike[str] | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    dry_run: Literal[False] = False,
    verbose: bool = False,
    **flags: Any,
) -> Report: ...


@public
def train(
    *,
    out: str | os.PathLike | None = None,
    data: str | os.PathLike[str] | None = None,
    method: str | Sequence[str] | None = None,
    init: str | os.PathLike[str] | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    dry_run: bool = False,
    verbose: bool = False,
    **flags: Any,
) -> Report | Estimate:
    """Trains an encoder in the run folder `out`, or resumes it there, and returns its report.

    Each keyword is the command's flag of that name: `train(out="runs/a", method="dal", epochs=3)`.
    A dry run returns its estimate.
    """
    flags.update(data=data, method=method, init=init, epochs=epochs, seed=seed)
    request = TrainRequest.of(out, flags)
    if DryRunSettings(dry_run).dry_run:
        estimate = estimate_run(request)
        show(*in_full(estimate))
        return estimate
    return complete_run(request)
