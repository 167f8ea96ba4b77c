"""Train a grid of settings and seeds, and compare them. Flags of train override the spec's shared flags."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tffair import storage
from tffair.calls import public
from tffair.settings import Settings, clean_flags
from tffair.training.request import training_settings
from tffair.training.sweeps import processes
from tffair.training.sweeps.running import SweepSettings, estimate_sweep, run_sweep
from tffair.training.sweeps.spec import load_spec_plugins, read_spec


def _settings(flags: Mapping[str, Any]) -> list[type[Settings]]:
    """The classes of settings, once the plug-ins of `flags` and of their spec are loaded."""
    if flags.get("spec"):
        load_spec_plugins(Path(flags["spec"]).expanduser())
    return [SweepSettings, *training_settings({"plugins": flags.get("plugins")})]


SETTINGS = _settings


@public
def sweep(
    *, spec: str | os.PathLike, out: str | os.PathLike | None = None, verbose: bool = False, **flags: Any
) -> dict[str, Any]:
    """Returns `runs`, each with its `setting`, `seed`, `folder` and `state`, and the `summary` table.

    A failed run raises nothing: its state is "failed", and it has a `reason`. A dry run has no summary,
    and gives the runs that are left an `estimate`.
    """
    flags = clean_flags(flags, _settings({**flags, "spec": spec}))
    own = SweepSettings.from_flags(flags)
    file = Path(spec).expanduser()
    folder = storage.output_folder(Path("runs", file.stem) if out is None else out)
    overrides = {flag: value for flag, value in flags.items() if flag not in (*own.as_flags(), "plugins")}
    planned = read_spec(file, folder, overrides, training_settings({}), own.seeds)
    processes.check(planned)
    if own.dry_run:
        return {"runs": estimate_sweep(planned, own)}
    return run_sweep(planned, own, folder, f"Sweep: {file.stem}")
