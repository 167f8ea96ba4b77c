"""Keras 2 layers that can be used in any model. `tffair.layers.keras3` has the same ones for Keras 3."""

import importlib.util

# On JAX or PyTorch, `keras3` needs no TensorFlow.
if importlib.util.find_spec("tensorflow") is not None:
    from .adaptive import AdaptiveConv2D, ChannelGate, SpatialGate
    from .decorrelation import BatchCanonicalCorrelation, ResidualFactorisation
    from .heads import ArcFaceHead, CosFaceHead, MarginHead, NormalisedSoftmaxHead, SoftmaxHead
    from .normalisation import BatchNorm
    from .switches import static_shapes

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
