"""What a `train` command asks for: a recipe, devices and a run folder."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tffair import discovery, storage
from tffair.audit.thresholds.reach import require_servable
from tffair.data.readers.vectors.row_matching import labels_for
from tffair.inference.named_models import find_named
from tffair.settings import Settings, clean_flags, in_json_types
from tffair.training import init
from tffair.training.devices import DeviceSettings
from tffair.training.job import Job, prepare_job
from tffair.training.recipe import Recipe
from tffair.training.run_folder import RunFolder


def training_settings(flags: Mapping[str, Any]) -> list[type[Settings]]:
    """Every class of settings that `train` takes, once the plug-ins that `flags` lead to are loaded."""
    discovery.load_plugins(flags.get("plugins"))
    if flags.get("out") and (run := RunFolder(Path(flags["out"]).expanduser())).exists():
        run.require_plugins()
    return [*Recipe.groups(), DeviceSettings, discovery.PluginSettings]


@dataclasses.dataclass(frozen=True)
class TrainRequest:
    """`given` has those of the user's flags that shape the result, in JSON's types."""

    run: RunFolder
    recipe: Recipe
    hardware: DeviceSettings
    given: dict[str, Any]

    @classmethod
    def of(cls, out: str | os.PathLike | None, flags: Mapping[str, Any]) -> "TrainRequest":
        flags = clean_flags(flags, training_settings({**flags, "out": out}))
        hardware = DeviceSettings.from_flags(flags)
        for flag in (*hardware.as_flags(), "plugins"):
            flags.pop(flag, None)
        if "init" in flags and (named := find_named(flags["init"])) is not None:
            flags = {**named.flags, **flags, "init": str(named.file)}
        recipe = Recipe.from_flags({**_implied_flags(flags), **flags})
        given = in_json_types(flags)
        run = RunFolder(storage.output_folder(_default_folder(recipe) if out is None else out))
        if run.exists() and run.config["flags"] == given:
            # The same command resumes with the run's own settings, even if the defaults have changed.
            recipe = run.recipe()
        elif recipe.source.has_outside_pairs and "test_share" not in flags:
            # An outside pair list is the test set, so nobody need be held out.
            share = run.config["settings"]["test_share"] if run.exists() else 0
            recipe = recipe.changing("split", test_share=share)
        return cls(run, recipe, hardware, given)

    def job(self) -> Job:
        """Raises what training would for the labels, the settings and the folder. It writes nothing."""
        if self.run.exists():  # A run that has started may always go on.
            job = prepare_job(self.recipe, begun=self.run.config)
            self.run.require_same(job.config)
        else:
            job = prepare_job(self.recipe)
            require_servable(job.protocol, self.recipe.audit.targets, self.recipe.promise.confidence)
        return job


def _implied_flags(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults of a run that starts from a trained encoder, or from its embeddings."""
    if "embeddings" in flags:
        data = labels_for(Path(flags["embeddings"]), flags.get("data"))
        implied: dict[str, Any] = {"preset": "adapt", "mirror": "none", "data": str(data)}
    elif "init" in flags:
        path = Path(flags["init"]).expanduser()
        implied = init.kind_of(path).implied_flags(path)
        is_frozen = {**implied, **flags}.get("freeze") and not flags.get("freeze_stages")
        implied["preset"] = "adapt" if is_frozen else "tune"
        # In the first release these flags were always SGD's, which needs a batch's statistics to be stable.
        asks_for_sgd = "optimiser" not in flags and flags.keys() & {"learning_rate", "momentum"}
        if asks_for_sgd and not is_frozen and path.suffix.lower() != ".onnx":
            implied.update(optimiser="sgd", batch_statistics=True)
    else:
        return {}
    # These presets compare pairs, which takes two images each of two people or more.
    size = flags.get("batch_size")
    holds_pairs = size is None or (size >= 4 and size % 2 == 0)
    if flags.get("images_per_person", 2 if holds_pairs else 1) == 1:
        implied.update(images_per_person=1, compare="centres")
    return implied


def _default_folder(recipe: Recipe) -> Path:
    data = Path(str(recipe.source.data)).absolute()
    name = data.parent.name if data.stem in ("labels", "images", "train") else data.stem
    return Path("runs", "-".join([name, *recipe.run.method, f"seed{recipe.run.seed}"]))
