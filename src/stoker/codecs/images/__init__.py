"""Image files to pixels: common JPEGs in kernels, and everything else whole, from Python."""

from stoker.codecs.images.encoding import Encoding
from stoker.codecs.images.whole import decode_image

__all__ = ["Encoding", "decode_image"]
