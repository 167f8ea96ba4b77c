"""A CPU has no TF32, so these note the switch at the moment when a GPU's kernel would read it."""

import re
import threading

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context

import tffair
from tests.models.onnx_graphs import Graph, iresnet
from tffair.inference.python_models import FunctionGraph
from tffair.inference.saved_models import SavedModelGraph
from tffair.stack import keras
from tffair.tf32 import without_tf32
from tffair.training.exporting.trained import export_run_for_now
from tffair.training.request import TrainRequest

is_on = tf.config.experimental.tensor_float_32_execution_enabled
PRODUCTS = re.compile("Conv2D|DepthwiseConv|MatMul|Einsum")


def multiplies(name):
    """For an op, or for a function with all that it calls."""
    if not context.context().has_function(name):
        return bool(PRODUCTS.search(tf.compat.as_str(name)))
    nodes = context.context().get_function_def(name).node_def
    called = [each.func.name for node in nodes for each in node.attr.values() if each.func.name]
    return any(map(multiplies, {*called, *(node.op for node in nodes)}))


@pytest.fixture
def switch_during(monkeypatch):
    """Calls a function, and gives the switch's states during its products, on any thread."""
    states = set()

    def watch(owner, name, is_product):
        original = getattr(owner, name)

        def call(*args, **more):
            if is_product(*args):
                states.add(is_on())
            return original(*args, **more)

        monkeypatch.setattr(owner, name, call)

    watch(pywrap_tfe, "TFE_Py_FastPathExecute", lambda _, name, *rest: multiplies(name))
    watch(pywrap_tfe, "TFE_Py_Execute", lambda _, device, name, *rest: multiplies(name))
    watch(tf.compat.v1.Session, "run", lambda *_: True)

    def during(function):
        states.clear()
        assert is_on()
        function()
        assert is_on(), "The caller's setting must come back."
        return states

    return during


def test_a_product_is_seen_even_in_a_function_that_was_traced_without_tf32(switch_during):
    square = tf.function(lambda rows: rows @ rows, autograph=False)
    nested = tf.function(lambda rows: square(rows), autograph=False)
    assert switch_during(without_tf32()(lambda: nested(tf.eye(2)))) == {False}
    assert switch_during(lambda: nested(tf.eye(2))) == {True}
    assert switch_during(lambda: tf.eye(2) @ tf.eye(2)) == {True}


@pytest.mark.parametrize("setting", [False, True])
def test_the_callers_setting_comes_back_after_an_error(setting):
    tf.config.experimental.enable_tensor_float_32_execution(setting)
    with pytest.raises(KeyError), without_tf32():
        raise KeyError
    assert is_on() == setting


def test_it_stays_off_until_the_last_thread_leaves():
    entered, leave = threading.Event(), threading.Event()
    other = threading.Thread(target=without_tf32()(lambda: (entered.set(), leave.wait(60))))
    with without_tf32():
        other.start()
        entered.wait(60)
    was_on = is_on()
    leave.set()
    other.join()
    assert (was_on, is_on()) == (False, True)


def test_a_foreign_model_runs_without_it(switch_during, tmp_path):
    model = keras.Sequential([keras.layers.Conv2D(2, 3, input_shape=(3, 3, 3)), keras.layers.Flatten()])
    tf.saved_model.save(model, str(tmp_path))
    for graph in (
        FunctionGraph(model.predict_on_batch, None),
        SavedModelGraph(tmp_path, "serving_default", None),
    ):
        assert switch_during(lambda graph=graph: graph.run(np.ones((1, 3, 3, 3), "f"))) == {False}


def test_an_imported_network_is_checked_without_it(switch_during, tiny, tmp_path):
    flags = {**tiny, "init": iresnet(Graph()).save(tmp_path / "m.onnx"), "metric": "cosine"}
    assert switch_during(TrainRequest.of(tmp_path / "run", flags).job) == {False}


def test_a_run_is_audited_without_it(switch_during, dal_run, plain_run, tiny):
    people = {flag: value for flag, value in tiny.items() if flag.startswith("synthetic")}
    assert switch_during(lambda: tffair.evaluate(model=dal_run, data="synthetic", **people)) == {False}
    assert switch_during(lambda: export_run_for_now(plain_run, None)) == {False}


@pytest.mark.long
@pytest.mark.parametrize("out", ["served", "m.onnx"])
def test_an_export_is_checked_without_it(switch_during, dal_run, tmp_path, out):
    assert switch_during(lambda: tffair.export(run=dal_run, out=tmp_path / out, force=True)) == {False}


@pytest.mark.long
def test_a_run_trains_without_it(switch_during, tiny, tmp_path):
    """Or its audit could inherit a step's kernels."""
    assert switch_during(lambda: tffair.train(out=tmp_path / "run", **tiny)) == {False}
