"""What makes a SavedModel fit for the server: warm-up requests, and a check through the server's loader."""

import io
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import prediction_log_pb2

from tffair import storage
from tffair.data import images
from tffair.data.synthetic.drawing import draw_photos
from tffair.data.synthetic.people import draw_person
from tffair.errors import TffairError
from tffair.models.encoder import Encoder
from tffair.serving.saved_model import fused_embedding

WARM_UP = Path("assets.extra", "tf_serving_warmup_requests")
_PYTHON_OPS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}
_TOLERANCE = 1e-3

Requests = Mapping[str, Mapping[str, np.ndarray]]  # Each signature's inputs.


def sample_requests(encoder: Encoder) -> tuple[Requests, np.ndarray]:
    """A request of drawn faces for each signature, and those faces as the encoder takes them."""
    rng, size, encoded = np.random.default_rng(0), encoder.settings.input_size, []
    for side, kind in ((112, "JPEG"), (96, "PNG")):
        (pixels,) = draw_photos(draw_person(0, 1.0, 1, rng), side, rng)
        Image.fromarray(pixels).save(file := io.BytesIO(), kind)
        encoded.append(file.getvalue())
    contents = np.array(encoded, object)
    requests = {"serving_default": {"image_bytes": contents}, "pixels": {"image": pixels[None]}}
    if encoder.adaptation is not None:
        requests["known_groups"] = {"image_bytes": contents, "group": np.array([b"", b""], object)}
    return requests, images.decode_batch(contents, size).numpy()


def write_warm_up(folder: Path, requests: Requests) -> None:
    with tf.io.TFRecordWriter(str(folder / WARM_UP)) as writer:
        for signature, inputs in requests.items():
            log = prediction_log_pb2.PredictionLog()
            log.predict_log.request.model_spec.signature_name = signature
            for name, values in inputs.items():
                log.predict_log.request.inputs[name].CopyFrom(tf.make_tensor_proto(values))
            writer.write(log.SerializeToString())


def unservable_ops(folder: Path) -> list[str]:
    """Those that need Python, XLA or a library of custom ops, in the graph or in its functions."""
    (meta,) = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs
    functions = meta.graph_def.library.function
    nodes = [*meta.graph_def.node, *(node for function in functions for node in function.node_def)]
    found = {
        node.op for node in nodes if node.op in _PYTHON_OPS or node.op.startswith("Xla") or ">" in node.op
    }
    if any(
        "_XlaMustCompile" in each.attr and each.attr["_XlaMustCompile"].b for each in (*nodes, *functions)
    ):
        found.add("forced XLA")
    return sorted(found)


def verify(folder: Path, requests: Requests, reference: Encoder, scaled: np.ndarray, mirror: str) -> None:
    """Loads the model in a session, as the server does, and holds each signature to the `reference`."""
    if ops := unservable_ops(folder):
        raise TffairError(
            f"The export needs {', '.join(ops)}, which TF Serving lacks. No version was written."
        )
    expected = fused_embedding(reference, scaled, mirror).numpy()
    with storage.plainly_named(folder) as path, tf.compat.v1.Session(graph=tf.Graph()) as session:
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], str(path)).signature_def
        for name, inputs in requests.items():
            feed = {signatures[name].inputs[key].name: values for key, values in inputs.items()}
            found = session.run(signatures[name].outputs["embedding"].name, feed)
            if not (error := np.abs(found - expected[-len(found) :]).max()) < _TOLERANCE:
                raise TffairError(
                    f"The export's {name} differs from the run's encoder by {error:.2g}. "
                    "No version was written."
                )
