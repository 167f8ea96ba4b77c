from unittest import mock

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from onnx import TensorProto, helper

import tffair
from tffair.exporting.onnx_format.nodes import Value, Writer
from tffair.matching.remedies.adapters import ADAPTERS
from tffair.matching.remedies.base import Faces
from tffair.matching.remedies.remedy import Remedy
from tffair.models.weights import named_weights
from tffair.training import recipe, running
from tffair.training.architecture import with_architecture


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize("name", ["cosface", "dal", "gac"])
def test_a_part_repeats_its_keras_network_in_numpy_and_in_onnx(name, metric, rng):
    asked = recipe.Recipe.from_flags({"preset": "adapt", "method": name, "embeddings": "e.npz"})
    architecture = {"metric": metric, "dimensions": 6, "adapter": True}
    encoder = with_architecture(asked, architecture, None).make_encoder({"group": list("abc")})
    weights = named_weights([encoder])
    for key, weight in weights.items():
        positive = key.endswith(("variance", "radius"))
        weight.assign(rng.uniform(0.5, 2, weight.shape) if positive else rng.normal(0, 0.4, weight.shape))
    if metric == "cosine":
        encoder.standardiser.centre.assign(np.zeros(6))
    part = ADAPTERS[name].of_weights({key: weight.numpy() for key, weight in weights.items()})
    vectors = 2 * rng.normal(size=(200, 6)).astype(np.float32)
    vectors = Remedy(encoder.settings.metric, np.zeros(6, np.float32)).faces(vectors).vector
    expected = encoder.fused(vectors, "none")
    assert name != "gac" or len(set(encoder.estimate(vectors).numpy())) > 1
    np.testing.assert_allclose(part(Faces(vectors, vectors, metric != "cosine")).vector, expected, atol=2e-4)

    given = Value(writer := Writer(13, "part"), "x")
    part(Faces(given, given, metric != "cosine"), writer.ops).vector.named("y")
    ends = ([helper.make_tensor_value_info(end, TensorProto.FLOAT, None)] for end in "xy")
    model = helper.make_model(
        helper.make_graph(writer.nodes, "g", *ends), opset_imports=[helper.make_opsetid("", 13)], ir_version=8
    )
    (found,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": vectors})
    np.testing.assert_allclose(found, expected, atol=2e-4)


@pytest.mark.slow
def test_a_trained_candidate_sees_no_held_out_person_and_is_exported(planted, without_pages, tmp_path):
    table, vectors = planted()
    seen, real = [], running.trained_weights

    def spy(folder, flags):
        seen.append(set(pd.read_parquet(flags["data"])["identity"]))
        return real(
            folder, {**flags, "epochs": 1, "batch_size": 32, "steps_per_epoch": 60, "learning_rate": 0.004}
        )

    with (
        mock.patch.object(running, "trained_weights", spy),
        mock.patch("tffair.debiasing.folds._REPEATS", (1, 1)),
        mock.patch("tffair.debiasing.held_out._SHARES", 3),
    ):
        report = tffair.debias(
            embeddings=vectors,
            data=table,
            fmr=0.01,
            trained="cosface",
            remedies="inferred_shift",
            out=tmp_path / "run",
        )
    everyone, folds = seen[0], seen[1:5]
    assert len(seen) == 5 + 3  # The threshold takes one for each two shares.
    assert everyone == set(table["identity"][table["split"] == "train"])
    assert len(folds) == 4 and sorted(person for fold in folds for person in everyone - fold) == sorted(
        everyone
    )
    assert report["debias"]["parts"][0] == "cosface"
    assert report["debias"]["operating_points"][0]["fnmr_at_equal_fmr"]["difference"] < 0
    exported = tffair.export(run=tmp_path / "run", out=tmp_path / "served", format="savedmodel")
    scores = [tffair.load(model).score(vectors[:9], vectors[1:10]) for model in (tmp_path / "run", exported)]
    np.testing.assert_allclose(*scores, atol=1e-5)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"trained": "gac", "group_use": "none"}, "--trained=gac needs --group_use=inferred"),
        ({"trained": "dal"}, "--trained=dal cannot be trained on these people.*age"),
    ],
)
def test_a_method_that_cannot_apply_is_refused(flags, message, planted, tmp_path):
    table, vectors = planted()
    with pytest.raises(tffair.InputError, match=message):
        tffair.debias(embeddings=vectors, data=table.drop(columns="age"), out=tmp_path / "run", **flags)
