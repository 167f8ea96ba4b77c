"""Face encoders in PyTorch, under their publishers' names. It runs in an environment without tffair.

`python torch_networks.py FOLDER NAME` saves random weights, their ONNX exports, images and embeddings.
"""

import collections
import sys

import numpy as np
import torch
from safetensors.torch import save_file
from torch import nn

_BLOCKS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 14, 3), 100: (3, 13, 30, 3)}


def _conv(inputs: int, outputs: int, size: int = 3, stride: int = 1, groups: int = 1) -> nn.Module:
    return nn.Conv2d(inputs, outputs, size, stride, int(size == 3), groups=groups, bias=False)


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.bn1, self.bn2, self.bn3 = map(nn.BatchNorm2d, (inputs, outputs, outputs))
        self.conv1 = _conv(inputs, outputs)
        self.conv2 = _conv(outputs, outputs, stride=stride)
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


class IrBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        own = Block(inputs, outputs, stride)
        self.res_layer = nn.Sequential(own.bn1, own.conv1, own.bn2, own.prelu, own.conv2, own.bn3)
        self.shortcut_layer = nn.MaxPool2d(1, stride) if inputs == outputs else own.downsample

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.res_layer(x) + self.shortcut_layer(x)


def ir(depth: int) -> nn.Module:
    """AdaFace's network."""
    blocks = [
        IrBlock(64 << stage if block else max(32 << stage, 64), 64 << stage, 1 if block else 2)
        for stage, count in enumerate(_BLOCKS[depth])
        for block in range(count)
    ]
    last = [nn.Dropout(0), nn.Flatten(), nn.Linear(512 * 49, 512), nn.BatchNorm1d(512, affine=False)]
    return _named(
        input_layer=nn.Sequential(_conv(3, 64), nn.BatchNorm2d(64), nn.PReLU(64)),
        body=nn.Sequential(*blocks),
        output_layer=nn.Sequential(nn.BatchNorm2d(512), *last),
    )


def _named(**layers: nn.Module) -> nn.Module:
    return nn.Sequential(collections.OrderedDict(layers))


class Layers(nn.Module):
    def __init__(self, *layers: nn.Module, residual: bool = False) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)
        self.residual = residual

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.layers(x) if self.residual else self.layers(x)


def mobilefacenet() -> nn.Module:
    def unit(inputs: int, outputs: int, *more: int, linear: bool = False) -> nn.Module:
        return Layers(_conv(inputs, outputs, *more), nn.BatchNorm2d(outputs), *[nn.PReLU(outputs)][linear:])

    def bottleneck(inputs: int, inner: int, outputs: int, stride: int) -> nn.Module:
        units = (
            unit(inputs, inner, 1),
            unit(inner, inner, 3, stride, inner),
            unit(inner, outputs, 1, linear=True),
        )
        return Layers(*units, residual=stride == 1)

    body = [unit(3, 128, 3, 2), unit(128, 128, 3, 1, 64)]
    width = 128
    for inner, count, outputs in [(128, 4, 128), (256, 6, 256), (512, 2, 256)]:
        body.append(bottleneck(width, inner, width := outputs, 2))
        body.append(Layers(*(bottleneck(width, width, width, 1) for _ in range(count))))
    last = [nn.Flatten(), nn.Linear(512, 512, bias=False), nn.BatchNorm1d(512)]
    return _named(
        layers=nn.Sequential(*body),
        conv_sep=unit(256, 512, 1),
        features=Layers(unit(512, 512, 7, 1, 512, linear=True), *last),
    )


_NETWORKS = {
    "iresnet18": lambda: iresnet(18),
    "iresnet50": lambda: iresnet(50),
    "mobilefacenet": mobilefacenet,
    "adaface": lambda: _named(model=ir(18)),
    "cvlface": lambda: _named(model=_named(net=ir(18))),
}


@torch.no_grad()
def save_example(folder: str, name: str) -> None:
    torch.manual_seed(0)
    network = _NETWORKS[name]()
    pixels = torch.randint(256, (12, 112, 112, 3), dtype=torch.uint8)
    scaled = (pixels.flip(3) if name == "adaface" else pixels).permute(0, 3, 1, 2) / 127.5 - 1
    for weight in network.parameters():
        if weight.ndim == 1:
            weight += 0.1 * torch.randn_like(weight)
    for layer in network.modules():
        layer.momentum = 1
    network(scaled[4:])  # Gives every BatchNorm statistics that suit it.
    embeddings = network.eval()(scaled[:4])
    save_file(network.state_dict(), f"{folder}/weights.safetensors")
    if name in ("iresnet18", "mobilefacenet"):
        for exporter, dynamo in {"traced": False, "dynamo": True}.items():
            torch.onnx.export(
                network, (scaled[:1],), f"{folder}/{exporter}.onnx", dynamo=dynamo, verbose=False
            )
    np.savez(f"{folder}/example.npz", pixels=pixels[:4].numpy(), embeddings=embeddings.numpy())


if __name__ == "__main__":
    save_example(sys.argv[1], sys.argv[2])
