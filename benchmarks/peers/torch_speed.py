"""PyTorch's side of `benchmarks.speed pytorch`. It runs in an environment of its own, without tffair.

`python torch_speed.py CLASSES FILE` exports its network to the ONNX file. It then takes one training step for
each line that it reads. A line has the mode and the precision, as in "compiled float32".
"""

import sys

import torch
from torch import nn
from torch_networks import iresnet

_BATCH = 32
_SCALE = 24
_MARGIN = 0.25


def serve(classes: int, file: str) -> None:
    network = iresnet(18).to(memory_format=torch.channels_last)
    served = iresnet(18).eval()
    centres = nn.Parameter(0.01 * torch.randn(classes, 512))
    weights = [*network.parameters(), centres]
    optimiser = torch.optim.SGD(weights, 1e-3, momentum=0.9, weight_decay=2e-3, fused=True)
    pixels = torch.randint(256, (_BATCH, 112, 112, 3), dtype=torch.uint8).permute(0, 3, 1, 2)
    scaled = pixels / 127.5 - 1
    labels = torch.randint(classes, (_BATCH,))
    unit = nn.functional.normalize

    torch.onnx.export(
        served, (scaled,), file, input_names=["image"], dynamic_axes={"image": {0: "N"}}, dynamo=False
    )

    def loss(is_mixed: bool) -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=is_mixed):
            embeddings = network(scaled)
        cosines = unit(embeddings.float()) @ unit(centres).T
        logits = _SCALE * (cosines - _MARGIN * nn.functional.one_hot(labels, classes))
        return nn.functional.cross_entropy(logits, labels)

    losses = {"eager": loss, "compiled": torch.compile(loss)}

    def train(mode: str, precision: str) -> None:
        optimiser.zero_grad()
        losses[mode](precision == "mixed_bfloat16").backward()
        optimiser.step()

    for line in sys.stdin:
        train(*line.split())
        print("done", flush=True)


if __name__ == "__main__":
    serve(int(sys.argv[1]), sys.argv[2])
