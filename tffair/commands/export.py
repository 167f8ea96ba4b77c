"""Export a run's encoder as the next version for TF Serving."""

import os
from pathlib import Path

from tffair import storage
from tffair.errors import InputError
from tffair.serving.settings import FusionSettings
from tffair.serving.versions import newest_version
from tffair.training.run_folder import RunFolder

SETTINGS = (FusionSettings,)


def export(
    *, run: str | os.PathLike, out: str | os.PathLike | None = None, mirror: str | None = None
) -> Path:
    """Writes the finished `run`'s encoder as the next integer version under `out`; returns its folder.

    `out` defaults to `saved_models/<the run's name>`.
    """
    fusion = FusionSettings(mirror)
    source = RunFolder.finished(Path(run).expanduser())
    base = storage.output_folder(Path("saved_models", source.path.resolve().name) if out is None else out)
    if (base / "saved_model.pb").exists():
        raise InputError(f"--out={base} is itself a SavedModel. Name the folder that holds the versions.")
    encoder = source.load_encoder()
    version = base / str(newest_version(base) + 1)
    source.export(encoder, version, fusion.mirror)
    print(f"SavedModel: {version}")
    return version
