"""Which bytes of a part go into its table's digest.

Checkpoints store that digest, so nothing here may change what it gives.
"""

from collections.abc import Iterator

from stoker.fields import Array
from stoker.io.objects import Objects

EXCERPT_BYTES = 4096
EXCERPT_VALUES = 4096
ARRAY_EXCERPTS = 64
FILE_EXCERPTS = 16
EXTENT_STEPS = 4
CORNER_SIDE = 8


def of_array(array: Array) -> Iterator[bytes]:
    """The start of some evenly spaced rows. Of Python objects, only text counts."""
    for row in range(0, len(array), len(array) // ARRAY_EXCERPTS + 1):
        values = array[row : row + 1].flat[:EXCERPT_VALUES]
        if array.dtype.hasobject:
            text = "".join(value for value in values if isinstance(value, str))
            yield text.encode(errors="surrogatepass")
        else:
            yield values.tobytes()


def of_extents(objects: Objects, extents: Array) -> Iterator[bytes]:
    """Stored bytes, from the start of the first extent to the end of the last, in even steps."""
    wanted = []
    for step in range(EXTENT_STEPS + 1 if len(extents) else 0):
        number, offset, size = extents.item((len(extents) - 1) * step // EXTENT_STEPS)[:3]
        offset += max(size - EXCERPT_BYTES, 0) * step // EXTENT_STEPS
        wanted.append((number, offset, min(size, EXCERPT_BYTES)))
    return iter(objects.read_each(wanted) if wanted else ())


def corner(shape: tuple[int, ...]) -> tuple[slice, ...]:
    """The box whose values stand for an array that has no chunk index."""
    return tuple(slice(0, min(length, CORNER_SIDE)) for length in shape)
