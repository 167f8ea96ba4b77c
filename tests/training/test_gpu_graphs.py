"""No GPU is at hand, so these read the graphs against TensorFlow's own register of GPU kernels."""

import functools

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import func_graph, kernels

from tests.models.onnx_graphs import Graph, iresnet
from tffair.layers.normalisation import BatchNorm
from tffair.methods import registry
from tffair.methods.gac.gradcam import image_maps
from tffair.methods.partial_fc import ShardedCentres
from tffair.training import trainer as trainer_module
from tffair.training.devices import DeviceSettings, make_strategy
from tffair.training.exporting.folding import fold
from tffair.training.exporting.saved_model.encoder_graph import _signatures
from tffair.training.loop import batches_from

pytestmark = pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="This build has no GPU kernels")

# With deterministic ops on, the GPU kernels of these raise an error or fall back to the host.
REFUSED = {
    *("AdjustContrastv2", "Bincount", "DenseBincount", "CropAndResizeGradBoxes", "CropAndResizeGradImage"),
    *("Dilation2DBackpropFilter", "Dilation2DBackpropInput", "MaxPoolGradWithArgmax", "Svd", "Timestamp"),
    *("ResizeNearestNeighborGrad", "SparseTensorDenseMatMul", "SegmentProd", "SegmentMean"),
    *("SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits"),
}
# The one update of some rows whose GPU kernel we have read. It works in place, and has no atomic sums.
SPARSE_UPDATE = "ResourceSparseApplyKerasMomentum"
# Files are read and resized on the host in any case.
OF_THE_HOST = {"IteratorGetNext", "ScaleAndTranslate", "Assert", "Placeholder"}


@functools.cache
def gpu_kernels(name):
    listed = kernels.get_registered_kernels_for_op(name).kernel
    return [kernel for kernel in listed if kernel.device_type in ("GPU", "DEFAULT")]


def has_gpu_kernel(op):
    def allows(constraint):
        given = op.node_def.attr[constraint.name]
        return set(given.list.type or [given.type]) <= set(constraint.allowed_values.list.type)

    return any(all(map(allows, kernel.constraint)) for kernel in gpu_kernels(op.type))


def fault(op):
    if op.type in OF_THE_HOST or tf.string in {each.dtype for each in (*op.inputs, *op.outputs)}:
        return None
    if op.type in REFUSED or "Scatter" in op.type.replace("TensorListScatter", ""):
        return f"{op.type} is refused"
    if op.type.startswith("ResourceSparse") and op.type != SPARSE_UPDATE:
        return f"{op.type} may not be deterministic"
    if op.type == SPARSE_UPDATE and op.get_attr("Tindices") != tf.int64:
        return f"{op.type} overflows on a large table"
    if op.type.startswith("FusedBatchNormGrad") and not op.get_attr("is_training"):
        return f"{op.type} is refused outside training"
    if not has_gpu_kernel(op):
        return f"{op.type} has no kernel for {', '.join(each.dtype.name for each in op.inputs)}"


def is_table(tensor, shape):
    return shape is not None and tensor.shape == shape


def spy(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **more: calls.append(args) or original(*args, **more))
    return calls


@pytest.fixture
def faults(monkeypatch):
    """Calls a function, and gives the faults in whatever it traces."""
    tf.config.experimental.enable_op_determinism()
    monkeypatch.setattr(trainer_module, "kind", lambda strategy: "GPU")
    graphs, summed = (
        spy(monkeypatch, *each)
        for each in [(func_graph.FuncGraph, "__init__"), (tf.distribute.ReplicaContext, "all_reduce")]
    )

    def of(function, table=None):
        """No op may yield a tensor of the shape `table`."""
        graphs.clear()
        function()
        ops = [op for graph, *_ in graphs for op in graph.get_operations()]
        assert ops
        return {
            *map(fault, ops),
            *(f"{op.type} copies the table" for op in ops for each in op.outputs if is_table(each, table)),
            *("int32 is all-reduced" for _, _, each in summed if each.dtype == tf.int32),
        } - {None}

    return of


def of_training(faults, job, trainer):
    batches = iter(batches_from(job, trainer))
    steps = [
        trainer.train_step,
        *(functools.partial(trainer._adversary_step, a) for a in trainer.adversaries),
    ]
    table = trainer.centres and trainer.centres.state[0].shape
    return faults(
        lambda: [trainer._distributed(step).get_concrete_function(batches) for step in steps], table
    )


RUNS = [
    {"method": "gac,rlrbn,dal", "devices": 2},
    {"method": "gac,mrbn,dal,arcface", "precision": "mixed_bfloat16"},
    {"method": "gac,dal", "precision": "mixed_float16"},
    {
        "method": "gac,nsoftmax",
        "batch_statistics": False,
        "optimiser": "adam",
        "compare": "pairs",
        "devices": 2,
    },
    {"method": "adaface", "devices": 2},
    {"method": "cifp,distil", "devices": 2, "init": "m.onnx", "mirror": "none"},
    {"method": "triplet", "devices": 2},
    {"method": "softmax", "backbone": "mobilefacenet"},
]


def test_the_runs_below_have_every_method():
    assert {name for run in RUNS for name in registry.complete(run["method"].split(","))} == set(
        registry.METHODS
    )


@pytest.mark.parametrize(
    "flags",
    [RUNS[0], *(pytest.param(run, marks=pytest.mark.long) for run in RUNS[1:])],
    ids=lambda flags: flags["method"],
)
def test_training_can_run_on_a_gpu(faults, prepared, flags, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    iresnet(Graph()).save(tmp_path / "m.onnx")
    assert of_training(faults, *prepared(**flags)) == set()


@pytest.mark.parametrize(
    "flags",
    [
        pytest.param({"optimiser": "sgd"}, marks=pytest.mark.long),
        pytest.param(
            {"optimiser": "sgd", "devices": 2, "precision": "mixed_float16"}, marks=pytest.mark.long
        ),
        pytest.param({"optimiser": "adam"}, marks=pytest.mark.long),
        {"optimiser": "adam", "devices": 2},
    ],
    ids=lambda flags: "-".join(map(str, flags.values())),
)
def test_partial_fc_can_run_on_a_gpu(faults, prepared, flags):
    job, trainer = prepared(**flags, sample_rate=0.25, synthetic_people=60, synthetic_images=2, batch_size=6)
    assert of_training(faults, job, trainer) == set()


@pytest.mark.parametrize("devices", [1, 2])
def test_partial_fcs_centres_can_be_saved_and_restored_on_a_gpu(faults, devices, tmp_path):
    with make_strategy(DeviceSettings(devices), 2).scope():
        centres = ShardedCentres(9, 4, 0.5, 2, 0)
    assert (
        faults(lambda: (centres.save(tmp_path / "centres"), centres.restore(tmp_path / "centres"))) == set()
    )


def test_each_way_of_moving_a_whole_table_is_found(faults):
    table = tf.Variable(tf.ones([9, 4]))
    slot = tf.Variable(tf.ones([9, 4]))
    rows = {"indices": [0], "grad": [[1.0] * 4], "lr": 1.0, "momentum": 0.0}

    @tf.function(autograph=False)
    def unfit():
        tf.raw_ops.ResourceScatterUpdate(resource=table.handle, indices=[0], updates=tf.ones([1, 4]))
        tf.raw_ops.ResourceSparseApplyMomentum(var=table.handle, accum=slot.handle, **rows)
        tf.raw_ops.ResourceSparseApplyKerasMomentum(var=table.handle, accum=slot.handle, **rows)
        return table[:1]

    assert faults(unfit, table.shape) == {
        "ResourceScatterUpdate is refused",
        "ResourceSparseApplyMomentum may not be deterministic",
        "ResourceSparseApplyKerasMomentum overflows on a large table",
        "ReadVariableOp copies the table",
    }


def test_reviews_and_exports_can_run_on_a_gpu(faults, prepared):
    job, trainer = prepared(method="gac,rlrbn,dal")
    encoder, images = trainer.encoder, np.zeros((2, 20, 20, 3), "f")
    assert faults(lambda: job.inputs.extractor(encoder)(job.train.take(np.arange(2)))) == set()
    assert faults(lambda: image_maps(encoder, images, np.ones((2, 16)))) == set()
    fold(encoder)
    assert faults(lambda: _signatures(encoder, "sum")) == set()


def test_each_kind_of_fault_is_found(faults, on_replicas):
    @tf.function(autograph=False)
    def unfit(maps):
        with tf.GradientTape() as tape:
            tape.watch(maps)
            outputs = layer(maps)
        return tape.gradient(outputs, maps), tf.scatter_nd([[0]], maps, maps.shape), tf.linalg.eig(maps)

    def count(rows):
        return tf.distribute.get_replica_context().all_reduce("SUM", tf.size(rows))

    layer = BatchNorm()
    assert faults(lambda: (unfit(tf.ones([1, 2, 2, 2])), on_replicas(lambda: count, [np.ones(2)], [1]))) == {
        "FusedBatchNormGradV3 is refused outside training",
        "ScatterNd is refused",
        "Eig has no kernel for float32",
        "int32 is all-reduced",
    }
