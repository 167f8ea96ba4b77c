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
from tffair.deploy.exporting.formats import as_a_pair, require_close
from tffair.errors import TffairError
from tffair.images.faces import AS_THEY_ARE
from tffair.inference.face_model import FaceModel
from tffair.inference.feed_check import synthetic_faces
from tffair.matching.metrics import Metric
from tffair.matching.remedies.profile import Profile
from tffair.models import preprocessing
from tffair.models.encoder import Encoder

WARM_UP = Path("assets.extra", "tf_serving_warmup_requests")
_PYTHON_OPS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}

Arrays = Mapping[str, np.ndarray]
Answer = Callable[[str, Arrays], Arrays]  # A signature's outputs for its inputs.


def synthetic_files() -> np.ndarray:
    """A JPEG and a PNG file, of two people and in different sizes."""
    encoded = []
    for face, side, kind in zip(synthetic_faces(2, 1), (112, 96), ("JPEG", "PNG"), strict=True):
        file = io.BytesIO()
        Image.fromarray(face).resize((side, side)).save(file, kind)
        encoded.append(file.getvalue())
    return np.array(encoded, object)


def pixels_of(files: np.ndarray) -> list[np.ndarray]:
    return [np.asarray(Image.open(io.BytesIO(content))) for content in files]


class CheckRequests(NamedTuple):
    """A request for each signature, and the outputs that the run gives for it."""

    requests: dict[str, Arrays]
    expected: dict[str, Arrays]

    @classmethod
    def of(
        cls, encoder: Encoder, mirror: str, metric: Metric | None = None, profile: Profile | None = None
    ) -> "CheckRequests":
        """With the `metric` of its pairs, it has a request for the signature `verify` too."""
        settings = encoder.settings
        if settings.takes_images:
            inputs = {"image_bytes": synthetic_files()}
            faces = preprocessing.decode_batch(inputs["image_bytes"], settings.input_size)
        else:
            faces = np.random.default_rng(0).normal(size=(2, settings.embedding_size)).astype(np.float32)
            faces = faces if profile is None else profile.made_familiar(faces)
            inputs = {"embedding": faces}
        rows = encoder.fused(tf.constant(faces), mirror).numpy()
        sample = cls.of_two_faces(inputs, rows, {"embedding": rows}, metric)
        if encoder.takes_groups:
            sample.add("known_groups", {**inputs, "group": np.full(2, b"", object)}, {"embedding": rows})
        return sample

    @classmethod
    def of_two_faces(
        cls, inputs: Arrays, rows: np.ndarray, outputs: Arrays, metric: Metric | None
    ) -> "CheckRequests":
        """`inputs` and `outputs` are the default signature's, and `rows` are what the `metric` compares."""
        sample = cls({"serving_default": inputs}, {"serving_default": outputs})
        if "image_bytes" in inputs:  # Only the second file, a PNG, has the same pixels in every decoder.
            second = {name: each[1:] for name, each in inputs.items()}
            second["image"] = np.array(pixels_of(second.pop("image_bytes")))
            sample.add("pixels", second, {name: each[1:] for name, each in outputs.items()})
        if metric is not None:
            score = metric.shown(metric.rowwise(rows[:1], rows[1:]))
            sample.add("verify", as_a_pair(inputs), {"score": score})
        return sample

    def add(self, signature: str, inputs: Arrays, outputs: Arrays) -> None:
        self.requests[signature] = inputs
        self.expected[signature] = outputs

    def rows_of(self, model: FaceModel) -> np.ndarray:
        """What a `model` gives for the default signature's request."""
        request = self.requests["serving_default"]
        if "embedding" in request:
            return model.of_vectors(request["embedding"])
        return model.embed(pixels_of(request["image_bytes"]), AS_THEY_ARE).rows

    def verify(self, answer: Answer) -> None:
        """Holds each signature of an export to the run."""
        for name, inputs in self.requests.items():
            found = answer(name, inputs)
            for output, expected in self.expected[name].items():
                require_close(name, found[output], expected)


def write_warm_up(folder: Path, requests: Mapping[str, Arrays]) -> None:
    (folder / WARM_UP).parent.mkdir(exist_ok=True)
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


def verify_as_served(folder: Path, sample: CheckRequests) -> None:
    """Checks the model's ops, and its answers when it is loaded in a session, as the server loads it."""
    if ops := unservable_ops(folder):
        raise TffairError(f"The export needs {', '.join(ops)}, which TF Serving lacks, so it was not kept.")
    with storage.plainly_named(folder) as path, tf.compat.v1.Session(graph=tf.Graph()) as session:
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], str(path)).signature_def

        def answer(name: str, inputs: Arrays) -> Arrays:
            feed = {signatures[name].inputs[key].name: values for key, values in inputs.items()}
            return session.run({key: each.name for key, each in signatures[name].outputs.items()}, feed)

        sample.verify(answer)
