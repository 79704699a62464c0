"""Capsule layers. A map is `[batch, capsules, dim, H, W]` and a set is `[batch, capsules, dim]`."""

from capsnets.nn.activation import Squash
from capsnets.nn.attention import AttentionConv2d, CapsuleTanh
from capsnets.nn.decoders import GrowingDecoder, LinearDecoder, SharedDecoder, TransposedConvDecoder, UpsamplingDecoder
from capsnets.nn.deepcaps import DeepCapsConv2d, SquashConv2d
from capsnets.nn.dynamic import DynamicConv2d, DynamicLinear
from capsnets.nn.efficient import EfficientConv2d, EfficientLinear
from capsnets.nn.em import EMConv2d, EMLinear, EMPool
from capsnets.nn.gcaps import GroupPool2d, SobelPoses, SteeredConv2d
from capsnets.nn.inverted import ConcurrentRouting, InvertedConv2d, InvertedLinear
from capsnets.nn.losses import binary_cross_entropy_loss, margin_loss, spread_loss
from capsnets.nn.mix import MixConv2d, MixLinear
from capsnets.nn.norm import CapsuleBatchNorm
from capsnets.nn.p4 import DegreeConv2d, P4Block, P4Conv2d
from capsnets.nn.pooling import AdaptiveMeanPool2d, GatedPool, MeanPool, MeanPool2d
from capsnets.nn.pose_norm import PoseNorm
from capsnets.nn.preactivated import PreActivated
from capsnets.nn.primary import ActivatedPrimaryCapsules, PrimaryCapsules
from capsnets.nn.pt import PTConv2d, PTLinear
from capsnets.nn.pt_nd import CapsuleBatchNorm1d, CapsuleBatchNorm3d, PTConv1d, PTConv3d
from capsnets.nn.readout import GeneratedLogits, Lengths
from capsnets.nn.reshape import FlattenPositions, ToCapsuleMap, ToFeatureMap, UnflattenPositions
from capsnets.nn.routed import Activated, RoutedConv2d, RoutedLinear
from capsnets.nn.scalar import ScalarConv2d
from capsnets.nn.self_routing import SelfRoutingConv2d, SelfRoutingLinear

__all__ = [
    "Activated",
    "ActivatedPrimaryCapsules",
    "AdaptiveMeanPool2d",
    "AttentionConv2d",
    "CapsuleBatchNorm",
    "CapsuleBatchNorm1d",
    "CapsuleBatchNorm3d",
    "CapsuleTanh",
    "ConcurrentRouting",
    "DeepCapsConv2d",
    "DegreeConv2d",
    "DynamicConv2d",
    "DynamicLinear",
    "EMConv2d",
    "EMLinear",
    "EMPool",
    "EfficientConv2d",
    "EfficientLinear",
    "FlattenPositions",
    "GatedPool",
    "GeneratedLogits",
    "GroupPool2d",
    "GrowingDecoder",
    "InvertedConv2d",
    "InvertedLinear",
    "Lengths",
    "LinearDecoder",
    "MeanPool",
    "MeanPool2d",
    "MixConv2d",
    "MixLinear",
    "P4Block",
    "P4Conv2d",
    "PTConv1d",
    "PTConv2d",
    "PTConv3d",
    "PTLinear",
    "PoseNorm",
    "PreActivated",
    "PrimaryCapsules",
    "RoutedConv2d",
    "RoutedLinear",
    "ScalarConv2d",
    "SelfRoutingConv2d",
    "SelfRoutingLinear",
    "SharedDecoder",
    "SobelPoses",
    "Squash",
    "SquashConv2d",
    "SteeredConv2d",
    "ToCapsuleMap",
    "ToFeatureMap",
    "TransposedConvDecoder",
    "UnflattenPositions",
    "UpsamplingDecoder",
    "binary_cross_entropy_loss",
    "margin_loss",
    "spread_loss",
]
