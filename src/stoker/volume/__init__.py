"""A probabilistic volume: built from calibrated photographs, and traced on several devices."""

from stoker.volume.blocks import Block
from stoker.volume.cameras import Camera
from stoker.volume.lanes import DeviceStats
from stoker.volume.rays import Rays
from stoker.volume.scene import Leaves, Scene
from stoker.volume.tracer import Tracer
from stoker.volume.views import View, read_views

__all__ = [
    "Block",
    "Camera",
    "DeviceStats",
    "Leaves",
    "Rays",
    "Scene",
    "Tracer",
    "View",
    "read_views",
]
