"""A probabilistic volume: built from calibrated photographs, and traced on several devices."""

from stoker.volume.exports.meshes import mesh
from stoker.volume.model.blocks import Block
from stoker.volume.photos.affine import AffineCamera
from stoker.volume.photos.cameras import Camera
from stoker.volume.photos.rational import RationalCamera
from stoker.volume.photos.reading import read_views
from stoker.volume.photos.views import View
from stoker.volume.scene import Leaves, Scene
from stoker.volume.tracing.rays import Rays
from stoker.volume.tracing.tracer import Tracer
from stoker.volume.tracing.workers import DeviceStats

__all__ = [
    "AffineCamera",
    "Block",
    "Camera",
    "DeviceStats",
    "Leaves",
    "RationalCamera",
    "Rays",
    "Scene",
    "Tracer",
    "View",
    "mesh",
    "read_views",
]
