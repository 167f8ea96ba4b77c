"""Score the cosine of mean-centred pixels on the people whom `train` would hold out: the floor to beat."""

import sys
from typing import Any

import numpy as np

from launch import cli
from tffair.audit.report import ScoredSet, audit
from tffair.audit.reporting.summary import summarise
from tffair.data.index import Index
from tffair.data.pipeline import decoding
from tffair.data.pipeline.batches import map_files
from tffair.matching.metrics import unit_rows
from tffair.training.job import prepare_job
from tffair.training.recipe import Recipe


def raw_pixels(**flags: Any) -> None:
    job = prepare_job(Recipe.from_flags(flags))
    size, protocol = job.recipe.encoder.input_size, job.protocol

    def embed(index: Index) -> np.ndarray:
        pixels = map_files(lambda contents: decoding.decode_batch(contents, size), index.files(), "Reading")
        rows = pixels.reshape(len(pixels), -1)
        return unit_rows(rows - rows.mean(axis=1, keepdims=True))

    report = audit(ScoredSet.of(protocol, embed), job.recipe.audit)
    print("\n".join(summarise({"data": protocol.describe(), **report})))


if __name__ == "__main__":
    sys.exit(cli.run(raw_pixels, None, paths={}, settings=Recipe.groups()))
