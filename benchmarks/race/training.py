"""Trains the trial's runs in this process, on shared frozen features, and keeps their embeddings.

It uses the loop of `train`. It leaves out the export and the audit, which take longer than these runs do.
"""

import dataclasses
import hashlib
import json
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from benchmarks.race.faces import images_of, set_of
from benchmarks.race.plan import NOTHING, Flags
from benchmarks.real_sets import real_set
from tffair.data.index import Index
from tffair.methods.gac import merging
from tffair.methods.gac.encoder import GROUP_SCORES, AdaptiveEncoder
from tffair.methods.rlrbn.margins import GroupMargins
from tffair.models.encoder import Encoder
from tffair.stack import keras
from tffair.training import devices, loop
from tffair.training.auxiliary import JobAuxiliaryTraining
from tffair.training.inputs import CachedFeatures
from tffair.training.job import Job, prepare_job
from tffair.training.request import TrainRequest

_ROWS_AT_ONCE = 128


def _digest(flags: Flags) -> str:
    return hashlib.sha256(json.dumps(flags, sort_keys=True).encode()).hexdigest()[:12]


@dataclasses.dataclass(frozen=True)
class Runs:
    """Those of one start. Runs with the same flags are trained once."""

    start: str
    folder: Path

    def file_of(self, flags: Flags, parts: Sequence[str]) -> Path:
        return self.folder / f"{_digest(flags)}-{parts[0]}.npz"

    def embedded(self, flags: Flags, parts: Sequence[str]) -> Path:
        """The file with the embeddings of those parts, and with what the methods did."""
        file = self.file_of(flags, parts)
        if not file.exists():
            job, encoder = self._trained(flags)
            found = {**self._embeddings(job, encoder, parts), **_measures(job, encoder)}
            partial = file.with_suffix(".partial.npz")
            np.savez(partial, flags=json.dumps(flags), **found)
            partial.rename(file)
            keras.backend.clear_session()
        return file

    def _trained(self, flags: Flags) -> tuple[Job, Encoder]:
        work = self.folder / "work"
        shutil.rmtree(work, ignore_errors=True)
        work.mkdir(parents=True)
        request = TrainRequest.of(work, flags)
        job = prepare_job(request.recipe)
        # Without val people in the index, the loop does not stop to measure them.
        job = dataclasses.replace(job, index=job.train)
        if self.start != NOTHING:
            job = dataclasses.replace(job, inputs=self._held(job, "BFW"))
        strategy = devices.make_strategy(request.hardware, job.recipe.sampler.batch_size)
        JobAuxiliaryTraining(job, request.run, strategy).run_stages()
        return job, loop.fit(job, request.run, strategy, xla=False)

    def _held(self, job: Job, name: str) -> CachedFeatures:
        """What the frozen stages give. From nothing, that is the scaled pixels."""
        parts = [images_of("test" if name == "BFW" else name)]
        if name == "BFW":
            everyone = real_set(".", name, "dlib").index
            parts += [everyone.split("train"), everyone.split("val")]
        return CachedFeatures.cached(
            lambda: Encoder(job.recipe.encoder), parts, self.folder / f"features-{name}.npy"
        )

    def _embeddings(self, job: Job, encoder: Encoder, parts: Sequence[str]) -> dict[str, np.ndarray]:
        found = {}
        extractors = {}
        for part in parts:
            name = set_of(part)
            if name not in extractors:
                extractors[name] = self._held(job, name).extractor(encoder)
            features = extractors[name](images_of(part))
            found[part] = features["embedding"].astype(np.float16)
            if part == "test" and isinstance(encoder, AdaptiveEncoder):
                found["estimates"] = features[GROUP_SCORES].argmax(axis=1)
                found["told"] = _with_true_groups(encoder, self._held(job, name), images_of(part), found)
        return found


def _with_true_groups(
    encoder: AdaptiveEncoder, held: CachedFeatures, index: Index, found: dict[str, np.ndarray]
) -> np.ndarray:
    """As the paper scores. Only the images whose group was estimated wrongly need another pass."""
    groups = index.codes("group", encoder.adaptation.groups).astype(np.int32)
    told = found["test"].copy()
    wrong = np.flatnonzero(groups != found["estimates"])

    @tf.function(
        input_signature=[tf.TensorSpec([None, *held.features.shape[1:]]), tf.TensorSpec([None], "int32")]
    )
    def embed(maps: tf.Tensor, own: tf.Tensor) -> tf.Tensor:
        return encoder(maps, is_held=True, groups=own)["embedding"]

    for start in range(0, len(wrong), _ROWS_AT_ONCE):
        rows = wrong[start : start + _ROWS_AT_ONCE]
        told[rows] = embed(held.of(index.take(rows)), groups[rows])
    return told


def _measures(job: Job, encoder: Encoder) -> dict[str, np.ndarray]:
    """The groups' last margins, and the root mean square of the differences between their masks and gates."""
    found = {}
    for method in job.methods:
        if isinstance(method, GroupMargins):
            found["margins"] = np.array(list(method.margins().values()))
    tables = [layer.table.numpy() for layer in merging.adaptive_layers(encoder.backbone)]
    if tables:
        found["movement"] = np.sqrt(np.mean([table.var(axis=0).mean() for table in tables]))
    return found
