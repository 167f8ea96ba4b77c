"""The layers of `tffair.layers` for Keras 3, on any of its back ends.

They have one source. This package also looks for modules in its parent's folder, so it loads those files a
second time. Their `from .backend import ...` then finds the one in this folder.
"""

from pathlib import Path

__path__.append(str(Path(__file__).parents[1]))

from .adaptive import AdaptiveConv2D, ChannelGate, SpatialGate
from .backend import static_shapes
from .decorrelation import BatchCanonicalCorrelation, ResidualFactorisation
from .heads import ArcFaceHead, CosFaceHead, MarginHead, NormalisedSoftmaxHead, SoftmaxHead
from .normalisation import BatchNorm

__all__ = [
    "AdaptiveConv2D",
    "ArcFaceHead",
    "BatchCanonicalCorrelation",
    "BatchNorm",
    "ChannelGate",
    "CosFaceHead",
    "MarginHead",
    "NormalisedSoftmaxHead",
    "ResidualFactorisation",
    "SoftmaxHead",
    "SpatialGate",
    "static_shapes",
]
