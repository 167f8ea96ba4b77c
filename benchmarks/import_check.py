"""Hold imported IResNet weights to PyTorch's own outputs, in the encoder and in its folded form."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from launch import cli
from tffair.data.pipeline import decoding
from tffair.matching.metrics import unit_rows
from tffair.models.encoder import Encoder, EncoderSettings
from tffair.models.insightface import read_weights
from tffair.models.weights import named_weights
from tffair.serving.folding import fold

_TOLERANCE = 1e-4


def import_check(python: str) -> int:
    worst = 0.0
    for depth in (18, 50):
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(
                [python, Path(__file__).with_name("torch_iresnet.py"), folder, str(depth)], check=True
            )
            example = dict(np.load(Path(folder, "example.npz")))
            settings = EncoderSettings(f"iresnet{depth}", embedding_size=512)
            encoder, weights = Encoder(settings), read_weights(Path(folder, "weights.safetensors"), settings)
        for name, weight in named_weights([encoder]).items():
            weight.assign(weights[name])
        for form in ("imported", "folded"):
            if form == "folded":
                fold(encoder)
            ours = encoder(decoding.fit_and_scale(example["pixels"], settings.input_size))[
                "embedding"
            ].numpy()
            theirs = example["embeddings"]
            raw, unit = np.abs(ours - theirs).max(), np.abs(unit_rows(ours) - unit_rows(theirs)).max()
            print(f"IResNet-{depth}, {form}: off by at most {raw:.1e}, and {unit:.1e} at unit length.")
            worst = max(worst, raw)
    return int(not worst < _TOLERANCE)


if __name__ == "__main__":
    paths = {"python": "The interpreter of an environment with torch, numpy and safetensors."}
    sys.exit(cli.run(import_check, None, paths=paths, required=["python"], status=int))
