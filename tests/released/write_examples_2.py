"""Writes format-2.tar.xz and interface-2.json. It runs on commit 4f72460 only, and is kept as their recipe.

    PYTHONPATH=CHECKOUT_OF_4f72460 python tests/released/write_examples_2.py

The faces are drawn. One narrow block stands for the small backbone, which keeps the files small.
"""

import contextlib
import importlib
import inspect
import json
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import pandas as pd
from tffair.data.images.alignment import TEMPLATE
from tffair.data.readers.sources import synthetic_index

import launch.__main__
import tffair
import tffair.layers
import tffair.plugins
from tests.models.onnx_graphs import Graph, iresnet
from tffair.data.index import Index
from tffair.data.synthetic.dataset import SyntheticSettings
from tffair.debiasing import fitting
from tffair.settings import options_of
from tffair.sweeps import processes
from tffair.training import checkpoints

HERE = Path(__file__).parent.resolve()
ONE_BLOCK = """
import launch.cli
from tffair.models import backbones
backbones.BACKBONES["small"] = backbones.iresnet([1], [8])
"""
DATA = "faces/labels.csv"
SHORT = {"data": DATA, "batch_size": 12, "epochs": 2, "steps_per_epoch": 3, "fmr": 0.05}
NETWORK = {**SHORT, "image_size": 20, "embedding_size": 8, "learning_rate": 0.002}
SEARCH = {"rlrbn_budget": 3, "rlrbn_probe_steps": 1, "rlrbn_dqn_steps": 200}
TRAIN = {
    "trained": {**NETWORK, **SEARCH, "method": "gac,rlrbn,dal", "gac_classifier_length": 3},
    "tuned": {**SHORT, "init": "theirs.onnx", "metric": "euclidean", "freeze_stages": 1},
    "frozen": {**SHORT, "init": "theirs.onnx", "metric": "cosine", "freeze": True},
    "adapter": {**SHORT, "embeddings": "theirs.npz", "method": "dal"},
}
# Each run takes these parts, whatever their figures, so that every part is stored.
DEBIAS = {
    "fair-onnx": (
        {"model": "theirs.onnx", "metric": "cosine"},
        ["centre", "whiten", "cohort", "inferred_shift"],
    ),
    "fair-trained": ({"model": "trained"}, ["nuisance"]),
    "fair-known": ({"embeddings": "theirs.npz", "group_use": "known"}, ["cohort", "known_shift"]),
    "fair-adapter": ({"embeddings": "theirs.npz", "trained": "cosface"}, ["cosface", "centre"]),
}
EXPORTS = {
    "trained.onnx": {"run": "trained"},
    "tuned-versions": {"run": "tuned"},
    "adapter-versions": {"run": "adapter"},
    "adapter-onnx": {"run": "adapter", "format": "onnx"},
    "fair.onnx": {"run": "fair-onnx"},
    "fair-versions": {"run": "fair-trained"},
    "known-versions": {"run": "fair-known"},
    "known-onnx": {"run": "fair-known", "format": "onnx"},
}
EMBED = {
    "trained.npz": {"model": "trained"},
    "adapter.npz": {"model": "adapter", "embeddings": "theirs.npz"},
    "fair.npz": {"model": "fair-onnx"},
}
EVALUATE = {
    "audit": {"embeddings": "trained.npz,fair.npz", "data": DATA, "fmr": 0.05, "fpir": 0.2},
    "audit-of-fair": {"model": "fair.onnx", "data": DATA},
}
PREPARE = {"data": "faces/landmarks.csv", "out": "prepared"}


def write_faces():
    faces = SyntheticSettings(people=24, held_out=5, images=4, size=24, shares=(1, 1, 1, 1))
    shutil.copytree(synthetic_index(faces).root, "faces")
    landmarks = dict(zip(Index.LANDMARKS, (TEMPLATE * 24 / 112).ravel(), strict=True))
    pd.read_csv(DATA).head(4).assign(**landmarks).to_csv(PREPARE["data"], index=False)


def interrupt(out, flags):
    original = checkpoints.save

    def stop(trainer, folder, epoch):
        original(trainer, folder, epoch)
        if folder == Path(out, "checkpoints") and epoch == 1:
            raise KeyboardInterrupt

    with mock.patch.object(checkpoints, "save", stop), contextlib.suppress(KeyboardInterrupt):
        tffair.train(out=out, **flags)


def debias(out, flags, parts):
    def choose(candidates, limit):
        return next(each for each in candidates if list(each.parts) == wanted)

    wanted = ["cosface"] if "trained" in flags else parts
    remedies = [part for part in parts if part != "cosface"]
    with mock.patch.object(fitting, "choose", choose):
        tffair.debias(out=out, data=DATA, fmr=[0.05, 0.01], remedies=remedies, **flags)


def sweep():
    shared = "".join(f"{flag} = {json.dumps(value)}\n" for flag, value in NETWORK.items())
    Path("spec.toml").write_text(f"seeds = [0]\n[flags]\n{shared}[settings]\nplain = {{}}\n")
    worker = ONE_BLOCK + "from tffair.commands.sweep_worker import main; raise SystemExit(main())"
    with mock.patch.object(processes, "WORKER", [sys.executable, "-c", worker]):
        tffair.sweep(spec="spec.toml", out="sweep")


def decisions(model):
    """What a model says of an image with another of its person's, and with a stranger's."""
    paths = pd.read_csv(DATA)["path"].tolist()
    asked = {"model": str(model)}
    if "adapter" in str(model) or "known" in str(model):
        asked["embeddings"] = "theirs.npz"
    else:
        paths = [f"faces/{path}" for path in paths]
    if "known" in str(model):
        asked["groups"] = "A,B"
    for other in (paths[1], paths[-1]):
        flags = {**asked, "images": [paths[0], other]}
        yield {"flags": flags, "result": tffair.verify(**flags)}


def write_examples():
    write_faces()
    tffair.prepare(**PREPARE)
    iresnet(Graph()).save("theirs.onnx")
    tffair.embed(model="theirs.onnx", metric="euclidean", data=DATA, out="theirs.npz")
    for out, flags in TRAIN.items():
        tffair.train(out=out, **flags)
    interrupt("interrupted", TRAIN["tuned"])
    for out, (flags, parts) in DEBIAS.items():
        debias(out, flags, parts)
    exports = [tffair.export(out=out, **flags) for out, flags in EXPORTS.items()]
    for out, flags in EMBED.items():
        tffair.embed(out=out, data=DATA, **flags)
    for out, flags in EVALUATE.items():
        tffair.evaluate(out=out, **flags)
    tffair.search(gallery="fair.npz", probes="fair.npz", threshold=1.0, out="candidates.csv")
    sweep()
    commands = {
        "train": TRAIN,
        "embed": EMBED,
        "evaluate": EVALUATE,
        "prepare": PREPARE,
        "verify": [each for model in (*TRAIN, *DEBIAS, *exports) for each in decisions(model)],
    }
    Path("commands.json").write_text(json.dumps(commands, indent=2))

    def anonymous(entry):
        """TensorBoard's files are named after the machine."""
        entry.uname, entry.gname, entry.mtime = "", "", 0
        return None if entry.name.endswith(("/logs", ".lock")) else entry

    with tarfile.open(HERE / "format-2.tar.xz", "w:xz", preset=9) as archive:
        archive.add(".", filter=anonymous)


def flags_of(command):
    with mock.patch("launch.cli.run") as run:
        importlib.import_module(f"launch.{command}").main([])
    given = run.call_args.kwargs
    found = {flag: {"type": "str", "required": flag in given.get("required", ())} for flag in given["paths"]}
    groups = given["settings"]({}) if callable(given["settings"]) else given["settings"]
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
    blocks = (
        f' "{title}": {{\n'
        + ",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in rows.items())
        + "\n }"
        for title, rows in {"flags": flags, "signatures": signatures, "errors": errors}.items()
    )
    (HERE / "interface-2.json").write_text("{\n" + ",\n".join(blocks) + "\n}\n")


if __name__ == "__main__":
    write_interface()
    exec(ONE_BLOCK)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        write_examples()
