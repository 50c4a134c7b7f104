"""The file of a scene's learned background: its sums as float32, deflated by zlib."""

import math
import zlib
from pathlib import Path

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.volume.model import surroundings

NAME = "background_v1.bin"


def serialise(nodes: Array) -> bytes:
    return zlib.compress(nodes.data)


def read(folder: Path, channels: int, *, is_listed: bool) -> Array | None:
    """None if the scene has learned no background."""
    path, shape = folder / NAME, surroundings.layout(channels)
    if not is_listed and not path.exists():
        return None
    inflater = zlib.decompressobj()
    try:
        data = inflater.decompress(path.read_bytes(), 4 * math.prod(shape) + 1)
        nodes = np.frombuffer(data, "<f4").reshape(shape).copy()
    except (zlib.error, ValueError) as cause:
        raise DataError(f"{path} is damaged: {cause}") from cause
    if not inflater.eof or not np.isfinite(nodes).all() or nodes[..., 0].min() < 0:
        raise DataError(f"{path} is damaged: it is cut off, or holds impossible numbers")
    return nodes
