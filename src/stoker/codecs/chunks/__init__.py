"""Decoders for the filters that compress stored chunks, callable without the GIL."""

from stoker.codecs.chunks.decoder import Decoder
from stoker.codecs.chunks.failures import explain
from stoker.codecs.chunks.registry import find_decoder
from stoker.codecs.chunks.state import CodecState

__all__ = ["CodecState", "Decoder", "explain", "find_decoder"]
