"""Per-sample work, with torchvision's names, fused into as few passes as the order allows."""

from stoker.transforms.bridges.twins import from_torchvision
from stoker.transforms.compiler.random import random_uniform
from stoker.transforms.ops.blur import GaussianBlur
from stoker.transforms.ops.borders import Pad, RandomZoomOut
from stoker.transforms.ops.color import (
    ColorJitter,
    Grayscale,
    RandomGrayscale,
    RandomPhotometricDistort,
)
from stoker.transforms.ops.erasing import RandomErasing
from stoker.transforms.ops.gamma import RandomGamma3D
from stoker.transforms.ops.geometry import (
    CenterCrop,
    ChannelsFirst,
    ChannelsLast,
    RandomCrop,
    RandomFlip,
    RandomHorizontalFlip,
    RandomVerticalFlip,
)
from stoker.transforms.ops.iou_crop import RandomIoUCrop
from stoker.transforms.ops.kernel_transform import KernelTransform
from stoker.transforms.ops.mapping import Map, MapBatch
from stoker.transforms.ops.mixing import CutMix, MixUp
from stoker.transforms.ops.noise import GaussianNoise
from stoker.transforms.ops.padding import PadTo
from stoker.transforms.ops.per_sample import PerSample
from stoker.transforms.ops.policies import AutoAugment, RandAugment, TrivialAugmentWide
from stoker.transforms.ops.random_apply import RandomApply
from stoker.transforms.ops.random_choice import RandomChoice
from stoker.transforms.ops.random_sizes import RandomResize, RandomShortestSize, ScaleJitter
from stoker.transforms.ops.sizing import Decode, RandomResizedCrop, Resize
from stoker.transforms.ops.tones import (
    RandomAdjustSharpness,
    RandomAutocontrast,
    RandomEqualize,
    RandomInvert,
    RandomPosterize,
    RandomSolarize,
)
from stoker.transforms.ops.values import Normalize, ToFloat
from stoker.transforms.ops.volume_warps import RandomAffine3D, RandomElastic3D, RandomQuarterTurn3D
from stoker.transforms.ops.warps import (
    ElasticTransform,
    RandomAffine,
    RandomPerspective,
    RandomRotation,
)
from stoker.transforms.targets.kinds import BoundingBoxes, KeyPoints, Mask

__all__ = [
    "AutoAugment",
    "BoundingBoxes",
    "CenterCrop",
    "ChannelsFirst",
    "ChannelsLast",
    "ColorJitter",
    "CutMix",
    "Decode",
    "ElasticTransform",
    "GaussianBlur",
    "GaussianNoise",
    "Grayscale",
    "KernelTransform",
    "KeyPoints",
    "Map",
    "MapBatch",
    "Mask",
    "MixUp",
    "Normalize",
    "Pad",
    "PadTo",
    "PerSample",
    "RandAugment",
    "RandomAdjustSharpness",
    "RandomAffine",
    "RandomAffine3D",
    "RandomApply",
    "RandomAutocontrast",
    "RandomChoice",
    "RandomCrop",
    "RandomElastic3D",
    "RandomEqualize",
    "RandomErasing",
    "RandomFlip",
    "RandomGamma3D",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomInvert",
    "RandomIoUCrop",
    "RandomPerspective",
    "RandomPhotometricDistort",
    "RandomPosterize",
    "RandomQuarterTurn3D",
    "RandomResize",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomShortestSize",
    "RandomSolarize",
    "RandomVerticalFlip",
    "RandomZoomOut",
    "Resize",
    "ScaleJitter",
    "ToFloat",
    "TrivialAugmentWide",
    "from_torchvision",
    "random_uniform",
]
