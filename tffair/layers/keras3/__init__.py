"""The layers of `tffair.layers` for Keras 3, on any of its back ends.

They have one source. This package also looks for modules in its parent's folder, so it loads those files a
second time. Their `from .backend import ...` then finds the one in this folder.
"""

# ruff: noqa: F401
from pathlib import Path

from tffair.layers import __all__

__path__.append(str(Path(__file__).parents[1]))

from .adaptive import AdaptiveConv2D, ChannelGate, SpatialGate
from .decorrelation import BatchCanonicalCorrelation, ResidualFactorisation
from .heads import ArcFaceHead, CosFaceHead, MarginHead, NormalisedSoftmaxHead, SoftmaxHead
from .normalisation import BatchNorm
from .switches import static_shapes  # Here no shape ever depends on the labels, so it changes nothing.
