"""Per-sample work, with torchvision's names, fused into as few passes as the order allows."""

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
from stoker.transforms.values import Normalize, ToFloat

__all__ = [
    "CenterCrop",
    "ChannelsFirst",
    "ChannelsLast",
    "Map",
    "Normalize",
    "RandomCrop",
    "RandomFlip",
    "RandomHorizontalFlip",
    "RandomVerticalFlip",
    "ToFloat",
]
