"""Deflate in a zlib wrapper."""

from stoker.codecs.chunks import deflate
from stoker.codecs.chunks.decoder import Decoder


def build() -> Decoder:
    return deflate.build("zlib")
