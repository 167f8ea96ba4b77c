"""Where a backbone gets group-adaptive layers."""

import dataclasses

import tensorflow as tf

from tffair.layers.adaptive import AdaptiveConv2D, ChannelGate, SpatialGate

_GATES = {"channel": ChannelGate, "spatial": SpatialGate}
PARTS = ("kernel", *_GATES)


@dataclasses.dataclass(frozen=True)
class Adaptation:
    """All that shapes an adaptive encoder. `classifier` is the backbone that estimates the group."""

    groups: tuple[str, ...]
    parts: frozenset[str]
    by_hand: bool
    neutral: bool
    classifier: str


@dataclasses.dataclass(frozen=True)
class Adapter:
    """Puts an adaptation's layers into a backbone as it is connected. Rows come sorted by their `labels`."""

    adaptation: Adaptation
    labels: tf.Tensor

    def adapts(self, block: int) -> bool:
        """Whether the convolutions of a stage's block of that number have masks."""
        return "kernel" in self.adaptation.parts and not (self.adaptation.by_hand and block)

    def conv(self, x: tf.Tensor, filters: int, name: str, stride: int = 1) -> tf.Tensor:
        count, neutral = len(self.adaptation.groups), self.adaptation.neutral
        layer = AdaptiveConv2D(filters, count, stride=stride, presorted=True, neutral=neutral, name=name)
        return layer((x, self.labels))

    def gate(self, x: tf.Tensor, site: str) -> tf.Tensor:
        """By hand, each stage's end is gated. Otherwise also the image and the stem, and the last stage's
        gate follows the closing BatchNorm."""
        if site.startswith("layer") if self.adaptation.by_hand else site != "layer4":
            for part, gate in _GATES.items():
                if part in self.adaptation.parts:
                    layer = gate(len(self.adaptation.groups), self.adaptation.neutral, name=f"{site}.{part}")
                    x = layer((x, self.labels))
        return x
