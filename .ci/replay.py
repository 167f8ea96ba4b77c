"""Loads exports as TF Serving does, replays their warm-up requests, and prints the outputs as JSON.

It needs only TensorFlow, of any version from 2.15, and the messages of tensorflow-serving-api.
"""

import json
import sys

import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2


def replay(folder: str) -> dict[str, dict]:
    records = tf.data.TFRecordDataset(f"{folder}/assets.extra/tf_serving_warmup_requests").as_numpy_iterator()
    requests = [prediction_log_pb2.PredictionLog.FromString(each).predict_log.request for each in records]
    replies = {}
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], folder).signature_def
        for request in requests:
            signature = signatures[request.model_spec.signature_name]
            feed = {
                signature.inputs[name].name: tf.make_ndarray(each) for name, each in request.inputs.items()
            }
            outputs = session.run({name: each.name for name, each in signature.outputs.items()}, feed)
            replies[request.model_spec.signature_name] = {
                name: each.tolist() for name, each in outputs.items()
            }
    return replies


if __name__ == "__main__":
    print(json.dumps([replay(folder) for folder in sys.argv[1:]]))
