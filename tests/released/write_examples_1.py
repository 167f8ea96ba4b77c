"""Writes format-1.tar.xz and interface-1.json. It runs on commit 1943c74 only, and is kept as their recipe.

    PYTHONPATH=CHECKOUT_OF_1943c74 python tests/released/write_examples_1.py

The faces are drawn. One narrow block stands for the small backbone, which keeps the files small.
"""

import contextlib
import hashlib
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

import numpy as np
from tffair.training.workshop import Sandbox

import launch.__main__
import tffair
import tffair.layers
from tffair.data.synthetic.dataset import SyntheticSettings, synthetic_index
from tffair.models import backbones
from tffair.models.encoder import Encoder, EncoderSettings
from tffair.models.weights import named_weights
from tffair.sweeps import processes
from tffair.training import checkpoints

HERE = Path(__file__).parent.resolve()
ONE_BLOCK = """
import functools, launch
from tffair.models import backbones
connect = functools.partial(backbones._iresnet, blocks=[1], widths=[8])
backbones.BACKBONES["small"] = backbones.Backbone(connect)
"""
SHARED = {
    "data": "faces/labels.csv",
    "pairs": "faces/pairs_test.txt",
    "image_size": 20,
    "embedding_size": 8,
    "batch_size": 12,
    "epochs": 2,
    "steps_per_epoch": 3,
    "learning_rate": 0.002,
}
SEARCH = {"rlrbn_budget": 3, "rlrbn_probe_steps": 1, "rlrbn_dqn_steps": 200}
TRAIN = {**SHARED, **SEARCH, "method": "gac,rlrbn,dal", "gac_classifier_length": 3}
AUDIT = {"data": SHARED["data"], "attributes": "age", "fmr": 0.05, "threshold": 0.5, "max_ratio": 1.25}
EVALUATIONS = {
    "of-export": {**AUDIT, "model": "versions", "pairs": SHARED["pairs"], "blur": 1, "noise": 10},
    "of-embeddings": {
        **AUDIT,
        "embeddings": "embeddings.npz,plain.npz",
        "distractors": "plain.npz,embeddings.npz",
    },
}


def interrupt(owner, name, when, out):
    original = getattr(owner, name)

    def stop(*arguments):
        original(*arguments)
        if when(*arguments):
            raise KeyboardInterrupt

    with mock.patch.object(owner, name, stop), contextlib.suppress(KeyboardInterrupt):
        tffair.train(out=out, **TRAIN)


def write_examples():
    faces = SyntheticSettings(people=16, held_out=3, images=4, size=24, shares=(2, 1, 1, 1))
    shutil.copytree(synthetic_index(faces).root, "faces")
    tffair.train(out="finished", **TRAIN)
    interrupt(
        checkpoints, "save", lambda _, folder, epoch: folder.parent.name == "interrupted", "interrupted"
    )
    interrupt(Sandbox, "train", lambda *arguments: arguments[-1].name == "5", "searching")
    shutil.copytree("finished/policy", "policy")
    tffair.export(run="finished", out="versions")
    tffair.embed(model="finished", data=SHARED["data"], out="embeddings.npz")

    shared = "".join(f"{flag} = {json.dumps(value)}\n" for flag, value in SHARED.items())
    Path("spec.toml").write_text(
        f"seeds = [0]\n[flags]\n{shared}[settings]\nplain = {{}}\n"
        'tuned = { method = "rlrbn", init = "@plain", policy = "policy" }\n'
    )
    worker = ONE_BLOCK + "from tffair.sweeps.worker import main; raise SystemExit(main())"
    with mock.patch.object(processes, "WORKER", [sys.executable, "-c", worker]):
        tffair.sweep(spec="spec.toml", out="sweep")
    tffair.embed(model="sweep/plain-seed0", data=SHARED["data"], out="plain.npz")
    for out, flags in EVALUATIONS.items():
        tffair.evaluate(out=out, **flags)
    Path("commands.json").write_text(json.dumps({"train": TRAIN, "evaluate": EVALUATIONS}, indent=2))

    def anonymous(entry):
        """TensorBoard's files are named after the machine."""
        entry.uname, entry.gname, entry.mtime = "", "", 0
        return None if entry.name.endswith(("/logs", ".lock")) else entry

    with tarfile.open(HERE / "format-1.tar.xz", "w:xz", preset=9) as archive:
        archive.add(".", filter=anonymous)


def flags_of(command):
    with mock.patch("launch.cli.run") as run:
        importlib.import_module(f"launch.{command}").main([])
    given = run.call_args.kwargs
    found = {flag: {"type": "str", "required": flag in given.get("required", ())} for flag in given["paths"]}
    for option in (option for group in given["settings"] for option in group.options()):
        rules = {key: option.field.metadata[key] for key in ("choices", "at_least", "above", "below")}
        rules = {key: list(x) if key == "choices" else x for key, x in rules.items() if x is not None}
        found[option.flag] = {"type": option.kind.__name__, "many": option.many, **rules}
    return found


def parameters_of(function):
    return [
        [each.name, each.kind.name, *([] if each.default is each.empty else [each.default])]
        for each in inspect.signature(function).parameters.values()
    ]


def backbone_of(name):
    """A digest of the weights' names, shapes and order, and an embedding at weights seeded by name."""
    encoder = Encoder(EncoderSettings(name, 32, 4))
    weights = named_weights([encoder])
    names = {id(weight): key for key, weight in weights.items()}
    listing = [(names[id(weight)], weight.shape.as_list()) for weight in encoder.weights]
    for key, weight in weights.items():
        drawn = np.random.default_rng(list(key.encode())).random(weight.shape, np.float32) - 0.5
        kernel = drawn / np.sqrt(np.prod(weight.shape[:-1]))
        weight.assign(1 + drawn if key.endswith(("gamma", "variance")) else kernel)
    image = np.random.default_rng(0).random((1, *encoder.settings.input_size, 3), np.float32)
    digest = hashlib.sha256(json.dumps(listing).encode()).hexdigest()
    return {"weights": digest, "embedding": encoder(image)["embedding"][0].numpy().tolist()}


def write_interface():
    names = {
        f"{module.__name__}:{name}": getattr(module, name)
        for module in (tffair, tffair.layers)
        for name in module.__all__
    }
    signatures, errors = {}, {}
    for name, each in names.items():
        if name.endswith("Error"):
            errors[name] = [base.__name__ for base in each.__mro__]
        elif inspect.isclass(each):
            signatures.update(
                {f"{name}.{key}": parameters_of(getattr(each, key)) for key in ("__init__", "call")}
            )
        else:
            signatures[name] = parameters_of(each)
    sections = {
        "flags": {
            f"{c} --{flag}": rules for c in launch.__main__.COMMANDS for flag, rules in flags_of(c).items()
        },
        "signatures": signatures,
        "errors": errors,
        "backbones": {name: backbone_of(name) for name in backbones.BACKBONES},
    }
    blocks = (
        f' "{title}": {{\n'
        + ",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in rows.items())
        + "\n }"
        for title, rows in sections.items()
    )
    (HERE / "interface-1.json").write_text("{\n" + ",\n".join(blocks) + "\n}\n")


if __name__ == "__main__":
    write_interface()
    exec(ONE_BLOCK)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        write_examples()
