"""The C libraries inside imagecodecs. Where they lie is private to it, and known only here."""

import ctypes
import importlib.util

from stoker.codecs.chunks.decoder import Decoder
from stoker.codecs.chunks.state import new_codec_state

SAMPLE = b"A sample that repeats itself. " * 32
# The extensions that have had other names, the newest first.
_EXTENSIONS = {"jpeg": ("jpeg", "jpeg8")}


class Unavailable(Exception):
    """This build of imagecodecs offers no native route to a codec. The argument says why."""

    def reason(self, what: str) -> str:
        """A clause for messages. `what` names the codec as users know it."""
        import imagecodecs  # Not at the top, where it would slow down `import stoker`.

        detail = f" ({self})" if self.args else ""
        return f"{what} cannot be reached in imagecodecs {imagecodecs.__version__}{detail}"


def addresses(codec: str, *functions: str) -> list[int]:
    """Where C functions lie that the imagecodecs extension for `codec` links to."""
    names = [f"imagecodecs._{name}" for name in _EXTENSIONS.get(codec, (codec,))]
    spec = next(filter(None, map(importlib.util.find_spec, names)), None)
    if spec is None:
        raise Unavailable(f"there is no {names[0]}")
    try:
        library = ctypes.CDLL(spec.origin)
        return [ctypes.c_void_p.from_buffer(library[name]).value or 0 for name in functions]
    except (OSError, AttributeError) as error:
        raise Unavailable(str(error)) from error


def self_test(decoder: Decoder, encoded: bytes | bytearray) -> None:
    """Check that the functions behind `decoder` turn `encoded` back into `SAMPLE`."""
    capacity = len(encoded) + len(SAMPLE)
    source = ctypes.create_string_buffer(bytes(encoded), capacity)
    target = ctypes.create_string_buffer(capacity)
    size = decoder.kernel(
        ctypes.addressof(source),
        len(encoded),
        ctypes.addressof(target),
        capacity,
        decoder.parameters,
        new_codec_state(),
    )
    if size < 0 or target.raw[:size] != SAMPLE:
        raise Unavailable("it decodes a test sample wrongly")
