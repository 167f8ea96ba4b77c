"""Keras layers that can be used in any model."""

from tffair.layers.adaptive import AdaptiveConv2D, ChannelGate, SpatialGate, static_shapes
from tffair.layers.decorrelation import BatchCanonicalCorrelation, ResidualFactorisation
from tffair.layers.heads import ArcFaceHead, CosFaceHead, MarginHead, NormalisedSoftmaxHead, SoftmaxHead
from tffair.layers.normalisation import BatchNorm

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
