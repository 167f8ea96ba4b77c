import re
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

from tests.harness import ROOT


def test_the_grpc_example_takes_a_reply_above_the_default_limit(tmp_path, monkeypatch):
    large = np.arange(1_200_000, dtype=np.float32)[None]

    class StandIn(prediction_service_pb2_grpc.PredictionServiceServicer):
        def Predict(self, request, context):
            return predict_pb2.PredictResponse(outputs={"embedding": tf.make_tensor_proto(large)})

    server = grpc.server(ThreadPoolExecutor(1))
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(StandIn(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    programs = re.findall(r"```python\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.S)
    (program,) = (each for each in programs if "tensorflow_serving" in each)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.jpg").write_bytes(b"a face")
    names = {}
    try:
        exec(program.replace("localhost:8500", f"127.0.0.1:{port}"), names)
    finally:
        server.stop(None).wait()
    np.testing.assert_array_equal(names["embedding"], large[0])
