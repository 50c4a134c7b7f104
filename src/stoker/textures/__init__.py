"""Tensors packed in RGBA8 textures, for GPUs that have only shaders."""

from stoker.textures.feeding import feed
from stoker.textures.network.network import Network
from stoker.textures.ops.convolution import conv2d
from stoker.textures.ops.dense import dense, softmax
from stoker.textures.ops.images import image_input
from stoker.textures.ops.pooling import avg_pool2d, max_pool2d
from stoker.textures.rendering.binder import Binder
from stoker.textures.tensors.layout import Layout
from stoker.textures.tensors.scanner import Scanner
from stoker.textures.tensors.size import Size
from stoker.textures.tensors.storage import Storage, View

__all__ = [
    "Binder",
    "Layout",
    "Network",
    "Scanner",
    "Size",
    "Storage",
    "View",
    "avg_pool2d",
    "conv2d",
    "dense",
    "feed",
    "image_input",
    "max_pool2d",
    "softmax",
]
