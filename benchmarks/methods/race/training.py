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

from benchmarks.methods.race.faces import images_of, set_of
from benchmarks.methods.race.plan import SCRATCH, Flags
from benchmarks.real_sets import real_set
from tffair.methods.rlrbn.margins import GroupMargins
from tffair.models.encoder import Encoder
from tffair.stack import keras
from tffair.training import devices, loop
from tffair.training.auxiliary import JobAuxiliaryTraining
from tffair.training.inputs import CachedFeatures
from tffair.training.job import Job, prepare_job
from tffair.training.request import TrainRequest


def _digest(flags: Flags) -> str:
    return hashlib.sha256(json.dumps(flags, sort_keys=True).encode()).hexdigest()[:12]


@dataclasses.dataclass(frozen=True)
class Runs:
    """The runs from one start. Runs with the same flags are trained once."""

    start: str
    folder: Path

    def embedded(self, flags: Flags, parts: Sequence[str]) -> Path:
        """The file with the embeddings of those parts, and with the groups' margins."""
        file = self.folder / f"{_digest(flags)}-{parts[0]}.npz"
        if not file.exists():
            job, encoder = self._trained(flags)
            found = {**self._embeddings(job, encoder, parts), **_margins(job)}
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
        if self.start != SCRATCH:
            job = dataclasses.replace(job, inputs=self._held(job, "BFW"))
        strategy = devices.make_strategy(request.hardware, job.recipe.sampler.batch_size)
        JobAuxiliaryTraining(job, request.run, strategy).run_stages()
        return job, loop.fit(job, request.run, strategy, xla=False)

    def _held(self, job: Job, name: str) -> CachedFeatures:
        """What the frozen stages give. From scratch, that is the scaled pixels."""
        parts = [images_of("test" if name == "BFW" else name)]
        if name == "BFW":
            everyone = real_set(Path(), name, "dlib").index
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
            found[part] = extractors[name](images_of(part))["embedding"].astype(np.float16)
        return found


def _margins(job: Job) -> dict[str, np.ndarray]:
    """The groups' last margins, if a method has set any."""
    for method in job.methods:
        if isinstance(method, GroupMargins):
            return {"margins": np.array(list(method.margins().values()))}
    return {}
