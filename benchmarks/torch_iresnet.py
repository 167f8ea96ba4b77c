"""An IResNet in PyTorch, under insightface's names. It runs in an environment of its own, without tffair.

`python torch_iresnet.py FOLDER DEPTH` saves random weights, some images and their embeddings.
"""

import collections
import sys

import numpy as np
import torch
from safetensors.torch import save_file
from torch import nn

_BLOCKS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 14, 3), 100: (3, 13, 30, 3)}


def _conv(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Module:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.bn1, self.bn2, self.bn3 = map(nn.BatchNorm2d, (inputs, outputs, outputs))
        self.conv1, self.conv2 = _conv(inputs, outputs), _conv(outputs, outputs, stride=stride)
        self.prelu = nn.PReLU(outputs)
        shortcut = [_conv(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)] if stride > 1 else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.bn3(self.conv2(self.prelu(self.bn2(self.conv1(self.bn1(x)))))) + self.downsample(x)


def iresnet(depth: int) -> nn.Module:
    layers = collections.OrderedDict(conv1=_conv(3, 64), bn1=nn.BatchNorm2d(64), prelu=nn.PReLU(64))
    for stage, count in enumerate(_BLOCKS[depth]):
        width = 64 << stage
        blocks = [Block(max(width // 2, 64), width, 2), *(Block(width, width, 1) for _ in range(count - 1))]
        layers[f"layer{stage + 1}"] = nn.Sequential(*blocks)
    layers.update(bn2=nn.BatchNorm2d(512), flatten=nn.Flatten(), fc=nn.Linear(512 * 49, 512))
    layers["features"] = nn.BatchNorm1d(512)
    return nn.Sequential(layers)


@torch.no_grad()
def save_example(folder: str, depth: int) -> None:
    torch.manual_seed(0)
    network, pixels = iresnet(depth), torch.randint(256, (12, 112, 112, 3), dtype=torch.uint8)
    scaled = pixels.permute(0, 3, 1, 2) / 127.5 - 1
    for weight in network.parameters():
        if weight.ndim == 1:
            weight += 0.1 * torch.randn_like(weight)
    for layer in network.modules():
        layer.momentum = 1
    network(scaled[4:])  # Gives every BatchNorm statistics that suit it.
    embeddings = network.eval()(scaled[:4])
    save_file(network.state_dict(), f"{folder}/weights.safetensors")
    np.savez(f"{folder}/example.npz", pixels=pixels[:4].numpy(), embeddings=embeddings.numpy())


if __name__ == "__main__":
    save_example(sys.argv[1], int(sys.argv[2]))
