"""Decoders for the filters that compress stored chunks, callable without the GIL."""

from stoker.codecs.filters.decoder import Decoder
from stoker.codecs.filters.failures import explain
from stoker.codecs.filters.registry import find_decoder
from stoker.codecs.filters.state import CodecState

__all__ = ["CodecState", "Decoder", "explain", "find_decoder"]
