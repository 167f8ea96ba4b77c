"""Keras layers that can be used in any model."""

from tffair.layers.decorrelation import BatchCanonicalCorrelation, ResidualFactorisation
from tffair.layers.heads import ArcFaceHead, CosFaceHead, NormalisedSoftmaxHead, SoftmaxHead
from tffair.layers.normalisation import BatchNorm

__all__ = [
    "ArcFaceHead",
    "BatchCanonicalCorrelation",
    "BatchNorm",
    "CosFaceHead",
    "NormalisedSoftmaxHead",
    "ResidualFactorisation",
    "SoftmaxHead",
]
