"""Odd metadata: the orientation is the one that Pillow reads, and the pixels stay sound."""

import contextlib
import io
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.codecs.images.support import (
    chunk,
    decoded,
    encode,
    images_of,
    oriented,
    photo,
    planar,
    write,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:PIL")

PHOTO = photo(16, 16)
XMP = b"http://ns.adobe.com/xap/1.0/\0"
TURNED = ["FLIP_LEFT_RIGHT", "ROTATE_180", "FLIP_TOP_BOTTOM", "TRANSPOSE", "ROTATE_270"]
TURNED = dict(enumerate([*TURNED, "TRANSVERSE", "ROTATE_90"], 2))
JPEGS = [encode(PHOTO.convert(mode)) for mode in ("RGB", "CMYK")]


def segment(marker, content):
    return bytes([0xFF, marker]) + struct.pack(">H", len(content) + 2) + content


def with_segments(data, *segments):
    return data[:2] + b"".join(segments) + data[2:]


def as_pillow_turns(data):
    """`exif_transpose`, without its writing of the metadata, which fails on odd tags."""
    image, turn = Image.open(io.BytesIO(data)), None
    with contextlib.suppress(SyntaxError, struct.error):
        turn = TURNED.get(image.getexif().get(0x0112))
    return (image.transpose(Image.Transpose[turn]) if turn else image).convert("RGB")


def exif_of(*entries):
    packed = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + packed + bytes(4)


entries = st.tuples(
    st.sampled_from([0x010F, 0x0112, 0x011A]),
    st.integers(0, 17),
    st.sampled_from([0, 1, 1, 2, 30]),
    st.sampled_from([b"\6\0\0\0", b"\3\0\1\0", b"\0\0\xc0\x40", b"\x20\0\0\0"]),
)


@st.composite
def changed_exif(draw):
    data = bytearray(oriented(6, draw(st.sampled_from("<>"))).tobytes())
    data[draw(st.integers(6, len(data) - 1))] = draw(st.sampled_from([0, 1, 2, 4, 0x6B, 0xFF]))
    return bytes(data[: draw(st.integers(6, 3 * len(data)))])


odd_exif = changed_exif() | st.lists(entries, max_size=3).map(lambda found: exif_of(*found))
xmp = st.sampled_from([b'="8"', b">3<", b"='8'", b'="x" tiff:Orientation="2"', b""])


@settings(max_examples=250)
@given(odd_exif, xmp, st.sampled_from([XMP, b"other\0"]), st.sampled_from(JPEGS))
def test_a_jpeg_is_turned_as_pillow_turns_it(exif, text, space, plain):
    data = with_segments(
        plain, segment(0xE1, exif), segment(0xE1, space + b"tiff:Orientation" + text)
    )
    try:
        expected = as_pillow_turns(data)
    except OSError:  # Pillow cannot open it, so any way up will do.
        assert sorted(decoded(data).flat) == sorted(decoded(plain).flat)
    else:
        np.testing.assert_array_equal(decoded(data), expected)


@given(odd_exif, st.sampled_from(["PNG", "WEBP"]))
def test_other_formats_are_turned_as_pillow_turns_them(exif, kind):
    data = encode(PHOTO, kind, exif=exif)
    np.testing.assert_array_equal(decoded(data), as_pillow_turns(data))


def test_a_pngs_text_may_hold_its_orientation():
    plain, exif = encode(PHOTO, "PNG"), oriented(6).tobytes().hex().encode()
    for text in (
        chunk(b"tEXt", b"Raw profile type exif\0\nexif\n0\n" + exif),
        chunk(b"iTXt", b'XML:com.adobe.xmp\0\0\0\0\0<x tiff:Orientation="6"/>'),
    ):
        np.testing.assert_array_equal(decoded(plain[:33] + text + plain[33:]), np.rot90(PHOTO, -1))


def test_a_loader_turns_odd_jpegs_as_single_reads_do(tmp_path):
    sound = oriented(6).tobytes()
    odd = [
        [sound.replace(b"II*", b"Ik*")],
        [b"Exif\0\0" + sound],
        [sound[:20], b"Exif\0\0" + sound[20:]],
        [exif_of((0x0112, 11, 1, struct.pack("<f", 6)))],
    ]
    files = [with_segments(JPEGS[0], *(segment(0xE1, x) for x in parts)) for parts in odd]
    expected = [planar(as_pillow_turns(data)) for data in files]
    assert len({image.tobytes() for image in expected}) == 2
    np.testing.assert_array_equal(images_of(write(tmp_path, files)), expected)


@pytest.mark.parametrize("plain", JPEGS, ids=["RGB", "CMYK"])
def test_segments_that_pillow_refuses_leave_the_pixels_alone(plain):
    odd = segment(0xE0, b"JFIF"), segment(0xE2, b"ICC_PROFILE\0"), segment(0xEE, b"Adobe")
    np.testing.assert_array_equal(decoded(with_segments(plain, *odd)), as_pillow_turns(plain))
