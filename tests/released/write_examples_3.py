"""Writes format-3.tar.xz and interface-3.json. It runs on commit e79be6c only, and is kept as their recipe.

    PYTHONPATH=CHECKOUT_OF_e79be6c python tests/released/write_examples_3.py postgresql://ADDRESS PG_DUMP

The faces are drawn. The address is that of an empty database with pgvector.
"""

import importlib
import inspect
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import launch.__main__
import tests.harness  # noqa: F401  It shrinks the backbone.
import tffair
import tffair.layers
import tffair.plugins
from tests.serving.test_models_as_they_come import write_onnx
from tffair.data.synthetic.dataset import SyntheticSettings
from tffair.debiasing import fitting
from tffair.io.sources import synthetic_index
from tffair.searching.stores import faiss_index
from tffair.settings import options_of

HERE = Path(__file__).parent.resolve()
DATA = "faces/labels.csv"
USE = {"aligned": True, "force": True}
# Each run takes these parts, whatever their figures.
DEBIAS = {
    "fair": ({"model": "theirs.onnx", "aligned": True}, ["centre", "whiten", "cohort", "inferred_shift"]),
    "fair-known": ({"embeddings": "theirs.npz", "group_use": "known"}, ["cohort", "known_shift"]),
}
TRAIN = {"epochs": 1, "steps_per_epoch": 3, "batch_size": 12, "embedding_size": 8, "fmr": 0.1}
EXPORTS = [
    {"run": "fair", "out": "fair.onnx"},
    {"run": "fair", "out": "fair-server", "format": "server", "aligned": True},
    {"run": "first-format", "out": "first-format-server", "format": "server", "aligned": True},
    {"run": "fair-known", "out": "known.onnx"},
    {"run": "fair-known", "out": "known-versions"},
    {"run": "trained", "out": "trained.onnx"},
    {"run": "trained", "out": "trained-versions"},
    {"run": "trained", "out": "trained-server", "format": "server", "aligned": True},
]
SEARCH = {"model": "fair", "probes": "probes.csv", **USE}
MONITOR = {"model": "fair", "embeddings": "theirs.npz", "data": "log.csv"}


def write_faces():
    faces = SyntheticSettings(people=40, held_out=8, images=4, size=48, shares=(1, 1, 1, 1))
    shutil.copytree(synthetic_index(faces).root, "faces")
    table = pd.read_csv(DATA)
    visits = table.groupby("identity").cumcount()
    table[visits < 2].drop(columns="split").to_csv("faces/enrolled.csv", index=False)
    probes = table[visits == 2].head(20)
    probes.assign(path="faces/" + probes["path"])[["path"]].to_csv("probes.csv", index=False)
    log = table[["path", "identity", "group"]].assign(time=[f"2026-0{visit + 1}-15" for visit in visits])
    log.to_csv("log.csv", index=False)


def debias(out, flags, parts):
    def choose(candidates, limit):
        return next(each for each in candidates if list(each.parts) == parts)

    with mock.patch.object(fitting, "choose", choose):
        tffair.debias(out=out, data=DATA, metric="cosine", fmr=[0.1, 0.05], remedies=parts, **flags)


def take_run_of_first_format():
    """Its server export holds a debias run of format 2."""
    with tarfile.open(HERE / "format-2.tar.xz") as archive, tempfile.TemporaryDirectory() as folder:
        archive.extractall(folder, filter="data")
        shutil.copytree(Path(folder, "fair-onnx"), "first-format")


def decisions(model):
    """What a model says of an image with another of its person's, with two, and with an impostor's."""
    paths = pd.read_csv(DATA)["path"].tolist()
    asked = {"model": str(model), "force": True}
    if "known" in str(model):
        asked["embeddings"] = "theirs.npz"
    else:
        asked["aligned"] = True
        paths = [f"faces/{path}" for path in paths]
    for others in (paths[1:2], paths[1:3], paths[-1:]):
        flags = {**asked, "images": [paths[0], *others]}
        if "known" in str(model):
            flags["groups"] = "A,B"
        yield {"flags": flags, "result": tffair.verify(**flags)}


def write_galleries(address, pg_dump):
    """An exact folder, one with a trained index, and a table. Each has had somebody erased."""
    stores = {
        "exact": {"gallery": "exact"},
        "indexed": {"gallery": "indexed"},
        "table": {"gallery": address, "table": "released"},
    }
    for name, where in stores.items():
        with mock.patch.object(faiss_index, "_LARGEST_EXACT", 50 if name == "indexed" else 20_000):
            tffair.enrol(model="fair", data="faces/enrolled.csv", **where, **USE)
        tffair.erase(identity=pd.read_csv(DATA)["identity"].iloc[4], **where)
        tffair.search(**SEARCH, **where, threshold=-99, out=f"{name}.csv")
        yield name, tffair.search(**SEARCH, **where, fpir=0.2)["threshold"]
    options = ["--table=released", "--no-owner", "--inserts"]
    dump = subprocess.run([pg_dump, *options, address], check=True, capture_output=True, text=True).stdout
    statements = [line for line in dump.splitlines() if line and not line.startswith(("\\", "--", "SET "))]
    Path("table.sql").write_text("\n".join(statements) + "\n")


def write_examples(address, pg_dump):
    write_faces()
    write_onnx(Path("theirs.onnx"))
    tffair.embed(model="theirs.onnx", metric="cosine", aligned=True, data=DATA, out="theirs.npz")
    for out, (flags, parts) in DEBIAS.items():
        debias(out, flags, parts)
    take_run_of_first_format()
    tffair.train(data=DATA, out="trained", **TRAIN)
    exports = [tffair.export(force=True, **flags) for flags in EXPORTS]
    tffair.monitor(out="watch", **MONITOR)
    commands = {
        "verify": [each for model in (*DEBIAS, *exports) for each in decisions(model)],
        "search": SEARCH,
        "thresholds": dict(write_galleries(address, pg_dump)),
        "monitor": MONITOR,
    }
    Path("commands.json").write_text(json.dumps(commands, indent=2, default=np.generic.item))
    for folder in ("first-format", "trained"):
        shutil.rmtree(folder)

    def anonymous(entry):
        entry.uname, entry.gname, entry.mtime = "", "", 0
        return None if entry.name.endswith(".lock") else entry

    with tarfile.open(HERE / "format-3.tar.xz", "w:xz", preset=9) as archive:
        archive.add(".", filter=anonymous)


def flags_of(command):
    with mock.patch("launch.cli.run") as run:
        importlib.import_module(f"launch.{command}").main([])
    given = run.call_args.kwargs
    found = {flag: {"type": "str", "required": flag in given.get("required", ())} for flag in given["paths"]}
    groups = given.get("settings", ())
    groups = groups({}) if callable(groups) else groups
    for flag, option in options_of(groups).items():
        rules = {key: getattr(option, key) for key in ("choices", "at_least", "above", "below")}
        rules = {key: list(x) if key == "choices" else x for key, x in rules.items() if x is not None}
        found[flag] = {"type": option.kind.__name__, "many": option.many, **rules}
    return found


def parameters_of(function):
    return [
        [each.name, each.kind.name, *([] if each.default is each.empty else [each.default])]
        for each in inspect.signature(function).parameters.values()
    ]


def write_interface():
    signatures, errors = {}, {}
    for module in (tffair, tffair.layers, tffair.plugins):
        for name in module.__all__:
            key, each = f"{module.__name__}:{name}", getattr(module, name)
            if name.endswith("Error"):
                errors[key] = [base.__name__ for base in each.__mro__]
            elif inspect.isfunction(each):
                signatures[key] = parameters_of(each)
            elif module is tffair.layers:
                signatures[f"{key}.__init__"] = parameters_of(each.__init__)
                signatures[f"{key}.call"] = parameters_of(each.call)
    flags = {f"{c} --{flag}": rules for c in launch.__main__.COMMANDS for flag, rules in flags_of(c).items()}
    parts = {
        "release": {"version": tffair.__version__},
        "flags": flags,
        "signatures": signatures,
        "errors": errors,
    }
    blocks = (
        f' "{title}": {{\n'
        + ",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in rows.items())
        + "\n }"
        for title, rows in parts.items()
    )
    (HERE / "interface-3.json").write_text("{\n" + ",\n".join(blocks) + "\n}\n")


if __name__ == "__main__":
    write_interface()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        write_examples(*sys.argv[1:])
