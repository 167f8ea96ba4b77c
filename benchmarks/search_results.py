"""FPIR and FNIR by gender on LFW, before and after `debias`, over several galleries."""

import contextlib
import io
import sys
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

import tffair
from benchmarks.real_sets import ENCODERS, FOLDER_HELP, real_set
from launch import cli

_SEEDS, _FPIR = 5, 0.05


def search_results(data: str) -> None:
    """The remedy is fitted on the train people, so that the val people are strangers to it too."""
    rows = []
    for encoder in list(ENCODERS)[:2]:
        faces = real_set(data, "LFW", encoder)
        fitting = faces.table[faces.table["split"] != "val"]
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            run = Path(folder, "run")
            shared: dict[str, Any] = {"metric": faces.metric, "fmr": faces.fmr, "post_hoc": False}
            tffair.debias(embeddings=faces.embeddings[fitting.index], data=fitting, out=run, **shared)
            shared.update(embeddings=faces.embeddings, data=faces.table, fpir=_FPIR, weight="people")
            for seed in range(_SEEDS):
                for system, model in {"before": None, "after": run}.items():
                    report: Any = tffair.evaluate(model=model, gallery_seed=seed, **shared)
                    point, searching = report["open_set"][0], report["searching"]
                    row = {
                        f"{rate} {name}": 100 * part[rate]
                        for rate in ("fpir", "fnir")
                        for name, part in point["groups"].items()
                    }
                    row["fpir at the 1:1 threshold"] = 100 * searching["at_pair_threshold"]["fpir"]
                    row["fpir gap is sure"] = point["groups"]["female"]["fpir_gap"]["beyond_noise"]
                    rows.append({"encoder": encoder, "system": system, **row})
    print(searching["gallery"], {key: point[key] for key in ("mated_searches", "non_mated_searches")})
    table = pd.DataFrame(rows).groupby(["encoder", "system"], sort=False).agg(["mean", "std"])
    print(table.round(2).T.to_string())


if __name__ == "__main__":
    sys.exit(cli.run(search_results, None, paths={"data": FOLDER_HELP}, required=["data"]))
