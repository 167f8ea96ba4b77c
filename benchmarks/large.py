"""Large data sets made of a few images, and the memory that a task takes on them. It needs Linux."""

import concurrent.futures
import io
import multiprocessing
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tffair.data.synthetic.drawing import draw_photos
from tffair.data.synthetic.people import draw_person


def drawn_faces(side: int) -> list[bytes]:
    rng = np.random.default_rng(0)
    faces = []
    for pixels in draw_photos(draw_person(0, 1.0, 100, rng), side, rng):
        Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=95)
        faces.append(file.getvalue())
    return faces


def write_set(folder: Path, count: int, each: int, images: list[bytes]) -> None:
    """The same rows as files with a manifest, and as RecordIO. The files are links to a few."""
    folder.mkdir()
    with (
        (folder / "labels.csv").open("w") as manifest,
        (folder / "train.idx").open("w") as offsets,
        (folder / "train.rec").open("wb") as records,
    ):
        manifest.write("path,identity,group,age\n")
        for row in range(count):
            person = row // each
            image = images[row % len(images)]
            file = folder / f"m.{person:06x}/{row}-FaceId-0.jpg"
            file.parent.mkdir(exist_ok=True)
            if row < len(images):
                file.write_bytes(image)
            else:
                source = row % len(images)
                file.hardlink_to(folder / f"m.{source // each:06x}/{source}-FaceId-0.jpg")
            manifest.write(f"{file.parent.name}/{file.name},m.{person:06x},group{person % 4},{row % 70}\n")
            offsets.write(f"{row}\t{records.tell()}\n")
            header = struct.pack("<IIIfQQ", 0xCED7230A, 24 + len(image), 0, person, row, 0)
            records.write(header + image + bytes(-len(image) % 4))


def peak() -> float:
    """In GB. Unlike getrusage's, this figure of Linux's does not start from the parent process's."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9


def apart(task: Callable[[Any], Any], argument: Any) -> Any:
    """Runs the task in a new process, which has its own `peak`."""
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(task, argument).result()
