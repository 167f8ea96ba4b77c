"""PyTorch's side of `benchmarks.speed`. It runs in an environment of its own, without tffair.

`python torch_speed.py CLASSES` does one batch of work for each line it reads, "train" or "infer".
"""

import sys

import torch
from torch import nn
from torch_networks import iresnet

_BATCH, _SCALE, _MARGIN = 32, 24, 0.25


def serve(classes: int) -> None:
    network, served = (iresnet(18).to(memory_format=torch.channels_last) for _ in range(2))
    served.eval()
    centres = nn.Parameter(0.01 * torch.randn(classes, 512))
    optimiser = torch.optim.SGD([*network.parameters(), centres], 1e-3, momentum=0.9, weight_decay=2e-3)
    pixels = torch.randint(256, (_BATCH, 112, 112, 3), dtype=torch.uint8).permute(0, 3, 1, 2)
    scaled, labels = pixels / 127.5 - 1, torch.randint(classes, (_BATCH,))
    unit = nn.functional.normalize

    def train() -> None:
        cosines = unit(network(scaled)) @ unit(centres).T
        logits = _SCALE * (cosines - _MARGIN * nn.functional.one_hot(labels, classes))
        optimiser.zero_grad()
        nn.functional.cross_entropy(logits, labels).backward()
        optimiser.step()

    @torch.inference_mode()
    def infer() -> None:
        unit(served(pixels / 127.5 - 1))

    for line in sys.stdin:
        {"train": train, "infer": infer}[line.strip()]()
        print("done", flush=True)


if __name__ == "__main__":
    serve(int(sys.argv[1]))
