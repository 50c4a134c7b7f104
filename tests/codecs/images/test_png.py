"""PNG against libpng and Pillow."""

import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import stoker
from stoker.codecs.images import Encoding, decode_image, png
from tests.codecs.images.support import chunk, decoded, encode, photo

PHOTO = photo(13, 21)
PNG = encode(PHOTO, "PNG")
COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}
ADAM7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]


def png_of(shape, bits, filtered, interlaced=0):
    height, width, channels = shape
    header = struct.pack(">IIBBBBB", width, height, bits, COLOUR_TYPES[channels], 0, 0, interlaced)
    deflated = zlib.compress(filtered)
    data = chunk(b"IDAT", deflated[:7]) + chunk(b"IDAT", deflated[7:])
    return PNG[:8] + chunk(b"IHDR", header) + data + chunk(b"IEND", b"")


@pytest.mark.filterwarnings("ignore:.*few of its levels")
@given(
    st.tuples(st.integers(1, 9), st.integers(1, 40), st.integers(1, 4)), st.sampled_from([8, 16])
)
def test_any_filters_on_any_bytes_are_undone_as_libpng_does(shape, bits):
    rng = np.random.default_rng(shape)
    # Small steps make the ties on which Paeth's order matters.
    filtered = rng.integers(0, rng.choice([3, 256]), (shape[0], 1 + np.prod(shape[1:]) * bits // 8))
    filtered[:, 0] = rng.integers(0, 5, shape[0])
    data = png_of(shape, bits, filtered.astype("u1").tobytes())
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(png, "decode_with_pillow")
        expected = np.atleast_3d(imagecodecs.png_decode(data))
        np.testing.assert_array_equal(decoded(data, "STORED"), expected, strict=True)
        if (bits, shape[2]) != (16, 1):
            for ours, theirs in (("RGB", "RGB"), ("GRAY", "L")):
                expected = np.atleast_3d(Image.open(io.BytesIO(data)).convert(theirs))
                np.testing.assert_array_equal(decoded(data, ours), expected, strict=True)


@pytest.mark.parametrize("share", [0.002, 0.03])
def test_rows_that_mostly_repeat_those_above_are_undone_as_libpng_does(share):
    rng = np.random.default_rng(0)
    filtered = rng.integers(0, 256, (60, 101)) * (rng.random((60, 101)) < share)
    filtered[:, 0] = 4  # Paeth's filter.
    data = png_of((60, 100, 1), 8, filtered.astype("u1").tobytes())
    np.testing.assert_array_equal(decoded(data, "MASK")[..., 0], imagecodecs.png_decode(data))


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_interlaced_files_keep_their_depth(dtype):
    values = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (9, 11, 3), dtype)
    passes = (values[y::down, x::across] for y, x, down, across in [*ADAM7, (1, 0, 2, 1)])
    rows = b"".join(b"\0" + row.astype(f">{dtype}").tobytes() for part in passes for row in part)
    data = png_of(values.shape, 8 * values.itemsize, rows, interlaced=1)
    np.testing.assert_array_equal(decoded(data, "STORED"), values, strict=True)


@pytest.mark.parametrize("colours", [2, 16, 200])
def test_a_palette_gives_colours_or_its_indices(colours):
    image = PHOTO.quantize(colours)
    data = encode(image, "PNG", transparency=1)
    np.testing.assert_array_equal(decoded(data), image.convert("RGB"))
    np.testing.assert_array_equal(decoded(data, "GRAY")[..., 0], image.convert("L"))
    for mode in ("MASK", "STORED"):
        np.testing.assert_array_equal(decoded(data, mode)[..., 0], np.asarray(image), strict=True)


@pytest.mark.parametrize(
    "odd",
    [
        chunk(b"iCCP", b"large\0\0" + zlib.compress(bytes(3_000_000))),
        chunk(b"zTXt", b"Comment\0\0" + zlib.compress(bytes(3_000_000))),
        chunk(b"zTXt", b"XML:com.adobe.xmp\0\7nonsense"),
        chunk(b"tEXt", b"Raw profile type exif\0\n\n\nnot hexadecimal"),
        chunk(b"pHYs", b"\1"),
        chunk(b"eXIf", b"nonsense"),
        chunk(b"gAMA", bytes(4))[:-1] + b"?",
    ],
    ids=range(7),
)
@pytest.mark.parametrize("mode", ["RGB", "1"])
def test_odd_metadata_leaves_the_pixels_alone(odd, mode):
    data = encode(image := PHOTO.convert(mode), "PNG")
    for at in (33, len(data) - 12):
        np.testing.assert_array_equal(decoded(data[:at] + odd + data[at:]), image.convert("RGB"))


@given(st.integers(16, len(PNG) - 22), st.booleans())
def test_a_cut_or_changed_file_is_refused_or_right(at, cuts):
    data = PNG[:at] if cuts else PNG[:at] + bytes([PNG[at] ^ 0x10]) + PNG[at + 1 :]
    try:
        pixels = decode_image(io.BytesIO(data), Encoding())
    except stoker.DataError:
        return
    np.testing.assert_array_equal(pixels, PHOTO)
