"""Decoders for the codecs that compress stored chunks, callable without the GIL."""

from stoker.codecs.chunks.decoder import Decoder
from stoker.codecs.chunks.failures import explain
from stoker.codecs.chunks.registry import Codec, find_decoder
from stoker.codecs.chunks.state import new_codec_state

__all__ = ["Codec", "Decoder", "explain", "find_decoder", "new_codec_state"]
