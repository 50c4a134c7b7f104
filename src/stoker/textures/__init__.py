"""Tensors packed in RGBA8 textures, for GPUs that have only shaders."""

from stoker.textures.binder import Binder
from stoker.textures.convolution import conv2d
from stoker.textures.feeding import feed
from stoker.textures.images import image_input
from stoker.textures.layout import Layout
from stoker.textures.pooling import avg_pool2d, max_pool2d
from stoker.textures.scanner import Scanner
from stoker.textures.size import Size
from stoker.textures.storage import Storage, View

__all__ = [
    "Binder",
    "Layout",
    "Scanner",
    "Size",
    "Storage",
    "View",
    "avg_pool2d",
    "conv2d",
    "feed",
    "image_input",
    "max_pool2d",
]
