"""Photographs of people who are patterns of blots, and a linear encoder that a shared cover fools."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from scipy import ndimage

SIDE = 32
WEIGHTS = np.random.default_rng(0).normal(size=(3 * SIDE * SIDE, 48)).astype(np.float32)


def photographs(people, seed):
    """Three of each person, who is a pattern of blots."""
    rng = np.random.default_rng(seed)

    def blots(count):
        return ndimage.gaussian_filter(rng.normal(size=(count, SIDE, SIDE, 1)), (0, 1, 1, 0))

    pixels = 128 + 110 * blots(people).repeat(3, axis=0) + 60 * blots(3 * people)
    return (pixels + rng.normal(0, 4, (1, SIDE, SIDE, 3))).clip(0, 255).astype(np.uint8)


def encoded(pixels):
    return (pixels.transpose(0, 3, 1, 2).reshape(len(pixels), -1).astype("f") / 127.5 - 1) @ WEIGHTS


def covered(pixels, top=22):
    """With none of the covers that debias draws."""
    pixels = pixels.copy()
    pixels[:, top:, 5:-5] = 200
    return pixels


def save_encoder(file):
    graph = helper.make_graph(
        [helper.make_node("Flatten", ["image"], ["flat"]), helper.make_node("MatMul", ["flat", "w"], ["e"])],
        "encoder",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["N", 3, SIDE, SIDE])],
        [helper.make_tensor_value_info("e", TensorProto.FLOAT, ["N", WEIGHTS.shape[1]])],
        [numpy_helper.from_array(WEIGHTS, "w")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    onnx.save(model, file)
