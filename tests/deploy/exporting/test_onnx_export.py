import json

import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf

import tffair
from tests.deploy.exporting.test_release import encoder_of
from tffair.training.exporting.folding import fold
from tffair.training.exporting.onnx_encoder import convert


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "mirror"),
    [
        ({"method": "gac,dal"}, "sum"),
        ({"backbone": "mobilefacenet", "image_size": 32}, "none"),
        ({"backbone": "plain"}, "concat"),
    ],
)
def test_the_graph_gives_the_encoders_embeddings_as_insightface_feeds_it(flags, mirror, examples, rng):
    encoder = encoder_of(**flags)
    pixels = rng.integers(256, size=(9, *encoder.settings.input_size, 3)).astype("f")
    if "method" in flags:  # The scores vary, so that rows take one pass or several, and are put back.
        encoder.group_scores = lambda held: held[:, 0, : len(encoder.adaptation.groups), 0]
    expected = encoder.fused(tf.constant((pixels - 127.5) / 128), mirror).numpy()
    fold(encoder)
    model = convert(encoder, mirror)
    onnx.checker.check_model(model)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    ((given,), (_,)) = session.get_inputs(), session.get_outputs()
    assert given.shape == ["N", 3, *pixels.shape[1:3]]
    assert not any(node.name.startswith(("Sub", "Mul", "_m")) for node in model.graph.node)
    for count in (1, 9):
        (found,) = session.run(None, {given.name: (pixels[:count].transpose(0, 3, 1, 2) - 127.5) / 127.5})
        np.testing.assert_allclose(found, expected[:count], atol=1e-5)


def test_an_onnx_export_is_audited_as_its_run_and_says_what_it_estimates(all_methods_run, tmp_path):
    file = tffair.export(run=all_methods_run, out=tmp_path / "models", format="onnx")
    report = json.loads((all_methods_run / "report.json").read_text())
    again = tffair.evaluate(model=file.parent, data="synthetic", post_hoc=False)
    assert again["data"] == report["data"]
    for key in ("threshold", "fnmr"):
        assert again["operating_points"][0][key] == pytest.approx(
            report["operating_points"][0][key], abs=1e-3
        )
    card = (file.parent / "assets.extra/model_card.html").read_text()
    assert "group internally" in card and "127.5" in card
    with pytest.raises(tffair.InputError, match="exported with --mirror=sum"):
        tffair.embed(model=file, data="synthetic", mirror="none")
    with pytest.raises(tffair.InputError, match="exists"):
        tffair.export(run=all_methods_run, out=file)
