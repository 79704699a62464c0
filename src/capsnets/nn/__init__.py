"""Capsule layers. A map is `[batch, capsules, dim, H, W]` and a set is `[batch, capsules, dim]`."""

from capsnets.nn.activation import Squash
from capsnets.nn.norm import CapsuleBatchNorm
from capsnets.nn.pooling import AdaptiveMeanPool2d, GatedPool, MeanPool, MeanPool2d
from capsnets.nn.preactivated import PreActivated
from capsnets.nn.pt import PTConv2d, PTLinear
from capsnets.nn.readout import GeneratedLogits, Lengths
from capsnets.nn.reshape import FlattenPositions, ToCapsuleMap, ToFeatureMap, UnflattenPositions
from capsnets.nn.scalar import ScalarConv2d

__all__ = [
    "AdaptiveMeanPool2d",
    "CapsuleBatchNorm",
    "FlattenPositions",
    "GatedPool",
    "GeneratedLogits",
    "Lengths",
    "MeanPool",
    "MeanPool2d",
    "PTConv2d",
    "PTLinear",
    "PreActivated",
    "ScalarConv2d",
    "Squash",
    "ToCapsuleMap",
    "ToFeatureMap",
    "UnflattenPositions",
]
