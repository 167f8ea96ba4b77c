"""Opens what `--model` names."""

import dataclasses
import os
import tempfile
from pathlib import Path

from tffair.errors import InputError
from tffair.serving.loading import ServedEncoder
from tffair.serving.saved_model import FUSIONS
from tffair.serving.versions import newest_version
from tffair.settings import Settings, setting
from tffair.training.run_folder import RunFolder

MODEL_HELP = "A run folder, a SavedModel from export, or a folder of its versions (the newest is used)."


@dataclasses.dataclass(frozen=True)
class FusionSettings(Settings):
    mirror: str | None = setting(None, "Mirror fusion. Default: the one that the run set.", choices=FUSIONS)


def open_model(model: str | os.PathLike, mirror: str | None) -> ServedEncoder:
    """Always loads an export, so that what is measured is what would be served."""
    path = Path(model).expanduser()
    run = RunFolder(path)
    if not path.exists():
        raise InputError(f"--model={path} does not exist. {MODEL_HELP}")
    if not run.exists():
        version = newest_version(path)
        served = ServedEncoder(path / str(version) if version else path)
        if mirror not in (None, served.description["mirror"]):
            raise InputError(
                f"{path} was exported with --mirror={served.description['mirror']}, which is in its graph. "
                f"For --mirror={mirror}, give --model the run folder."
            )
        return served
    if run.encoder.exists() and mirror in (None, run.config["settings"]["mirror"]):
        return ServedEncoder(run.encoder)
    with tempfile.TemporaryDirectory() as folder:
        run.export(RunFolder.finished(path).load_encoder(), Path(folder, "encoder"), mirror)
        return ServedEncoder(Path(folder, "encoder"))
