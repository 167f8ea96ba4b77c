"""PyTorch's side of `benchmarks.speed`. It runs in an environment of its own, without tffair.

`python torch_speed.py CLASSES FILE` exports its network to the ONNX file. It then does one batch of work for
each line that it reads: "infer", or the precision of a training step.
"""

import sys
from functools import partial

import torch
from torch import nn
from torch_networks import iresnet

_BATCH = 32
_SCALE = 24
_MARGIN = 0.25


def serve(classes: int, file: str) -> None:
    network, served = (iresnet(18).to(memory_format=torch.channels_last) for _ in range(2))
    served.eval()
    centres = nn.Parameter(0.01 * torch.randn(classes, 512))
    optimiser = torch.optim.SGD([*network.parameters(), centres], 1e-3, momentum=0.9, weight_decay=2e-3)
    pixels = torch.randint(256, (_BATCH, 112, 112, 3), dtype=torch.uint8).permute(0, 3, 1, 2)
    scaled = pixels / 127.5 - 1
    labels = torch.randint(classes, (_BATCH,))
    unit = nn.functional.normalize

    torch.onnx.export(
        served, (scaled,), file, input_names=["image"], dynamic_axes={"image": {0: "N"}}, dynamo=False
    )

    def train(is_mixed: bool) -> None:
        with torch.autocast("cpu", torch.bfloat16, enabled=is_mixed):
            embeddings = network(scaled)
        cosines = unit(embeddings.float()) @ unit(centres).T
        logits = _SCALE * (cosines - _MARGIN * nn.functional.one_hot(labels, classes))
        optimiser.zero_grad()
        nn.functional.cross_entropy(logits, labels).backward()
        optimiser.step()

    @torch.inference_mode()
    def infer() -> None:
        unit(served(pixels / 127.5 - 1))

    works = {"float32": partial(train, False), "mixed_bfloat16": partial(train, True), "infer": infer}
    for line in sys.stdin:
        works[line.strip()]()
        print("done", flush=True)


if __name__ == "__main__":
    serve(int(sys.argv[1]), sys.argv[2])
