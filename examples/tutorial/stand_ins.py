"""Writes what docs/tutorial.md starts from, out of drawn faces: photos/labels.csv and theirs.onnx.

The encoder is a linear one. Most of the people whom it learnt from are in group A.
"""

from pathlib import Path

import numpy as np
import onnx
import pandas as pd
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from tffair.data.face_template import TEMPLATE
from tffair.data.synthetic.drawing import draw_photos
from tffair.data.synthetic.people import GROUPS, draw_person

SIDE, POOL, DRAWN, CANVAS = 112, 7, 56, 176
rng = np.random.default_rng(0)


def faces_of(group: int, count: int) -> list[Image.Image]:
    photos = draw_photos(draw_person(group, 1.0, count, rng), DRAWN, rng)
    return [Image.fromarray(each).resize((SIDE, SIDE)) for each in photos]


def write_photos(folder: Path, people: int = 240, each: int = 5) -> None:
    """Each face lies somewhere in a larger picture, and the table has its five landmarks."""
    rows = []
    for person in range(people):
        (folder / f"person{person}").mkdir(parents=True)
        for shot, face in enumerate(faces_of(group := person % 3, each)):
            photo, corner = Image.new("RGB", (CANVAS, CANVAS), "grey"), rng.integers(CANVAS - SIDE, size=2)
            photo.paste(face, tuple(corner))
            photo.save(folder / (path := f"person{person}/{shot}.jpg"), quality=95)
            rows.append((path, f"person{person}", GROUPS[group], *(TEMPLATE + corner).ravel()))
    landmarks = [f"{axis}{point}" for point in range(1, 6) for axis in "xy"]
    pd.DataFrame(rows, columns=["path", "identity", "group", *landmarks]).to_csv(
        folder / "labels.csv", index=False
    )


def write_encoder(file: Path, people: int = 400, each: int = 8) -> None:
    groups = rng.choice(3, people, p=[0.9, 0.07, 0.03])
    pooled = np.array([face.reduce(POOL) for group in groups for face in faces_of(group, each)])
    inputs = (pooled.transpose(0, 3, 1, 2).reshape(len(pooled), -1) - 127.5) / 127.5
    fit = LinearDiscriminantAnalysis(solver="eigen", shrinkage=0.001).fit(
        inputs, np.arange(len(inputs)) // each
    )
    weights = {"mean": inputs.mean(axis=0), "axes": fit.scalings_[:, :32]}
    graph = helper.make_graph(
        [
            helper.make_node(
                "AveragePool", ["image"], ["pooled"], kernel_shape=[POOL] * 2, strides=[POOL] * 2
            ),
            helper.make_node("Flatten", ["pooled"], ["flat"]),
            helper.make_node("Sub", ["flat", "mean"], ["centred"]),
            helper.make_node("MatMul", ["centred", "axes"], ["embedding"]),
        ],
        "encoder",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["N", 3, SIDE, SIDE])],
        [helper.make_tensor_value_info("embedding", TensorProto.FLOAT, ["N", 32])],
        [numpy_helper.from_array(each.astype(np.float32), name) for name, each in weights.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), file)


if __name__ == "__main__":
    write_photos(Path("photos"))
    write_encoder(Path("theirs.onnx"))
