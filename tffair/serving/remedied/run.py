"""The folder that `debias` writes. From embeddings it works without TensorFlow."""

import functools
import zipfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tffair import formats, storage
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


class DebiasRun(Remedied):
    def __init__(self, path: Path) -> None:
        self._record = storage.read_json(path / RECORD, formats.DEBIAS)
        super().__init__(path, self._record["system"])
        about = self.metadata["remedy"]
        try:
            with np.load(path / ARRAYS) as arrays:
                self.remedy = Remedy.of_arrays(
                    arrays, METRICS[about["metric"]], about["groups"], about["parts"]
                )
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            raise InputError(f"{path / ARRAYS} is missing or damaged. Restore it from a copy.") from None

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
        record = {
            "system": metadata,
            "encoder": encoder and {"file": encoder[0], "flags": encoder[1]},
            "settings": settings,
            "fitted_people": sorted(people),
        }
        storage.write_json(path / RECORD, formats.DEBIAS, record)
        return cls(path)

    @property
    def encoder_path(self) -> Path | None:
        return self.path / self._record["encoder"]["file"] if self.takes_images else None

    @functools.cached_property
    def encoder(self) -> "ForeignEncoder | ServedEncoder":
        from tffair.serving.foreign import ForeignEncoder  # Only images need TensorFlow.
        from tffair.serving.loading import ServedEncoder

        path, flags = self.encoder_path, self._record["encoder"]["flags"]
        if path is None or not path.exists():
            raise InputError(f"The encoder {path} is missing. Restore it from a copy.")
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
        return storage.read_json(self.path / "report.json", formats.REPORT)

    def overlap(self, scored: Index) -> list[str]:
        """A note, if people to be scored have the names of people whom the remedy was fitted on."""
        if not (seen := set(scored.names("identity")) & set(self._record["fitted_people"])):
            return []
        return [
            f"{len(seen)} scored people have the name of someone whom {self.path} was fitted on. If they "
            "are the same people, the figures are too good."
        ]
