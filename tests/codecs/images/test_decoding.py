import io
import struct
import subprocess
import sys
import time
import zlib

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import stoker
from stoker import errors
from stoker import transforms as T
from stoker.codecs.chunks import symbols
from stoker.codecs.images import Encoding, decode_image, jpeg, png, whole
from tests.codecs.images.support import (
    encode,
    epoch,
    images_of,
    opened,
    oriented,
    photo,
    planar,
    psnr,
    write,
)

PHOTO = photo(45, 70)
JPEG = encode(PHOTO, quality=95)


@pytest.fixture
def without_pillow(monkeypatch):
    monkeypatch.setattr(whole, "decode_rare_jpeg", lambda *_: pytest.fail("Pillow was used"))


@pytest.mark.filterwarnings("ignore:.*few of its levels")  # A depth map.
def test_every_real_file_matches_pillow(shared_data):
    for folder in ("odd", "photos"):
        source = stoker.ImageFolder(shared_data / "images" / folder)
        batches = stoker.Loader(
            source, 1, transform={"image": T.PadTo(1800 if folder == "odd" else 1000)}
        )
        for number, batch in enumerate(batches):
            if not source.name(number).endswith("depth16.png"):
                with open(source.name(number), "rb") as file:  # noqa: PTH123
                    expected = planar(opened(file.read()))
                height, width = batch["image_size"][0]
                np.testing.assert_array_equal(source[number]["image"], expected)
                np.testing.assert_array_equal(batch["image"][0, :, :height, :width], expected)


def test_i1_all_colour_modes_share_a_batch(tmp_path):
    cmyk = encode(PHOTO.convert("CMYK"), quality=95)
    transform = cmyk.index(b"Adobe") + 11
    palette = PHOTO.quantize(16)
    files = [
        cmyk,
        cmyk[:transform] + b"\2" + cmyk[transform + 1 :],  # The same planes, declared as YCCK.
        encode(PHOTO.convert("L")),
        encode(PHOTO, keep_rgb=True),
        *(encode(PHOTO.convert(mode), "PNG") for mode in ("1", "L", "LA", "RGBA")),
        encode(palette, "PNG", transparency=bytes(range(16))),
    ]
    images = images_of(write(tmp_path, files), batch_size=len(files))
    np.testing.assert_array_equal(images[:-1], [planar(opened(data)) for data in files[:-1]])
    np.testing.assert_array_equal(images[-1], planar(palette.convert("RGB")))
    assert psnr(images[0], planar(PHOTO)) > 30 > psnr(images[1], images[0])


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_i2_all_orientations_come_upright(tmp_path, kind):
    files = [encode(PHOTO, kind, exif=oriented(n, "<>"[n % 2])) for n in range(1, 9)]
    write(tmp_path, files)
    expected = np.stack([planar(opened(data))[:, :40, :40] for data in files])
    assert len({image.tobytes() for image in expected}) == 8
    np.testing.assert_array_equal(images_of(tmp_path, [T.PadTo(70)])[..., :40, :40], expected)
    as_stored = epoch(stoker.ImageFolder(tmp_path, apply_exif_orientation=False))["image"]
    np.testing.assert_array_equal(as_stored, [planar(opened(files[0]))] * 8)


@pytest.mark.parametrize("text", [b'tiff:Orientation="6"', b"<tiff:Orientation>6</"])
@pytest.mark.usefixtures("without_pillow")
def test_xmp_gives_the_orientation_where_exif_does_not(text):
    for exif, shape in ((Image.Exif(), (70, 45, 3)), (oriented(3), (45, 70, 3))):
        data = encode(PHOTO, xmp=text + b" />", exif=exif)
        assert decode_image(io.BytesIO(data), Encoding()).shape == shape
        np.testing.assert_array_equal(decode_image(io.BytesIO(data), Encoding()), opened(data))


DAMAGED = {
    "half": (JPEG[: len(JPEG) // 2], "truncated"),
    "empty": (b"", "empty"),
    "hollow": (JPEG[:700] + JPEG[-2:], "missing"),
    "text": (b"<html>404</html>", "not a JPEG"),
    "png": (encode(PHOTO, "PNG")[:900], "truncated"),
}


@pytest.mark.parametrize("name", DAMAGED)
def test_i3_a_damaged_file_is_named(tmp_path, name):
    data, cause = DAMAGED[name]
    write(tmp_path, {"a.jpg": JPEG, f"{name}.jpg": data})
    for read in (lambda: images_of(tmp_path, [T.CenterCrop(4)]), lambda: stoker.open(tmp_path)[1]):
        with pytest.raises(stoker.DataError, match=rf"{name}\.jpg.*'image'.*{cause}"):
            read()


def test_i3_a_cut_file_is_noticed_even_if_the_crop_lies_before_the_cut(tmp_path):
    tall = encode(photo(400, 40))
    with pytest.raises(stoker.DataError, match="truncated"):
        images_of(write(tmp_path, [tall[:-200]]), [T.CenterCrop(8)])


@pytest.mark.parametrize("transforms", [None, [T.RandomResizedCrop(16)]])
def test_i3_under_mask_all_ranks_go_on_in_step(tmp_path, caplog, transforms):
    source = stoker.ImageFolder(write(tmp_path, [DAMAGED["half"][0], b"", *[JPEG] * 6]))
    ranks = [
        epoch(source, transforms, 2, shard=(rank, 2), on_error="mask", ids=True) for rank in (0, 1)
    ]
    assert [len(rank["_id"]) for rank in ranks] == [4, 4]
    for rank in ranks:
        np.testing.assert_array_equal(rank["_valid"], rank["_id"] > 1)
        np.testing.assert_array_equal(rank["image"].any(axis=(1, 2, 3)), rank["_valid"])
    assert "000.jpg" in caplog.text and "001.jpg" in caplog.text


@given(
    st.booleans(),
    st.lists(st.tuples(st.integers(2, 900), st.integers(0, 255)), min_size=1, max_size=6),
)
def test_a_jpeg_with_changed_bytes_is_decoded_or_refused(progressive, changes):
    data = bytearray(encode(PHOTO, progressive=progressive, exif=oriented(6)))
    for place, value in changes:
        data[place] = value
    try:
        pixels = jpeg.decode_whole(bytes(data), Encoding(), lambda *_: None)
    except stoker.DataError as error:
        assert "damaged" in str(error)
    else:
        assert pixels is None or pixels.shape[2] == 3


@pytest.mark.parametrize("kind, order", [("PNG", "<"), ("TIFF", ">")])
def test_i4_sixteen_bits_are_rescaled(tmp_path, kind, order):
    ramp = np.arange(2**16).reshape(256, 256).astype(f"{order}u2")
    (image,) = images_of(write(tmp_path, [encode(Image.fromarray(ramp), kind)]))
    np.testing.assert_array_equal(image, [np.rint(ramp / 257)] * 3)


def test_floats_are_refused_rather_than_clipped(tmp_path):
    write(tmp_path, [encode(Image.fromarray(np.full((4, 4), 1e4, np.float32)), "TIFF")])
    with pytest.raises(stoker.DataError, match="floats"):
        stoker.ImageFolder(tmp_path)[0]


_MEMORY_SCRIPT = """
import sys, stoker
from stoker import transforms as T

def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024

source = stoker.ImageFolder(sys.argv[1])
options = dict(transform={"image": T.RandomResizedCrop(64)}, memory="64MB", threads=2)
list(stoker.Loader(source.subset([0]), 4, **options))
before, loader = peak(), stoker.Loader(source, 4, shuffle=True, **options)
print(sum(len(batch["image"]) for _ in range(50) for batch in loader), peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_i5_one_huge_image_stays_within_the_budget(tmp_path):
    write(tmp_path, [*[JPEG] * 7, encode(Image.new("L", (8000, 8000), 99))])
    images_of(tmp_path, [T.RandomResizedCrop(64)])  # Compiles here, where the peak is not measured.
    command = [sys.executable, "-c", _MEMORY_SCRIPT, tmp_path]
    samples, growth = map(int, subprocess.check_output(command, text=True).split())
    assert samples == 400 and growth < 64e6


@pytest.mark.parametrize("memory, most", [("30MB", 1), ("50MB", 2)])
def test_i5_large_images_take_turns_within_memory(tmp_path, monkeypatch, memory, most):
    active, counts, decode = [], [], png._read_raster

    def watched(*arguments):
        active.append(None)
        counts.append(len(active))
        time.sleep(0.1)
        pixels = decode(*arguments)
        active.pop()
        return pixels

    monkeypatch.setattr(png, "_read_raster", watched)
    write(tmp_path, [encode(Image.new("L", (2000, 1000), 99), "PNG")] * 6)
    found = images_of(tmp_path, [T.Resize((8, 8))], batch_size=1, threads=3, memory=memory)
    assert (found == 99).all() and max(counts) == most


@pytest.mark.parametrize("options", [{"kind": "PNG"}, {"progressive": True}])
def test_i5_an_image_that_memory_cannot_hold_is_delivered_with_a_warning(tmp_path, options):
    large = encode(PHOTO.resize((2000, 1500)), **options)
    write(tmp_path, [JPEG, large, JPEG, large])
    with pytest.warns(stoker.StokerWarning, match="raise memory") as caught:
        found = images_of(tmp_path, [T.Resize((32, 32))], threads=1, memory="10MB")
    assert len(caught) == 1
    np.testing.assert_array_equal(found, images_of(tmp_path, [T.Resize((32, 32))]))
    for image, data in zip(found, [JPEG, large] * 2, strict=True):
        assert psnr(image, planar(opened(data).resize((32, 32), Image.BILINEAR))) > 40


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [10_000, 60_000])
def test_an_image_past_the_pixel_limit_is_refused_by_its_header(tmp_path, side):
    at, small = JPEG.index(b"\xff\xc0") + 5, encode(PHOTO, "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + small[24:29]
    files = [
        JPEG[:at] + struct.pack(">HH", side, side) + JPEG[at + 4 :],
        small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:],
    ]
    source = stoker.ImageFolder(write(tmp_path, files))
    for number in range(2):
        with pytest.raises(stoker.DataError, match="89,478,485"):
            epoch(source.subset([number]), [T.Resize((8, 8))])


@pytest.mark.usefixtures("without_pillow")
def test_common_jpegs_need_no_pillow(tmp_path):
    options = [{"progressive": True}, {"restart_marker_rows": 1}, {"optimize": True}]
    files = [
        JPEG + b"\0trailer",
        JPEG[:20] + b"\0\0" + JPEG[20:],
        *(encode(PHOTO, **x) for x in options),
    ]
    expected = [planar(opened(data)) for data in files]
    np.testing.assert_array_equal(images_of(write(tmp_path, files)), expected)


def test_pillow_stands_in_where_the_native_route_is_missing(tmp_path, monkeypatch):
    def unavailable(*_):
        raise symbols.Unavailable

    crop = [T.RandomResizedCrop(32)]
    expected = images_of(write(tmp_path, [JPEG] * 3), crop)
    monkeypatch.setattr(symbols, "addresses", unavailable)
    monkeypatch.setattr(jpeg, "_decoder", jpeg._decoder.__wrapped__)
    monkeypatch.setattr(errors, "_warned", set())
    with pytest.warns(stoker.StokerWarning, match="libjpeg cannot be reached"):
        assert not jpeg.decoder_address()
    np.testing.assert_array_equal(images_of(tmp_path, crop), expected)


def test_gray_mode_matches_pillow(tmp_path):
    files = [JPEG, encode(PHOTO.convert("L")), encode(PHOTO, "PNG")]
    source = stoker.ImageFolder(write(tmp_path, files), mode="GRAY")
    np.testing.assert_array_equal(
        epoch(source)["image"], [planar(opened(x).convert("L")) for x in files]
    )


@pytest.mark.parametrize("storage", ["ragged", "padded", "text"])
def test_decode_reads_hdf5_byte_rows_as_a_folder_reads_files(tmp_path, storage):
    files = [
        JPEG,
        encode(photo(30, 22), "PNG"),
        encode(Image.new("RGB", (9, 9)), "BMP"),
        JPEG[:300],
    ]
    longest = max(map(len, files))
    with h5py.File(tmp_path / "data.h5", "w") as file:
        if storage == "ragged":
            rows = file.create_dataset("image", (4,), h5py.vlen_dtype(np.uint8))
            for number, data in enumerate(files):
                rows[number] = np.frombuffer(data, np.uint8)
        elif storage == "padded":
            file["image"] = np.array(files, f"S{longest}").view(np.uint8).reshape(4, longest)
        else:
            file["image"] = np.array(files, f"S{longest}").view(f"V{longest}")
    crop = T.RandomResizedCrop(16)
    found = epoch(stoker.HDF5(tmp_path / "data.h5"), [T.Decode(), crop], on_error="mask")
    folder = write(tmp_path / "files", files)
    expected = images_of(folder, [T.RandomHorizontalFlip(0), crop], on_error="mask")
    np.testing.assert_array_equal(found["image"], expected)
    assert found["_valid"].tolist() == [True, True, True, False]


def test_an_encoded_mask_keeps_its_indices_and_follows_its_image():
    indices = np.kron(np.random.default_rng(0).integers(0, 4, (3, 4)), np.ones((20, 20))).astype(
        "u1"
    )
    mask = Image.fromarray(indices * 7).convert("P")
    mask.putpalette(bytes(range(255, -1, -1)) * 3)
    rows = {"image": encode(Image.fromarray(indices * 60), quality=100), "y": encode(mask, "PNG")}
    source = stoker.Arrays(
        {name: np.tile(np.frombuffer(x, "u1"), (8, 1)) for name, x in rows.items()}
    )
    shared = [T.RandomResizedCrop(40), T.RandomHorizontalFlip()]
    batch = epoch(source, {"image": T.Decode(), "y": T.Decode("MASK"), ("image", "y"): shared})
    assert set(np.unique(batch["y"])) == {0, 7, 14, 21}
    assert np.mean(np.rint(batch["image"] / 60) == batch["y"] // 7) > 0.95


def test_decode_refuses_what_is_not_bytes(tmp_path):
    with pytest.raises(stoker.ConfigError, match="bytes of one image file"):
        epoch(stoker.Arrays({"image": np.zeros((2, 8), np.float32)}), [T.Decode()])
    with pytest.raises(stoker.ConfigError, match="decoded already"):
        images_of(write(tmp_path, [JPEG]), [T.Decode()])
    with pytest.raises(stoker.ConfigError, match="RGB, GRAY, MASK"):
        T.Decode("CMYK")
