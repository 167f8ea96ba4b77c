"""The folder that `debias` writes. A server's export is a copy of it, which also says how to find faces."""

import dataclasses
import functools
import shutil
import zipfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tffair import discovery, formats, storage
from tffair.data.report_schema import Report
from tffair.errors import InputError
from tffair.images.faces import FaceSettings
from tffair.inference.encoders import RuntimeEncoder
from tffair.inference.face_model import FaceModel
from tffair.inference.foreign import ForeignEncoder, open_graph
from tffair.inference.metadata import METADATA, ExportMetadata, without_names
from tffair.inference.objections import objections_to
from tffair.inference.saved_models import SavedModelExport, files_of_saved_model
from tffair.inference.settings import ForeignSettings
from tffair.matching.metrics import METRICS
from tffair.matching.remedies.remedy import Remedy
from tffair.runtime import AS_WRITTEN, RuntimeSettings

RECORD = "debias.json"
_ARRAYS = "remedy.npz"
_REPORT = "report.json"
_SERVER_RECORD = "server.json"
_DETECTOR = "detector.onnx"


def _upgrade(record: Any, path: Path) -> None:
    """Format 1 has its first threshold twice, and leaves the digest and the verdict to the report."""
    system = record["system"]
    if system.pop("threshold") != system["thresholds"][0]["threshold"]:
        raise InputError(
            f"In {path / RECORD}, threshold differs from the first of thresholds. Make them equal."
        )
    if (path / _REPORT).exists():
        report = _read_report(path)
        system["model_sha256"] = report["about"]["model_sha256"]
        if objections := objections_to(report):
            system["do_not_deploy"] = objections


def _read_report(path: Path) -> Report:
    """Before format 3, a run's verdict was on the FMR alone."""
    report = storage.read_json(path / _REPORT, formats.REPORT)
    gap = report["debias"]["gap"]
    if "fmr" not in gap:
        report["debias"]["gap"] = {"verdict": gap["verdict"], "fmr": gap}
    return report


def _with_stretches(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Before format 3, a shift had sizes and no stretches."""
    shifts = [name.removesuffix(".sizes") for name in arrays if name.endswith("_shift.sizes")]
    return {**{f"{name}.stretches": 0 * arrays[f"{name}.sizes"] for name in shifts}, **arrays}


def _every_threshold(metadata: ExportMetadata) -> list[float]:
    """Those for pairs and for searches, and those that can be chosen later."""
    stated = [*metadata["thresholds"], *metadata.get("search_thresholds", ())]
    later = [threshold for curve in metadata.get("curves", ()) for threshold in curve["thresholds"]]
    return [each["threshold"] for each in stated] + later


def _files(path: Path, encoder_name: str | None) -> list[Path]:
    """The remedy's and the encoder's, which the thresholds were set for."""
    if encoder_name is None:
        return [path / _ARRAYS]
    encoder = path / encoder_name
    return [path / _ARRAYS, *([encoder] if encoder.suffix else files_of_saved_model(encoder))]


class DebiasRun:
    def __init__(self, path: Path, runtime: RuntimeSettings = AS_WRITTEN) -> None:
        self.path = path
        self._runtime = runtime
        self._record = storage.read_json(path / RECORD, formats.DEBIAS)
        if self._record["format"] == 1:
            _upgrade(self._record, path)
        discovery.require(self._record.get("plugins", {}), str(path))
        self.metadata: ExportMetadata = self._record["system"]
        stored_encoder = self._record["encoder"]
        self.encoder_path: Path | None = path / stored_encoder["file"] if stored_encoder else None
        self.remedy = dataclasses.replace(self._read_remedy(), thresholds=_every_threshold(self.metadata))
        self._require_its_files()

    def _read_remedy(self) -> Remedy:
        about = self.metadata["remedy"]
        try:
            with np.load(self.path / _ARRAYS) as arrays:
                return Remedy.of_arrays(
                    _with_stretches(arrays), METRICS[about["metric"]], about["groups"], about["parts"]
                )
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            raise InputError(
                f"{self.path / _ARRAYS} is missing or damaged. Restore it from a copy."
            ) from None

    def _files(self) -> list[Path]:
        return _files(self.path, None if self.encoder_path is None else self.encoder_path.name)

    def _require_its_files(self) -> None:
        if not all(map(Path.is_file, self._files())):
            raise InputError(f"The encoder {self.encoder_path} is missing. Restore it from a copy.")
        expected = self.metadata.get("model_sha256")
        if expected is not None and storage.digest(self._files()) != expected:
            for file in self._files():
                storage.refuse_lfs_pointer(file)
            files = _ARRAYS if self.encoder_path is None else f"{_ARRAYS} or {self.encoder_path.name}"
            raise InputError(
                f"In {self.path}, {files} is not the one that the thresholds were set for: its digest "
                "differs. Restore it from a copy, or run debias again."
            )

    @staticmethod
    def is_at(path: Path) -> bool:
        return (path / RECORD).is_file()

    @classmethod
    def write(
        cls,
        path: Path,
        remedy: Remedy,
        metadata: ExportMetadata,
        *,
        encoder: tuple[str, Mapping[str, Any]] | None,
        settings: Mapping[str, Any],
        people: Collection[str],
    ) -> "DebiasRun":
        """`encoder` is as `RuntimeEncoder.store` returns it, and `people` are those whom it was fitted on."""
        np.savez(path / _ARRAYS, **remedy.arrays())
        files = _files(path, encoder[0] if encoder else None)
        record = {
            "system": {**metadata, "model_sha256": storage.digest(files)},
            "encoder": encoder and {"file": encoder[0], "flags": encoder[1]},
            "settings": settings,
            "fitted_people": sorted(people),
        }
        if plugins := discovery.modules_for(f"--remedies={part.NAME}" for part in remedy.parts):
            record["plugins"] = plugins
        storage.write_json(path / RECORD, formats.DEBIAS, record)
        return cls(path)

    def copy_without_names(self, folder: Path) -> None:
        """What it needs to decide, for handing on. Its encoder must be one file."""
        for file in self._files():
            shutil.copyfile(file, folder / file.name)
        system = {**self.metadata, "trained_on": without_names(self.metadata["trained_on"])}
        record = {**self._record, "system": system, "fitted_people": []}
        # A record of the first format was upgraded when it was read.
        record["format"] = max(record["format"], 2)
        storage.write_json(folder / RECORD, formats.DEBIAS, record)

    def record_findings(self, objections: Sequence[str], missed_conditions: Sequence[str]) -> None:
        """Those of its report, which whoever opens the run must know."""
        if objections:
            self.metadata["do_not_deploy"] = list(objections)
        if missed_conditions:
            self.metadata["missed_conditions"] = list(missed_conditions)
        storage.write_json(self.path / RECORD, formats.DEBIAS, self._record)

    @functools.cached_property
    def model(self) -> FaceModel:
        model = FaceModel.described_by(
            self.metadata, str(self.path), self._open_encoder, self.remedy.rows, self._files
        )
        model.fitted = self.remedy
        model.fitted_with = self._record["settings"]
        model.known_people = self._record["fitted_people"]
        if self._record["encoder"]:
            model.input_flags = self._record["encoder"]["flags"]
        return model

    def _open_encoder(self) -> RuntimeEncoder:
        path = self.encoder_path
        assert path is not None
        if (path / METADATA).is_file():
            return SavedModelExport(path)
        flags = dict(self._record["encoder"]["flags"])
        facts: Mapping[str, Any] = self.metadata["remedy"]["encoder"]
        # The flags may have left the scaling open, and the facts have the one that was used.
        flags |= {flag: facts[flag] for flag in ("input_mean", "input_std") if flag in facts}
        settings = ForeignSettings.from_flags(flags)
        return ForeignEncoder(open_graph(path, settings, self._runtime), settings, flags["mirror"])

    def sample_embeddings(self) -> np.ndarray:
        """Two random ones that look like the encoder's, for checking an export."""
        origin = self.remedy.origin
        spread = max(float(np.abs(origin).mean()), 1e-3)
        sample = origin + spread * np.random.default_rng(0).standard_normal((2, len(origin)), np.float32)
        return sample if self.model.profile is None else self.model.profile.made_familiar(sample)

    def read_report(self) -> Report:
        report = _read_report(self.path)
        if report["about"]["model_sha256"] != self.model.sha256:
            raise InputError(f"{self.path / _REPORT} is the report of another run. Restore it from a copy.")
        return report


def write_reading(folder: Path, detector: Path | None) -> None:
    """Records how a server's export finds faces. Without a `detector`, it takes aligned crops."""
    digest = None
    if detector is not None:
        shutil.copyfile(detector, folder / _DETECTOR)
        digest = storage.digest([folder / _DETECTOR])
    storage.write_json(folder / _SERVER_RECORD, formats.SERVER, {"detector_sha256": digest})


def reading_of(folder: Path) -> FaceSettings | None:
    """How a server's export finds faces. None for any other model."""
    if not (folder / _SERVER_RECORD).is_file():
        return None
    digest = storage.read_json(folder / _SERVER_RECORD, formats.SERVER)["detector_sha256"]
    if digest is None:
        return FaceSettings(align=False)
    detector = folder / _DETECTOR
    if not detector.is_file() or storage.digest([detector]) != digest:
        raise InputError(
            f"{detector} is missing, or is not the one that was exported. Restore it from a copy."
        )
    return FaceSettings(detector=str(detector))
