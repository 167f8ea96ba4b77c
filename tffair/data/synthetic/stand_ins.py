"""Stand-ins for a user's photographs and encoder, made from synthetic faces."""

from pathlib import Path

import numpy as np
import onnx
import pandas as pd
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from tffair.data.crop_format import HEIGHT, TEMPLATE
from tffair.data.index import Index
from tffair.data.synthetic.drawing import draw_photos
from tffair.data.synthetic.people import GROUPS, draw_person

# All these sizes are choices, which keep the manual's examples quick and their unfairness visible.
_DRAWN_SIDE = 56
_PHOTO_SIDE = 176

# The sizes are choices: enough people for an FMR of 1%, and an encoder that is weak and quick to fit.
_PEOPLE = 240
_PHOTOS_OF_EACH = 5
_STAFF = 200

_ENCODERS_PEOPLE = 400
_ENCODERS_PHOTOS_OF_EACH = 8
_ENCODERS_GROUP_SHARES = (0.9, 0.07, 0.03)
_POOL = 7
_DIMENSIONS = 32


def _draw_faces(group: int, count: int, rng: np.random.Generator) -> tuple[list[Image.Image], np.ndarray]:
    """One person's aligned faces, and their ages."""
    person = draw_person(group, 1.0, count, rng)
    drawn = draw_photos(person, _DRAWN_SIDE, rng)
    faces = [Image.fromarray(pixels).resize((HEIGHT, HEIGHT)) for pixels in drawn]
    return faces, person.age.astype(int)


def write_photos(folder: Path, rng: np.random.Generator) -> pd.DataFrame:
    """Each face lies somewhere in a larger picture. Returns the manifest, which has its five landmarks."""
    rows = []
    for person in range(_PEOPLE):
        name = f"person{person}"
        group = person % len(_ENCODERS_GROUP_SHARES)
        (folder / name).mkdir(parents=True)
        faces, ages = _draw_faces(group, _PHOTOS_OF_EACH, rng)
        for shot, (face, age) in enumerate(zip(faces, ages, strict=True)):
            photo = Image.new("RGB", (_PHOTO_SIDE, _PHOTO_SIDE), "grey")
            corner = rng.integers(_PHOTO_SIDE - HEIGHT, size=2)
            photo.paste(face, tuple(corner))
            path = f"{name}/{shot}.jpg"
            photo.save(folder / path, quality=95)
            landmarks = (TEMPLATE + corner).ravel().round(2)
            rows.append((path, name, GROUPS[group], age, *landmarks))
    manifest = pd.DataFrame(rows, columns=["path", "identity", "group", "age", *Index.LANDMARKS])
    manifest.to_csv(folder / "labels.csv", index=False)
    _write_lists_for_searching(folder, manifest)
    return manifest


def _write_lists_for_searching(folder: Path, manifest: pd.DataFrame) -> None:
    """The staff's first photographs, and the second ones of three of them and of someone not enrolled."""
    first_photos = manifest[::_PHOTOS_OF_EACH]
    second_photos = manifest[1::_PHOTOS_OF_EACH]
    first_photos[:_STAFF].to_csv(folder / "staff.csv", index=False)
    second_photos.iloc[[0, 1, 2, _STAFF]].to_csv(folder / "visitors.csv", index=False)


def write_encoder(file: Path, rng: np.random.Generator) -> None:
    """A linear encoder. It is unfair, since most of the people whom it learns from are in the first group."""
    pooled = []
    for group in rng.choice(len(_ENCODERS_GROUP_SHARES), _ENCODERS_PEOPLE, p=_ENCODERS_GROUP_SHARES):
        faces, _ = _draw_faces(group, _ENCODERS_PHOTOS_OF_EACH, rng)
        pooled += [np.asarray(face.reduce(_POOL)).transpose(2, 0, 1).ravel() for face in faces]
    inputs = (np.array(pooled) - 127.5) / 127.5
    people = np.arange(len(inputs)) // _ENCODERS_PHOTOS_OF_EACH
    fitted = LinearDiscriminantAnalysis(solver="eigen", shrinkage=0.001).fit(inputs, people)
    onnx.save(_linear_model(inputs.mean(axis=0), fitted.scalings_[:, :_DIMENSIONS]), file)


def _linear_model(mean: np.ndarray, axes: np.ndarray) -> onnx.ModelProto:
    nodes = [
        helper.make_node("AveragePool", ["image"], ["pooled"], kernel_shape=[_POOL] * 2, strides=[_POOL] * 2),
        helper.make_node("Flatten", ["pooled"], ["flat"]),
        helper.make_node("Sub", ["flat", "mean"], ["centred"]),
        helper.make_node("MatMul", ["centred", "axes"], ["embedding"]),
    ]
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, ["N", 3, HEIGHT, HEIGHT])
    embedding = helper.make_tensor_value_info("embedding", TensorProto.FLOAT, ["N", _DIMENSIONS])
    weights = [
        numpy_helper.from_array(mean.astype(np.float32), "mean"),
        numpy_helper.from_array(axes.astype(np.float32), "axes"),
    ]
    graph = helper.make_graph(nodes, "encoder", [image], [embedding], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
