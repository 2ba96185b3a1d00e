"""The Keras layers of bdkeras. Import this package before loading a run's model.keras."""

from bdkeras.layers.attention import AttendedEvidence as AttendedEvidence
from bdkeras.layers.attention import DropPath as DropPath
from bdkeras.layers.attention import LabelSpecificAttention
from bdkeras.layers.blocks import NORM_EPSILON as NORM_EPSILON
from bdkeras.layers.blocks import BlockReader as BlockReader
from bdkeras.layers.blocks import BlockSummary as BlockSummary
from bdkeras.layers.class_transform import LabelSpecificTransform as LabelSpecificTransform
from bdkeras.layers.decisions import BinaryDecision as BinaryDecision
from bdkeras.layers.decisions import ClosestClassMap as ClosestClassMap
from bdkeras.layers.decisions import DetectorDecision as DetectorDecision
from bdkeras.layers.decisions import ExtraClassDecision as ExtraClassDecision
from bdkeras.layers.decisions import OneVsAllDecision as OneVsAllDecision
from bdkeras.layers.decisions import SoftmaxDecision as SoftmaxDecision
from bdkeras.layers.decisions import WeightingDecision as WeightingDecision
from bdkeras.layers.fitted import KernelScore as KernelScore
from bdkeras.layers.fitted import NeighborMargin as NeighborMargin
from bdkeras.layers.fitted import RelativeDistance as RelativeDistance
from bdkeras.layers.fitted import WhitenedTokens as WhitenedTokens
from bdkeras.layers.local_score import DefectAttention as DefectAttention
from bdkeras.layers.local_score import DefectDecision as DefectDecision
from bdkeras.layers.local_score import ExamplePenalty as ExamplePenalty
from bdkeras.layers.local_score import LocalDecision as LocalDecision
from bdkeras.layers.local_score import PatchBank as PatchBank
from bdkeras.layers.local_score import SplitPatches as SplitPatches
from bdkeras.layers.local_score import peak as peak
from bdkeras.layers.mobilenet import MobileNet as MobileNet
from bdkeras.layers.onnx_network import OnnxNetwork as OnnxNetwork
from bdkeras.layers.onnx_network import onnx_runner as onnx_runner
from bdkeras.layers.patches import MapPatches as MapPatches
from bdkeras.layers.patches import SequencePatches as SequencePatches
from bdkeras.layers.rival_heads import CosineHead as CosineHead
from bdkeras.layers.rival_heads import MatchingHead as MatchingHead
from bdkeras.layers.stored import AdaptedTokens as AdaptedTokens
from bdkeras.layers.stored import CenteredTokens as CenteredTokens
from bdkeras.layers.stored import DistanceGuard as DistanceGuard
from bdkeras.layers.stored import Unfamiliarity as Unfamiliarity
from bdkeras.layers.student import SignedRoot as SignedRoot
from bdkeras.layers.student import StudentTokens as StudentTokens
from bdkeras.layers.tokens import SplitTokens as SplitTokens
from bdkeras.layers.tokens import TokenGrid as TokenGrid
from bdkeras.layers.tokens import unit_length as unit_length
from bdkeras.layers.twin_heads import TwinHeads

__all__ = ["LabelSpecificAttention", "TwinHeads"]
