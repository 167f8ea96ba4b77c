"""`debias --effort=tune` on BFW. It prints the report's comparison of the original and the tuned encoder."""

import json

import tffair
from benchmarks.command import Data, Encoders, Out
from benchmarks.real_sets import BOTH_ENCODERS, bfw_flags
from benchmarks.timing import seconds_of


def run(data: Data, out: Out, encoders: Encoders = BOTH_ENCODERS) -> None:
    for encoder in encoders:
        folder = out / f"{encoder.lower()}-tuned"
        if not (folder / "report.json").exists():
            seconds = seconds_of(tffair.debias, **bfw_flags(data, encoder), effort="tune", out=folder)
            print(f"{encoder} took {seconds / 60:.1f} minutes.")
        report = json.loads((folder / "report.json").read_text())
        print(encoder, json.dumps(report["debias"]["tuning"], indent=2), flush=True)
