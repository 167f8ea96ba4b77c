"""What a debias run and its exports have in common."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tffair.data.index import Index
from tffair.errors import InputError
from tffair.io.grouping import regroup
from tffair.matching.metrics import DOT, METRICS, has_unit_length
from tffair.matching.remedies.remedy import group_numbers
from tffair.serving.embedder import Change, Embedder, files_of
from tffair.serving.metadata import ExportMetadata

HELD_OUT_PAIRS = "the pairs held out in cross-validation"


class Remedied(Embedder):
    """A row is a face's probe vector followed by its gallery vector."""

    metric = DOT
    stage = "remedy"

    def __init__(self, path: Path, metadata: ExportMetadata) -> None:
        self.path, self.metadata, remedy = path, metadata, metadata["remedy"]
        self.trained_on = metadata["trained_on"]
        self.thresholds = [{**each, "threshold_from": HELD_OUT_PAIRS} for each in metadata["thresholds"]]
        self.told = remedy["groups"] if remedy["group_use"] == "known" else []
        self.takes_images = remedy["takes"] == "images"
        self.facts = {**remedy["encoder"], "remedy": remedy["parts"], "dimensions": metadata["dimensions"]}
        self.fitted_to = metadata.get("fitted_to")
        self.objections = metadata.get("do_not_deploy", ())
        if "model_sha256" in metadata:
            self.sha256 = metadata["model_sha256"]

    def _of_images(
        self, files: Sequence[str], groups: Sequence[str] | None, change: Change | None
    ) -> np.ndarray:
        raise NotImplementedError

    def _of_embeddings(self, vectors: np.ndarray, groups: Sequence[str] | None) -> np.ndarray:
        raise NotImplementedError

    def contents(self) -> Sequence[Path | bytes]:
        return files_of(self.path)

    def _checked(self, groups: Sequence[str] | None, count: int) -> Sequence[str] | None:
        if not self.told:
            return None
        group_numbers(self.told, groups, count)
        return groups

    def embed(
        self, files: Sequence[str], groups: Sequence[str] | None = None, change: Change | None = None
    ) -> np.ndarray:
        if not self.takes_images:
            raise InputError(
                f"{self.path} holds no encoder, so it cannot take images. Give it their embeddings with "
                "--embeddings, "
                "or make a run that holds the encoder with debias --model."
            )
        return self._of_images(files, self._checked(groups, len(files)), change)

    def of_embeddings(self, vectors: np.ndarray, groups: Sequence[str] | None = None) -> np.ndarray:
        remedy = self.metadata["remedy"]
        if vectors.shape[1] != remedy["dimensions"]:
            raise InputError(
                f"{self.path} takes embeddings of {remedy['dimensions']} dimensions, not {vectors.shape[1]}. "
                "They must come from the encoder that it was fitted to."
            )
        if METRICS[remedy["metric"]].is_distance and has_unit_length(vectors) and not remedy["unit_length"]:
            raise InputError(
                f"These embeddings have length 1, but {self.path} was fitted to ones that keep their "
                "lengths. "
                "Embed the images with --metric=euclidean."
            )
        return self._of_embeddings(np.asarray(vectors, np.float32), self._checked(groups, len(vectors)))

    def needed_groups(self, index: Index) -> list[str] | None:
        if not self.told:
            return None
        if not set(index.names("group")) & set(self.told):
            index = regroup(index, self.metadata["trained_on"]["group_by"])
        if not index.names("group"):
            raise InputError(f"{self.path} must be told each face's group, but {index.source} has no groups.")
        return index.column("group").tolist()
