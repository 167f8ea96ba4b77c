import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import save_file

from tffair import InputError
from tffair.models import insightface, preprocessing
from tffair.models.encoder import Encoder, EncoderSettings
from tffair.models.weights import assign_weights
from tffair.training import loop

SHAPES = {
    "conv1.weight": (8, 3, 3, 3),
    "layer1.0.conv1.weight": (8, 8, 3, 3),
    "layer1.0.conv2.weight": (8, 8, 3, 3),
    "layer1.0.downsample.0.weight": (8, 8, 1, 1),
    "prelu.weight": (8,),
    "layer1.0.prelu.weight": (8,),
    "fc.weight": (16, 800),
    "fc.bias": (16,),
    **{
        f"{layer}.{part}": (16 if layer == "features" else 8,)
        for layer in (
            "bn1",
            "bn2",
            "features",
            *(f"layer1.0.{n}" for n in ("bn1", "bn2", "bn3", "downsample.1")),
        )
        for part in ("weight", "bias", "running_mean", "running_var")
    },
}


@pytest.fixture
def tensors(rng):
    drawn = {name: rng.normal(0, 0.2, shape).astype(np.float32) for name, shape in SHAPES.items()}
    return {
        name: 1 + each if each.ndim == 1 and name.endswith(("var", "weight")) else each
        for name, each in drawn.items()
    }


def channels_first(x, t):
    """One image [3, H, W] through a one-block IResNet, by PyTorch's conventions."""

    def conv(x, name, stride=1):
        size = (kernel := t[f"{name}.weight"]).shape[-1]
        padded = np.pad(x, [(0, 0), (size // 2,) * 2, (size // 2,) * 2])
        windows = sliding_window_view(padded, (size, size), (1, 2))[:, ::stride, ::stride]
        return np.einsum("chwij,ocij->ohw", windows, kernel)

    def bn(x, name):
        scaled = (x.T - t[f"{name}.running_mean"]) / np.sqrt(t[f"{name}.running_var"] + 1e-5)
        return (scaled * t[f"{name}.weight"] + t[f"{name}.bias"]).T

    def prelu(x, name):
        return np.where(x > 0, x, x * t[f"{name}.weight"][:, None, None])

    x, b = prelu(bn(conv(x, "conv1"), "bn1"), "prelu"), "layer1.0."
    y = prelu(bn(conv(bn(x, b + "bn1"), b + "conv1"), b + "bn2"), b + "prelu")
    x = bn(conv(y, b + "conv2", 2), b + "bn3") + bn(conv(x, b + "downsample.0", 2), b + "downsample.1")
    return bn(t["fc.weight"] @ bn(x, "bn2").ravel() + t["fc.bias"], "features")


@pytest.mark.parametrize("method", ["cosface", "gac"])
def test_a_run_starts_with_the_imported_networks_embeddings(tensors, prepared, rng, tmp_path, method):
    stored = {f"module.{name}": each for name, each in tensors.items()}
    save_file({**stored, "module.bn1.num_batches_tracked": np.array(7)}, tmp_path / "w.safetensors")
    job, trainer = prepared(method=method, init=str(tmp_path / "w.safetensors"))
    job.methods[-1].start = lambda encoder: None  # GAC's classifier is not trained here.
    loop.start(trainer, job)
    pixels = rng.integers(256, size=(1, 20, 20, 3), dtype=np.uint8)
    found = trainer.encoder(preprocessing.fit_and_scale(pixels, (20, 20)))["embedding"][0]
    np.testing.assert_allclose(
        found, channels_first(pixels[0].transpose(2, 0, 1) / 127.5 - 1, tensors), atol=1e-4
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layer1.0.bn2.bias": None}, "lacks the tensor layer1.0.bn2.bias"),
        ({"fc.weight": np.ones((32, 800))}, r"fc.weight has the shape \[32, 800\], not \[16, 800\]"),
        (
            {"layer3.0.x": np.ones(1), "layer3.1.x": np.ones(1)},
            "layer3.0.x has no place.*--backbone=iresnet18",
        ),
        ({"fc.bias": np.full(16, np.nan)}, "fc.bias is not finite"),
    ],
)
def test_a_mismatch_names_the_tensor(tensors, prepared, tmp_path, change, message):
    save_file(
        {name: each for name, each in {**tensors, **change}.items() if each is not None},
        tmp_path / "w.safetensors",
    )
    with pytest.raises(InputError, match=message):
        prepared(init=str(tmp_path / "w.safetensors"))


@pytest.mark.parametrize(("name", "message"), [("w.pth", "save_file"), ("w.safetensors", "Cannot read")])
def test_other_files_are_refused(prepared, tmp_path, name, message):
    (tmp_path / name).write_bytes(b"PK\3\4" * 9)
    with pytest.raises(InputError, match=message):
        prepared(init=str(tmp_path / name))


@pytest.mark.parametrize(("prefix", "channels"), [("model.", [2, 1, 0]), ("model.net.", [0, 1, 2])])
def test_adafaces_and_cvlfaces_networks_are_imported(tensors, prefix, channels, rng, tmp_path):
    inside = ["bn1", "conv1", "bn2", "prelu", "conv2", "bn3"]
    places = {
        **{name: f"input_layer.{n}" for n, name in enumerate(["conv1", "bn1", "prelu"])},
        **{f"layer1.0.{name}": f"body.0.res_layer.{n}" for n, name in enumerate(inside)},
        **{name: f"output_layer.{n}" for n, name in {0: "bn2", 3: "fc", 4: "features"}.items()},
    }
    lacking = {
        "layer1.0.downsample.0.weight": np.eye(8)[..., None, None],
        **{f"layer1.0.downsample.1.{name}": np.ones(8) for name in ("weight", "running_var")},
        **{f"layer1.0.downsample.1.{name}": np.zeros(8) for name in ("bias", "running_mean")},
        "features.weight": np.ones(16),
        "features.bias": np.zeros(16),
    }
    named = {name: name.rpartition(".") for name in tensors.keys() - lacking.keys()}
    stored = {f"{prefix}{places[layer]}.{kind}": tensors[name] for name, (layer, _, kind) in named.items()}
    save_file({**stored, "head.kernel": np.ones(3)}, file := tmp_path / "w.safetensors")
    encoder = Encoder(EncoderSettings("small", 20, 16))
    is_bgr = insightface.implied_flags(file)["input_order"] == "bgr"
    assign_weights(encoder, insightface.read_weights(file, encoder.settings, is_bgr))
    pixels = rng.integers(256, size=(1, 20, 20, 3), dtype=np.uint8)
    expected = channels_first(pixels[0].transpose(2, 0, 1)[channels] / 127.5 - 1, {**tensors, **lacking})
    found = encoder(preprocessing.fit_and_scale(pixels, (20, 20)))["embedding"][0]
    np.testing.assert_allclose(found, expected, atol=1e-4)
