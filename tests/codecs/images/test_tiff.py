"""TIFF over depth, sample type, photometric meaning, planes, pages, bands and compression.

The references are the arrays that were written, and Pillow, which reads TIFF through libtiff.
"""

import io
import itertools
import struct

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import stoker
from stoker.codecs.images import tiff
from tests.codecs.images.support import assert_within, decoded, encode, opened, oriented, photo

PHOTO = photo(20, 35)
DTYPES = ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8"]
COMPRESSIONS = [None, "lzw", "zlib", "zstd", "packbits", "lzma"]


def written(values, **options):
    stream = io.BytesIO()
    tifffile.imwrite(stream, values, **options)
    return stream.getvalue()


def numbers(shape, dtype):
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return rng.random(shape) < 0.5 if dtype.kind == "b" else rng.normal(0, 99, shape).astype(dtype)


def banded(values, planes, **options):
    """A file of (..., bands, height, width), with its bands interleaved or in planes."""
    if values.shape[-3] == 1:
        return written(values[..., 0, :, :], **options)
    return written(
        values if planes == "separate" else np.moveaxis(values, -3, -1),
        planarconfig=planes,
        **options,
    )


def with_tag(data, code, value):
    tag = tifffile.TiffFile(io.BytesIO(data)).pages[0].tags[code]
    packed = struct.pack("<H" if tag.dtype == 3 else "<I", value)
    return data[: tag.valueoffset] + packed + data[tag.valueoffset + len(packed) :]


@pytest.mark.parametrize("dtype", DTYPES)
def test_stored_gives_every_value_of_every_page_and_band(dtype):
    layouts = itertools.product([1, 3], [1, 2, 3, 13], ["contig", "separate"], COMPRESSIONS)
    for number, (pages, bands, planes, compression) in enumerate(layouts):
        # tifffile writes no bands of bits. Each type takes another fifth of the layouts.
        if (dtype == "?" and bands > 1) or (number + DTYPES.index(dtype)) % 5:
            continue
        values, rng = numbers((pages, bands, 19, 21), dtype), np.random.default_rng(number)
        can_predict = compression in ("lzw", "zlib") and dtype[0] in "iuf" and dtype[1:] != "8"
        data = banded(
            values,
            planes,
            photometric="rgb" if bands == 3 else ["minisblack", "miniswhite"][rng.integers(2)],
            compression=compression,
            predictor=bool(can_predict and rng.integers(2)),
            byteorder="<>"[rng.integers(2)],
            bigtiff=bool(rng.integers(2)),
            **[{}, {"tile": (16, 16)}, {"rowsperstrip": 4}][rng.integers(3)],
        )
        expected = values.reshape(-1, 19, 21).transpose(1, 2, 0)
        np.testing.assert_array_equal(decoded(data, "STORED"), expected, strict=True)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA", "CMYK", "YCbCr", "LAB"])
def test_colours_are_pillows(mode):
    image = PHOTO.quantize(99) if mode == "P" else PHOTO.convert(mode)
    special = {"1": ["group3", "group4"], "L": ["jpeg"], "RGB": ["jpeg"], "YCbCr": ["jpeg"]}
    for compression in ["tiff_lzw", "tiff_adobe_deflate", "packbits", *special.get(mode, ())]:
        data = encode(image, "TIFF", compression=compression)
        np.testing.assert_array_equal(decoded(data), opened(data), compression)
        if mode != "LAB":
            expected = Image.open(io.BytesIO(data)).convert("L")
            np.testing.assert_array_equal(decoded(data, "GRAY")[..., 0], expected, compression)


@pytest.mark.parametrize("planes", ["contig", "separate"])
@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_each_photometric_meaning_at_either_depth(dtype, planes):
    values = numbers((4, 9, 11), dtype)
    high = (values >> (8 * values.itemsize - 8)).astype("u1")
    for bands, options in (
        (3, {"photometric": "rgb"}),
        (4, {"photometric": "rgb", "extrasamples": ["unassalpha"]}),
        (4, {"photometric": "rgb", "extrasamples": ["assocalpha"]}),
        (4, {"photometric": "separated"}),
        (2, {"photometric": "minisblack", "extrasamples": ["unassalpha"]}),
    ):
        expected = opened(banded(high[:bands], "contig", **options))
        found = decoded(banded(values[:bands], planes, **options))
        assert_within(found, np.asarray(expected), bands == 2 and dtype == "u2")  # Grey is rounded.


def test_ycbcr_planes_of_jpeg_become_colours():
    planes = np.moveaxis(np.asarray(PHOTO.convert("YCbCr")), -1, 0)
    jpeg = {"compression": "jpeg", "compressionargs": {"level": 100}, "subsampling": (1, 1)}
    data = banded(planes, "separate", photometric="ycbcr", **jpeg)
    assert_within(decoded(data), np.asarray(PHOTO), 6)


@pytest.mark.parametrize("mode", ["RGB", "GRAY"])
def test_grey_is_divided_by_its_associated_alpha_as_colours_are(mode):
    grey, alpha = np.array([[[0, 20, 50, 200]], [[0, 51, 85, 255]]], "u1")
    options = {"photometric": "minisblack", "extrasamples": ["assocalpha"]}
    found = decoded(banded(np.stack([grey, alpha]), "contig", **options), mode)
    assert found.transpose(2, 0, 1).tolist() == [[[0, 100, 150, 200]]] * found.shape[-1]


@pytest.mark.parametrize("bits", [1, 2, 4, 8, 12, 16])
def test_grey_of_any_depth_spans_black_to_white(bits):
    largest = 2**bits - 1
    values = np.linspace(0, largest, 64).astype(np.min_scalar_type(largest)).reshape(8, 8, 1)
    # tifffile writes the packed rows as bytes, and the tags then say what those are.
    packed = np.packbits((values >> np.arange(bits)[::-1] & 1).reshape(8, -1), axis=1)
    packed = values.astype("<u2").view("u1").reshape(8, -1) if bits == 16 else packed
    for photometric in ("minisblack", "miniswhite"):
        data = written(packed, photometric=photometric, metadata=None)
        data = with_tag(with_tag(data, 256, 8), 258, bits)
        levels = np.rint(values * 255.0 / largest)
        expected = levels if photometric == "minisblack" else 255 - levels
        np.testing.assert_array_equal(decoded(data, "GRAY"), expected)
        np.testing.assert_array_equal(decoded(data, "STORED"), values)


def test_a_palette_of_sixteen_bits_is_looked_up():
    indices, colours = numbers((9, 11), "u2"), numbers((3, 2**16), "u2")
    data = written(indices, photometric="palette", colormap=colours)
    np.testing.assert_array_equal(decoded(data), colours.T[indices] >> 8)
    data = written(indices, photometric="palette", colormap=colours >> 8)
    np.testing.assert_array_equal(decoded(data), colours.T[indices] >> 8)


def page_by_page(*pages, **options):
    stream = io.BytesIO()
    with tifffile.TiffWriter(stream) as writer:
        for number, page in enumerate(pages):
            writer.write(page, **(options if number else {}))
    return stream.getvalue()


STACK = numbers((2, 3, 9, 11), "u2")
PAGES = STACK.reshape(6, 9, 11)
STACKS = {
    "ImageJ": written(STACK, imagej=True, metadata={"axes": "ZCYX"}),
    "ImageJ beyond 4 GB": written(STACK, imagej=True, truncate=True, metadata={"axes": "ZCYX"}),
    "OME": written(STACK, ome=True, photometric="minisblack"),
    "appended": page_by_page(*PAGES),
    "Pillow": encode(
        Image.fromarray(PAGES[0]),
        "TIFF",
        save_all=True,
        append_images=[Image.fromarray(page) for page in PAGES[1:]],
    ),
}


@pytest.mark.parametrize("writer", STACKS)
def test_pages_become_channels_or_their_loss_is_told(writer):
    np.testing.assert_array_equal(decoded(STACKS[writer], "STORED"), PAGES.transpose(1, 2, 0))
    with pytest.warns(stoker.StokerWarning, match="several pages.*STORED"):
        first = decoded(STACKS[writer], "GRAY")
    np.testing.assert_array_equal(first[..., 0], np.rint(PAGES[0] / 257))


def test_a_volume_in_one_page_gives_its_slices():
    data = written(PAGES, volumetric=True, tile=(2, 16, 16), photometric="minisblack")
    np.testing.assert_array_equal(decoded(data, "STORED"), PAGES.transpose(1, 2, 0))
    with pytest.raises(stoker.DataError, match="6 bands or slices"):
        decoded(data)


def test_overviews_are_no_pages_but_other_sizes_are_told():
    full, small = PAGES[0], PAGES[0, ::2, ::2]
    np.testing.assert_array_equal(
        decoded(page_by_page(full, small, subfiletype=1), "STORED")[..., 0], full
    )
    with pytest.warns(stoker.StokerWarning, match="another size"):
        np.testing.assert_array_equal(decoded(page_by_page(full, small), "STORED")[..., 0], full)


@pytest.mark.parametrize("planes", ["contig", "separate"])
def test_lost_bands_are_told(planes):
    values = numbers((5, 9, 11), "u1")
    with pytest.raises(stoker.DataError, match=r"5 bands.*STORED"):
        decoded(banded(values, planes, photometric="minisblack"))
    with pytest.warns(stoker.StokerWarning, match="bands beside its colours"):
        pixels = decoded(banded(values[:4], planes, photometric="rgb", extrasamples=[0]))
    np.testing.assert_array_equal(pixels, values[:3].transpose(1, 2, 0))


@pytest.mark.parametrize("write", [written, lambda x: encode(Image.fromarray(x), "PNG")])
def test_lost_levels_are_told(write):
    ramp = np.arange(4096, dtype="u2").reshape(64, 64)
    for narrow in (ramp, ramp + 30_000, ramp // 1000, ramp * 0 + 900):
        with pytest.warns(stoker.StokerWarning, match="few of its levels.*STORED"):
            decoded(write(narrow))
    for harmless in (ramp * 16, ramp * 0, ramp // 1000 * 257):
        decoded(write(harmless))


@pytest.mark.parametrize("dtype", ["i1", "i2", "u4", "f2", "f4", "f8"])
def test_what_has_no_range_is_refused_by_its_type(dtype):
    with pytest.raises(stoker.DataError, match=f"{np.dtype(dtype).name}.*STORED"):
        decoded(written(numbers((9, 11, 3), dtype), photometric="rgb"))


def test_a_mask_has_the_values_that_were_written():
    for dtype in ("?", "u1", "i4"):
        labels = (numbers((9, 11), "u1") % 3).astype(dtype)
        np.testing.assert_array_equal(decoded(written(labels), "MASK")[..., 0], labels)
    with pytest.raises(stoker.DataError, match=r"0 to 255.*300.*STORED"):
        decoded(written(np.full((2, 2), 300, "u2")), "MASK")


def test_what_cannot_be_decoded_is_named():
    data = written(PAGES[0], photometric="minisblack", metadata=None)
    with pytest.raises(stoker.DataError, match="compression JBIG"):
        decoded(with_tag(data, 259, 34661))
    with pytest.raises(stoker.DataError, match="CFA colours"):
        decoded(with_tag(data, 262, 32803))
    np.testing.assert_array_equal(decoded(with_tag(data, 262, 32803), "STORED")[..., 0], PAGES[0])


@pytest.mark.parametrize(
    "text", ['{"shape": [7, 7, 7]}', '{"shape": ', "ImageJ=1\nimages=x", "<?xml ?><OME></OME>"]
)
def test_a_description_that_is_wrong_changes_nothing(text):
    data = written(PAGES[0], description=text, metadata=None)
    np.testing.assert_array_equal(decoded(data, "STORED")[..., 0], PAGES[0])


def test_colours_that_are_left_to_pillow_are_turned_only_if_asked():
    image = PHOTO.convert("LAB")
    for number in range(1, 9):
        data = encode(image, "TIFF", exif=oriented(number), compression="tiff_lzw")
        np.testing.assert_array_equal(decoded(data), opened(data))
        np.testing.assert_array_equal(decoded(data, upright=False), image.convert("RGB"))


@pytest.mark.filterwarnings("error")
@given(st.sampled_from([*STACKS.values(), written(PAGES, compression="zlib")]), st.floats(0, 1))
def test_a_cut_file_never_passes_for_a_smaller_one(data, share):
    try:
        pixels = decoded(data[: max(int(len(data) * share), 4)], "STORED")
    except (stoker.DataError, stoker.StokerWarning):
        return
    np.testing.assert_array_equal(pixels, PAGES.transpose(1, 2, 0))


def test_limits_are_checked_before_anything_is_decoded(monkeypatch):
    data = written(numbers((16, 16, 9), "f8"), planarconfig="contig", tile=(16, 16))
    for side, limit in ((60_000, "89,478,485"), (9000, "2 GB")):
        with pytest.raises(stoker.DataError, match=limit):
            decoded(with_tag(with_tag(data, 256, side), 257, side), "STORED")
    with pytest.raises(stoker.DataError, match="2 GB"):
        decoded(with_tag(with_tag(data, 322, 60_000), 323, 60_000), "STORED")
    monkeypatch.setattr(tiff, "MOST_PAGES", 5)
    with pytest.raises(stoker.DataError, match="5 pages"):
        decoded(STACKS["OME"], "STORED")
