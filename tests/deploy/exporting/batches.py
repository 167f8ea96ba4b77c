"""A server joins the requests of different clients in one batch, so no row may depend on another."""

import numpy as np
import onnxruntime
import tensorflow as tf


def onnx_caller(file):
    session = onnxruntime.InferenceSession(str(file))
    names = [each.name for each in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


def signature_caller(signature):
    def call(inputs):
        outputs = signature(**{name: tf.constant(rows) for name, rows in inputs.items()})
        return {name: each.numpy() for name, each in outputs.items()}

    return call


def assert_rows_are_independent(call, inputs):
    whole = call(inputs)
    count = len(next(iter(inputs.values())))
    shuffled = np.random.default_rng(0).permutation(count)
    for rows in (shuffled, *np.split(shuffled, [1, count // 2])):
        found = call({name: each[rows] for name, each in inputs.items()})
        for name, expected in whole.items():
            np.testing.assert_allclose(found[name], expected[rows], rtol=1e-3, atol=1e-3, err_msg=name)
