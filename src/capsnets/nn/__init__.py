"""Capsule layers. A map is `[batch, capsules, dim, H, W]` and a set is `[batch, capsules, dim]`.

Each file's layers are exported by one import here. `Name as Name` tells type checkers that the name is public.
"""

# Sorting the imports would split them into one for each name.
# ruff: noqa: I001

from capsnets.nn.activation import Squash as Squash
from capsnets.nn.attention import AttentionConv2d as AttentionConv2d, CapsuleTanh as CapsuleTanh
from capsnets.nn.decoders import (
    GrowingDecoder as GrowingDecoder,
    LinearDecoder as LinearDecoder,
    SharedDecoder as SharedDecoder,
    TransposedConvDecoder as TransposedConvDecoder,
    UpsamplingDecoder as UpsamplingDecoder,
)
from capsnets.nn.deepcaps import DeepCapsConv2d as DeepCapsConv2d, SquashConv2d as SquashConv2d
from capsnets.nn.dynamic import DynamicConv2d as DynamicConv2d, DynamicLinear as DynamicLinear
from capsnets.nn.efficient import EfficientConv2d as EfficientConv2d, EfficientLinear as EfficientLinear
from capsnets.nn.em import EMConv2d as EMConv2d, EMLinear as EMLinear
from capsnets.nn.em_pool import EMPool as EMPool
from capsnets.nn.gcaps import GroupPool2d as GroupPool2d, SobelPoses as SobelPoses, SteeredConv2d as SteeredConv2d
from capsnets.nn.inverted import (
    ConcurrentRouting as ConcurrentRouting,
    InvertedConv2d as InvertedConv2d,
    InvertedLinear as InvertedLinear,
)
from capsnets.nn.layer import Layer as Layer, Macs as Macs
from capsnets.nn.losses import (
    binary_cross_entropy_loss as binary_cross_entropy_loss,
    margin_loss as margin_loss,
    spread_loss as spread_loss,
)
from capsnets.nn.mix import MixConv2d as MixConv2d, MixLinear as MixLinear
from capsnets.nn.norm import CapsuleBatchNorm as CapsuleBatchNorm
from capsnets.nn.p4 import DegreeConv2d as DegreeConv2d, P4Block as P4Block, P4Conv2d as P4Conv2d
from capsnets.nn.pooling import (
    AdaptiveMeanPool2d as AdaptiveMeanPool2d,
    GatedPool as GatedPool,
    MeanPool as MeanPool,
    MeanPool2d as MeanPool2d,
)
from capsnets.nn.pose_norm import PoseNorm as PoseNorm
from capsnets.nn.preactivated import PreActivated as PreActivated
from capsnets.nn.primary import ActivatedPrimaryCapsules as ActivatedPrimaryCapsules, PrimaryCapsules as PrimaryCapsules
from capsnets.nn.pt import PTConv2d as PTConv2d, PTLinear as PTLinear
from capsnets.nn.pt_nd import (
    CapsuleBatchNorm1d as CapsuleBatchNorm1d,
    CapsuleBatchNorm3d as CapsuleBatchNorm3d,
    PTConv1d as PTConv1d,
    PTConv3d as PTConv3d,
)
from capsnets.nn.readout import GeneratedLogits as GeneratedLogits, Lengths as Lengths
from capsnets.nn.reshape import (
    FlattenPositions as FlattenPositions,
    ToCapsuleMap as ToCapsuleMap,
    ToFeatureMap as ToFeatureMap,
    UnflattenPositions as UnflattenPositions,
)
from capsnets.nn.routed import Activated as Activated, RoutedConv2d as RoutedConv2d, RoutedLinear as RoutedLinear
from capsnets.nn.scalar import ScalarConv2d as ScalarConv2d
from capsnets.nn.self_routing import SelfRoutingConv2d as SelfRoutingConv2d, SelfRoutingLinear as SelfRoutingLinear
