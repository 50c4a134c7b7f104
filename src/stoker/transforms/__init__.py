"""Per-sample work, with torchvision's names, fused into as few passes as the order allows."""

from stoker.transforms.choice import RandomApply
from stoker.transforms.edits.base import KernelTransform
from stoker.transforms.edits.blur import GaussianBlur
from stoker.transforms.edits.color import ColorJitter, RandomGrayscale
from stoker.transforms.edits.erasing import RandomErasing
from stoker.transforms.edits.noise import GaussianNoise
from stoker.transforms.edits.random import random_uniform
from stoker.transforms.geometry import (
    CenterCrop,
    ChannelsFirst,
    ChannelsLast,
    RandomCrop,
    RandomFlip,
    RandomHorizontalFlip,
    RandomVerticalFlip,
)
from stoker.transforms.mapping import Map
from stoker.transforms.sizing import Decode, PadTo, RandomResizedCrop, Resize
from stoker.transforms.values import Normalize, ToFloat

__all__ = [
    "CenterCrop",
    "ChannelsFirst",
    "ChannelsLast",
    "ColorJitter",
    "Decode",
    "GaussianBlur",
    "GaussianNoise",
    "KernelTransform",
    "Map",
    "Normalize",
    "PadTo",
    "RandomApply",
    "RandomCrop",
    "RandomErasing",
    "RandomFlip",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomVerticalFlip",
    "Resize",
    "ToFloat",
    "random_uniform",
]
