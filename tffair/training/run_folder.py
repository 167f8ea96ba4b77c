"""The run folder: what is in it, who may write it, and what can be read back from it."""

import contextlib
import functools
import platform
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

from tffair import __version__, discovery, formats, stack, storage
from tffair.data.report_schema import Report
from tffair.errors import InputError
from tffair.inference.metadata import DISCOUNT, ExportMetadata, TrainedOn, without_names
from tffair.models.encoder import Encoder
from tffair.settings import options_of
from tffair.training import checkpoints, cluster
from tffair.training.architecture import name_of, with_architecture
from tffair.training.config import RunConfig
from tffair.training.devices import precision_policy
from tffair.training.recipe import Recipe


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config_file = path / "config.json"
        self.checkpoints = path / "checkpoints"
        self.best = self.checkpoints / "best"
        self.onnx = path / "backbone.onnx"
        self.features = path / "features.npy"
        self.history = path / "history.csv"
        self.logs = path / "logs"
        self.encoder = path / "encoder"
        self.discount = path / DISCOUNT
        self.report = path / "report.json"
        self.page = path / "report.html"

    @classmethod
    def finished(cls, path: Path) -> "RunFolder":
        run = cls(path)
        if not run.exists():
            raise InputError(f"{path} is not a run folder: it has no config.json.")
        done = checkpoints.last_epoch(run.checkpoints)
        epochs = run.config["settings"]["epochs"]
        if done < epochs or not checkpoints.exist(run.checkpoints):
            raise InputError(
                f"{path} has a checkpoint for {done} of its {epochs} epochs. "
                "Repeat its train command to finish it."
            )
        return run

    def exists(self) -> bool:
        return self.config_file.is_file()

    def has_results(self) -> bool:
        return self.encoder.exists() and self.report.exists()

    @functools.cached_property
    def config(self) -> RunConfig:
        return storage.read_json(self.config_file, formats.RUN)

    def read_report(self) -> Report:
        return storage.read_json(self.report, formats.REPORT)

    def require_plugins(self) -> None:
        discovery.require(self.config.get("plugins", {}), str(self.path))

    def recipe(self) -> Recipe:
        self.require_plugins()
        recipe = Recipe.from_stored({**self.config["settings"], **self._older_reading()})
        return with_architecture(recipe, self.config.get("architecture", {}), self.onnx)

    def _older_reading(self) -> dict[str, str]:
        """For a run of the first release: the flags that read its data as that release did."""
        data = self.config["data"]
        settings = self.config["settings"]
        if "layout" in settings:
            return {}
        if data["layout"] == "RecordIO" and settings["labels"] is None:
            return {"labels": ""} if data["train"]["without_group"] == data["train"]["images"] else {}
        layouts = {"folder of people": "person", "folder of groups": "group/person"}
        return {"layout": layouts[data["layout"]]} if data["layout"] in layouts else {}

    @contextlib.contextmanager
    def claim(self, config: RunConfig) -> Iterator[None]:
        """Takes the folder for writing. It must be new, empty, or a run of the same settings and data."""
        with storage.claimed(self.path, self.config_file.name, "training"):
            if self.exists():
                self.require_same(config)
            else:
                storage.write_json(self.config_file, formats.RUN, {"versions": _versions(), **config})
            for folder in (self.path, self.checkpoints, self.best):
                storage.remove_partial(folder)
            yield

    @contextlib.contextmanager
    def claim_among(self, strategy: tf.distribute.Strategy, config: RunConfig) -> Iterator["RunFolder"]:
        """Yields the folder that this worker writes: the chief claims this one, and the others copy it."""
        if cluster.worker_number(strategy) == 0:
            with self.claim(config):
                # Opening the lock file again could release the lock.
                files = [path for path in self.path.rglob("[!.]*") if path.is_file()]
                files += self.path.glob(storage.LEDGER)
                needed = (file for file in files if not {self.logs, self.encoder} & {*file.parents})
                cluster.copy_from_chief(strategy, self.path, needed)
                yield self
            return
        with tempfile.TemporaryDirectory(prefix="tffair-worker-") as folder:
            copy = RunFolder(Path(folder))
            cluster.copy_from_chief(strategy, copy.path, ())
            if changes := copy._changes(config):
                raise InputError(f"This worker differs from the chief: {changes}. Give both one command.")
            yield copy

    def require_same(self, config: RunConfig) -> None:
        if changes := self._changes(config):
            raise InputError(
                f"{self.path} holds another run: {changes}. "
                "Repeat its command to resume it, or choose another --out."
            )

    def _changes(self, config: RunConfig) -> str:
        """Files are compared by fingerprint, so they may move. Settings newer than the run pass."""
        stored = self.config["settings"]
        wanted = config["settings"]
        locations = {flag for flag, option in options_of(Recipe.groups()).items() if option.names}
        changes = [
            f"--{flag} was {_as_typed(stored[flag])} and is now {_as_typed(wanted[flag])}"
            for flag in stored.keys() & wanted.keys()
            if stored[flag] != wanted[flag] and flag not in locations
        ]
        changes += [
            f"the content of --{name} differs"
            for name in self.config["fingerprints"].keys() | config["fingerprints"].keys()
            if self.config["fingerprints"].get(name) != config["fingerprints"].get(name)
        ]
        image_digests = {each["images"] for each in (self.config, config) if "images" in each}
        if not changes and len(image_digests) > 1:
            changes.append("the content of an image differs")
        return "; ".join(sorted(changes))

    @property
    def _kept(self) -> Path:
        return self.best if checkpoints.exist(self.best) else self.checkpoints

    @property
    def kept_epoch(self) -> int:
        """The best if the run chose one, and otherwise the newest."""
        return checkpoints.last_epoch(self._kept)

    def load_encoder(self) -> Encoder:
        """That of the kept epoch, in float32."""
        with precision_policy("float32"):
            encoder = self.recipe().make_encoder(self.config["label_maps"])
        checkpoints.restore_weights(encoder, self._kept)
        return encoder

    @property
    def trained_on(self) -> TrainedOn:
        """What `evaluate` needs to find the people who were held out."""
        settings = self.config["settings"]
        data = self.config["data"]
        division = {
            flag: value
            for flag, value in settings.items()
            if flag in ("val_share", "test_share") or flag.startswith("synthetic_")
        }
        return {
            "synthetic": data["synthetic"],
            "fingerprint": str(self.config["fingerprints"]["data"]),
            "settings": division,
            "group_by": settings.get("group_by", []),
            "listed_people": data["listed_people"],
        }

    @property
    def origin(self) -> ExportMetadata:
        """What an export records of the run."""
        settings = self.config["settings"]
        origin = ExportMetadata(
            tffair=__version__,
            method=settings["method"],
            backbone=name_of(self.config.get("architecture", {}), settings.get("backbone")),
            trained_on=without_names(self.trained_on),
        )
        if "fitted_to" in self.config:
            origin["fitted_to"] = self.config["fitted_to"]
        return origin

    @property
    def mirror(self) -> str:
        return self.config["settings"]["mirror"]

    def fusion(self, mirror: str | None) -> str:
        """The `mirror` fusion if the encoder can have it, and by default its own."""
        if mirror not in (None, self.mirror) and "adapter" in self.config.get("architecture", {}):
            raise InputError(
                f"{self.path} was fitted with --mirror={self.mirror}, and works with no other. Leave it out."
            )
        return mirror or self.mirror


def _versions() -> dict[str, str]:
    return {**stack.versions(stack.LIBRARIES), "tffair": __version__, "python": platform.python_version()}


def _as_typed(value: Any) -> str:
    return (",".join(map(str, value)) or "empty") if isinstance(value, list) else str(value)
