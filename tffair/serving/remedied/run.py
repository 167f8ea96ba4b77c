"""The folder that `debias` writes. From embeddings it works without TensorFlow."""

import functools
import zipfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tffair import formats, storage
from tffair.audit.objections import objections_to
from tffair.audit.sections import Report
from tffair.data.index import Index
from tffair.errors import InputError
from tffair.matching.metrics import METRICS
from tffair.matching.remedies.remedy import Remedy
from tffair.serving.embedder import Change, files_of
from tffair.serving.metadata import METADATA, ExportMetadata
from tffair.serving.remedied.system import Remedied
from tffair.serving.settings import ForeignSettings

if TYPE_CHECKING:
    from tffair.serving.foreign import ForeignEncoder
    from tffair.serving.loading import ServedEncoder

RECORD, ARRAYS = "debias.json", "remedy.npz"
_REPORT = "report.json"


def _upgrade(record: Any, path: Path) -> None:
    """Format 1 has its first threshold twice, and leaves the digest and the verdict to the report."""
    system = record["system"]
    if system.pop("threshold") != system["thresholds"][0]["threshold"]:
        raise InputError(
            f"In {path / RECORD}, threshold differs from the first of thresholds. Make them equal."
        )
    if (path / _REPORT).exists():
        report = storage.read_json(path / _REPORT, formats.REPORT)
        system["model_sha256"] = report["about"]["model_sha256"]
        if objections := objections_to(report):
            system["do_not_deploy"] = objections


class DebiasRun(Remedied):
    def __init__(self, path: Path) -> None:
        self._record = storage.read_json(path / RECORD, formats.DEBIAS)
        if self._record["format"] == 1:
            _upgrade(self._record, path)
        super().__init__(path, self._record["system"])
        if self._record["encoder"]:
            self.input_flags = self._record["encoder"]["flags"]
        about = self.metadata["remedy"]
        try:
            with np.load(path / ARRAYS) as arrays:
                self.remedy = Remedy.of_arrays(
                    arrays, METRICS[about["metric"]], about["groups"], about["parts"]
                )
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            raise InputError(f"{path / ARRAYS} is missing or damaged. Restore it from a copy.") from None
        self._require_its_files()

    def _require_its_files(self) -> None:
        if self.encoder_path is not None and not all(map(Path.is_file, files_of(self.encoder_path))):
            raise InputError(f"The encoder {self.encoder_path} is missing. Restore it from a copy.")
        if "model_sha256" in self.metadata and storage.digest(self.contents()) != self.sha256:
            files = ARRAYS if self.encoder_path is None else f"{ARRAYS} or {self.encoder_path.name}"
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
        """`encoder` is as `Embedder.store` returns it, and `people` are those whom it was fitted on."""
        np.savez(path / ARRAYS, **remedy.arrays())
        files = [path / ARRAYS, *(files_of(path / encoder[0]) if encoder else ())]
        record = {
            "system": {**metadata, "model_sha256": storage.digest(files)},
            "encoder": encoder and {"file": encoder[0], "flags": encoder[1]},
            "settings": settings,
            "fitted_people": sorted(people),
        }
        storage.write_json(path / RECORD, formats.DEBIAS, record)
        return cls(path)

    def record_objections(self, objections: Sequence[str]) -> None:
        if objections:
            self.objections = self.metadata["do_not_deploy"] = list(objections)
            storage.write_json(self.path / RECORD, formats.DEBIAS, self._record)

    @property
    def encoder_path(self) -> Path | None:
        return self.path / self._record["encoder"]["file"] if self.takes_images else None

    @functools.cached_property
    def encoder(self) -> "ForeignEncoder | ServedEncoder":
        from tffair.serving.foreign import ForeignEncoder  # Only images need TensorFlow.
        from tffair.serving.loading import ServedEncoder

        path, flags = self.encoder_path, self._record["encoder"]["flags"]
        assert path is not None
        if (path / METADATA).is_file():
            return ServedEncoder(path)
        return ForeignEncoder(
            path, ForeignSettings.from_flags(flags), flags["mirror"], self.remedy.metric.name
        )

    def _of_images(
        self, files: Sequence[str], groups: Sequence[str] | None, change: Change | None
    ) -> np.ndarray:
        return self.remedy.rows(self.encoder.embed(files, change=change), groups)

    def _of_embeddings(self, vectors: np.ndarray, groups: Sequence[str] | None) -> np.ndarray:
        return self.remedy.rows(vectors, groups)

    def contents(self) -> Sequence[Path | bytes]:
        return [self.path / ARRAYS, *(files_of(self.encoder_path) if self.encoder_path else ())]

    def sample_embeddings(self) -> np.ndarray:
        """Two that belong to nobody, for checking an export."""
        origin = self.remedy.origin
        spread = max(float(np.abs(origin).mean()), 1e-3)
        return origin + spread * np.random.default_rng(0).standard_normal((2, len(origin)), np.float32)

    def read_report(self) -> Report:
        report = storage.read_json(self.path / _REPORT, formats.REPORT)
        if report["about"]["model_sha256"] != self.sha256:
            raise InputError(f"{self.path / _REPORT} is the report of another run. Restore it from a copy.")
        return report

    def overlap(self, scored: Index) -> list[str]:
        """A note, if people to be scored have the names of people whom the remedy was fitted on."""
        if not (seen := set(scored.names("identity")) & set(self._record["fitted_people"])):
            return []
        return [
            f"{len(seen)} scored people have the name of someone whom {self.path} was fitted on. If they "
            "are the same people, the figures are too good."
        ]
