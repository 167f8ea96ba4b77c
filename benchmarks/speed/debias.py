"""Times `debias` on BFW's embeddings, LFW's and ten times LFW's, and against `embed` on 8,000 photographs.

The further people are LFW's, with their embeddings turned by random rotations.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import tffair
from benchmarks.command import Data, Encoders
from benchmarks.debias.conditions import manifest_and_test
from benchmarks.real_sets import BOTH_ENCODERS, RealSet, encoder_flags, real_set
from benchmarks.timing import seconds_of, time_command


def _on_embeddings(faces: RealSet, copies: int) -> str:
    width = faces.embeddings.shape[1]
    turns = [np.eye(width), *(stats.ortho_group.rvs(width, random_state=n) for n in range(1, copies))]
    embeddings = np.vstack([faces.embeddings @ turn for turn in turns]).astype(np.float32)
    table = faces.table.drop(columns="path")
    labels = pd.concat(table.assign(identity=table["identity"] + f" {n}") for n in range(copies))
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "embeddings.npy"), embeddings)
        labels.to_csv(Path(folder, "labels.csv"), index=False)
        flags = ["--embeddings=embeddings.npy", "--data=labels.csv", f"--metric={faces.metric}", "--out=run"]
        seconds, megabytes = time_command("debias", *flags, folder=Path(folder))
    return f"{len(labels):,} embeddings: {seconds:.0f} s and {megabytes:.0f} MB."


def _on_photographs(data: Path, encoder: str) -> str:
    manifest, _ = manifest_and_test(real_set(data, "BFW", encoder), division=0)
    flags = {"data": manifest, **encoder_flags(data, encoder)}
    with tempfile.TemporaryDirectory() as folder:
        embedding = seconds_of(tffair.embed, **flags)
        fitting = seconds_of(tffair.debias, **flags, out=Path(folder, "run"))
    return f"{len(manifest):,} photographs: {fitting:.0f} s, or {fitting / embedding:.1f} times embed's."


def run(data: Data, encoders: Encoders = BOTH_ENCODERS) -> None:
    for encoder in encoders:
        for name, copies in (("BFW", 1), ("LFW", 1), ("LFW", 10)):
            print(f"{encoder}, {name}, {_on_embeddings(real_set(data, name, encoder), copies)}", flush=True)
        print(f"{encoder}, {_on_photographs(data, encoder)}", flush=True)
