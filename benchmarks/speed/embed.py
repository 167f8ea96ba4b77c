"""A whole `embed` against insightface on photographs, and against a bare ONNX Runtime loop on LFW's crops.

--mbf is insightface's small encoder, such as w600k_mbf.onnx, or the traced.onnx that
`peers/torch_networks.py FOLDER mobilefacenet` writes. On photographs both sides have it and SCRFD-500M.
"""

import itertools
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
from PIL import Image

from benchmarks.command import PEERS, Data, Out
from benchmarks.real_sets import ENCODERS, PublishedEncoder
from tffair.inference.opening import open_model
from tffair.inference.quantising import quantised
from tffair.inference.settings import ModelSettings

_CALIBRATING = 64  # Crops from which the int8 encoder is made.
Command = Sequence[object]


def _in_frame(size: tuple[int, int]) -> Callable[[Image.Image, np.random.Generator], Image.Image]:
    """The photograph at a random size and place before a wall, with a sensor's noise."""

    def framed(photograph: Image.Image, rng: np.random.Generator) -> Image.Image:
        frame = Image.fromarray(rng.integers(60, 200, (6, 8, 3), np.uint8)).resize(size)
        scale = rng.uniform(0.6, 1) * size[1] / photograph.height
        person = photograph.resize([round(side * scale) for side in photograph.size])
        frame.paste(person, (rng.uniform(size=2) * np.subtract(size, person.size)).astype(int).tolist())
        noise = rng.integers(-3, 4, (size[1], size[0], 1), np.int16)
        return Image.fromarray((np.asarray(frame) + noise).clip(0, 255).astype(np.uint8))

    return framed


# How each set is made from the unaligned originals, and how many files it has.
PHOTOGRAPHS = {
    "originals": (lambda photograph, rng: photograph, 1500),
    "640x480": (_in_frame((640, 480)), 1500),
    "1920x1080": (_in_frame((1920, 1080)), 1000),
    "4000x3000": (_in_frame((4000, 3000)), 300),
}


def photographs(data: Path, out: Path, name: str) -> Path:
    folder = out / name
    if not folder.exists():
        folder.mkdir(parents=True)
        make, count = PHOTOGRAPHS[name]
        originals = sorted([*data.glob("raw/lfw/*/*.jpg"), *data.glob("raw/fgnet/*.JPG")])
        for number in range(count):
            file = folder / f"{number:05}.jpg"
            if number < len(originals):
                original = Image.open(originals[number]).convert("RGB")
                make(original, np.random.default_rng(number)).save(file, quality=90)
            else:
                shutil.copyfile(folder / f"{number % len(originals):05}.jpg", file)
    return folder


def crops(data: Path, out: Path) -> Path:
    """LFW's, in one folder."""
    folder = out / "crops"
    if not folder.exists():
        folder.mkdir(parents=True)
        for file in data.glob("lfw/images/*/*.jpg"):
            shutil.copyfile(file, folder / file.name)
    return folder


def in_int8(data: Path, out: Path, model: Path, flags: dict) -> Path:
    files = sorted(crops(data, out).iterdir())[:_CALIBRATING]
    encoder = open_model(model, ModelSettings.from_flags(flags)).encoder
    return Path(quantised(encoder, [np.asarray(Image.open(each)) for each in files], out).graph.name)


def compare(label: str, peer: Command, ours: dict[str, Command], result: Path, rounds: int) -> None:
    """Whole processes take turns."""
    seconds: dict[str, list[float]] = {name: [] for name in ("peer", *ours)}
    embedded = {}
    for _, (name, command) in itertools.product(range(rounds), {"peer": peer, **ours}.items()):
        result.unlink(missing_ok=True)
        start = time.perf_counter()
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)
        seconds[name].append(time.perf_counter() - start)
        embedded[name] = int(done.stdout.split()[-1]) if name == "peer" else len(np.load(result)["path"])
    print(
        f"{label}: the peer embeds {embedded['peer']}, {embedded['peer'] / np.median(seconds['peer']):.0f}/s"
    )
    for name in ours:
        ratios = np.divide(seconds["peer"], seconds[name])
        spread = f"{ratios.min():.2f} to {ratios.max():.2f}"
        print(f"  {name}: {np.median(ratios):.2f} times ({spread}), {embedded[name]} embedded", flush=True)


def run(
    data: Data,
    out: Out,
    python: Annotated[Path, "A Python with insightface and onnxruntime."],
    mbf: Annotated[Path, "The ONNX file of insightface's small encoder."],
    sets: Annotated[Sequence[str], "Photographs' sizes, or encoders for crops."] = (
        *PHOTOGRAPHS,
        *ENCODERS,
        "mbf",
    ),
    rounds: Annotated[int, "The turns of each process."] = 3,
) -> None:
    result = out / "embeddings.npz"
    pack = out / "pack"
    pack.mkdir(parents=True, exist_ok=True)
    detector = shutil.copyfile(data / "encoders/scrfd_500m.onnx", pack / "scrfd_500m.onnx")
    shutil.copyfile(mbf, pack / "mbf.onnx")

    for name in sets:
        encoder = ENCODERS.get(name, PublishedEncoder(str(mbf), "cosine", {}))
        model = data / "encoders" / encoder.file
        embed = [sys.executable, "-m", "tffair", "embed", f"--out={result}", *encoder.feeding_arguments()]
        if name in PHOTOGRAPHS:
            folder = photographs(data, out, name)
            embed += [f"--data={folder}", f"--detector={detector}"]
            peer = [python, PEERS / "embed.py", "insightface", folder, pack]
        else:
            folder = crops(data, out)
            embed += [f"--data={folder}"]
            peer = [python, PEERS / "embed.py", "bare", folder, model]
        ours: dict[str, Command] = {
            "default": [*embed, f"--model={model}"],
            "float32": [*embed, f"--model={model}", "--precision=float32"],
            "int8": [*embed, f"--model={in_int8(data, out, model, encoder.feeding)}"],
        }
        compare(name, peer, ours, result, rounds)
