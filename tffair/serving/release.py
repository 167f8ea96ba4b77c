"""What makes a SavedModel fit for the server: warm-up requests, and a check through the server's loader."""

import io
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from PIL import Image
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import prediction_log_pb2

from tffair import storage
from tffair.data.pipeline import decoding
from tffair.data.synthetic.drawing import draw_photos
from tffair.data.synthetic.people import draw_person
from tffair.errors import TffairError
from tffair.models.encoder import Encoder

WARM_UP = Path("assets.extra", "tf_serving_warmup_requests")
_PYTHON_OPS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}
_TOLERANCE = 1e-3

Requests = Mapping[str, Mapping[str, np.ndarray]]  # Each signature's inputs.
Answer = Callable[[str, Mapping[str, np.ndarray]], np.ndarray]  # A signature's embeddings for its inputs.


class Sample(NamedTuple):
    """A request of drawn faces for each signature, and the embeddings that the encoder gives those faces."""

    requests: Requests
    expected: np.ndarray

    @classmethod
    def of(cls, encoder: Encoder, mirror: str) -> "Sample":
        rng, encoded = np.random.default_rng(0), []
        for side, kind in ((112, "JPEG"), (96, "PNG")):
            (pixels,) = draw_photos(draw_person(0, 1.0, 1, rng), side, rng)
            Image.fromarray(pixels).save(file := io.BytesIO(), kind)
            encoded.append(file.getvalue())
        image_bytes = np.array(encoded, object)
        requests = {"serving_default": {"image_bytes": image_bytes}, "pixels": {"image": pixels[None]}}
        for name, signature in encoder.extra_signatures().items():
            blanks = {key: tf.fill([len(encoded)], blank).numpy() for key, blank in signature.blanks.items()}
            requests[name] = {"image_bytes": image_bytes, **blanks}
        scaled = decoding.decode_batch(image_bytes, encoder.settings.input_size)
        return cls(requests, encoder.fused(scaled, mirror).numpy())

    def verify(self, answer: Answer) -> None:
        """Holds each signature of an export to the encoder."""
        for name, inputs in self.requests.items():
            found = answer(name, inputs)
            if not (error := np.abs(found - self.expected[-len(found) :]).max()) < _TOLERANCE:
                raise TffairError(
                    f"The export's {name} differs from the run's encoder by {error:.2g}, so it was not kept."
                )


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


def verify_as_served(folder: Path, sample: Sample) -> None:
    """Checks the model's ops, and its answers when it is loaded in a session, as the server loads it."""
    if ops := unservable_ops(folder):
        raise TffairError(f"The export needs {', '.join(ops)}, which TF Serving lacks, so it was not kept.")
    with storage.plainly_named(folder) as path, tf.compat.v1.Session(graph=tf.Graph()) as session:
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], str(path)).signature_def

        def answer(name: str, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
            feed = {signatures[name].inputs[key].name: values for key, values in inputs.items()}
            return session.run(signatures[name].outputs["embedding"].name, feed)

        sample.verify(answer)
