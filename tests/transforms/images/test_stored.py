"""The mode "STORED": images keep their type and channels from the file to the batch."""

import io

import numpy as np
import pytest
import tifffile
from PIL import Image

import stoker
from stoker import transforms as T
from tests.codecs.images.support import encode, epoch, photo, planar, write


def tiff_of(values):
    stream = io.BytesIO()
    tifffile.imwrite(stream, values, photometric="minisblack", planarconfig="separate")
    return stream.getvalue()


def scenes(dtype, bands):
    rng = np.random.default_rng(0)
    return [(rng.random((bands, 20 + k, 30 - k)) * 30_000).astype(dtype) for k in range(3)]


@pytest.mark.parametrize(("dtype", "bands"), [("u2", 13), ("f4", 2)])
def test_a_folder_and_rows_are_padded_and_resized_in_their_own_type(tmp_path, dtype, bands):
    arrays = scenes(dtype, bands)
    files = [tiff_of(x) for x in arrays]
    folder = stoker.ImageFolder(write(tmp_path, files), mode="STORED")
    assert folder.fields["image"] == stoker.Field((bands, -1, -1), dtype)
    np.testing.assert_array_equal(folder[1]["image"], arrays[1], strict=True)
    resized = [
        [Image.fromarray(band.astype("f4")).resize((9, 8), Image.BILINEAR) for band in scene]
        for scene in arrays
    ]
    rows = stoker.Arrays({"image": np.array(files, object)})
    for source, start in ((folder, []), (rows, [T.Decode("STORED")])):
        padded = epoch(source, [*start, T.PadTo(30)])["image"]
        for found, scene in zip(padded, arrays, strict=True):
            np.testing.assert_array_equal(found[:, : scene.shape[1], : scene.shape[2]], scene)
        found = epoch(source, [*start, T.Resize((8, 9))])["image"]
        assert found.dtype == dtype
        np.testing.assert_allclose(found, resized, atol=0.51)


def test_sixteen_bits_reach_torch(tmp_path):
    torch = pytest.importorskip("torch")
    scene = scenes("u2", 13)[0]
    source = stoker.ImageFolder(write(tmp_path, [tiff_of(scene)]), mode="STORED")
    (batch,) = stoker.Loader(source, 1, output="torch")
    assert batch["image"].dtype == torch.uint16
    np.testing.assert_array_equal(batch["image"][0].numpy(), scene)


def test_sixteen_bits_are_normalised_on_a_device(tmp_path, compute_device):
    scene = scenes("u2", 13)[0]
    source = stoker.ImageFolder(write(tmp_path, [tiff_of(scene)]), mode="STORED")
    (found,) = epoch(source, [T.ToFloat(), T.Normalize(0.5, 2.0)], device=compute_device)["image"]
    np.testing.assert_allclose(found, (scene / 65535 - 0.5) / 2, atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "mode"), [("JPEG", "L"), ("JPEG", "CMYK"), ("WEBP", "RGBA"), ("PNG", "1")]
)
def test_other_formats_have_the_channels_that_pillow_finds(tmp_path, kind, mode):
    image = photo(9, 11).convert(mode)
    if mode == "RGBA":
        image.putalpha(99)
    data = encode(image, kind)
    source = stoker.ImageFolder(write(tmp_path, [data]), mode="STORED")
    expected = planar(Image.open(io.BytesIO(data)))
    np.testing.assert_array_equal(epoch(source)["image"][0], expected, strict=True)


def test_an_image_unlike_the_first_sound_one_is_named_or_masked(tmp_path):
    colour = photo(9, 11)
    deep = encode(Image.fromarray(np.ones((9, 11), "u2")), "PNG")
    files = [b"damaged", encode(colour), encode(colour.convert("L")), deep, encode(colour, "PNG")]
    source = stoker.ImageFolder(write(tmp_path, files), mode="STORED")
    assert epoch(source, on_error="mask")["_valid"].tolist() == [False, True, False, False, True]
    cause = r"002\.jpg.*1 channel of uint8, but the first image has 3 channels of uint8"
    for read in (lambda: source[2], lambda: epoch(source.subset([1, 2]))):
        with pytest.raises(stoker.DataError, match=cause):
            read()


def test_folders_are_concatenated_only_if_their_images_are_alike(tmp_path):
    a, b, other = (
        stoker.ImageFolder(write(tmp_path / name, [tiff_of(scenes(dtype, 2)[0])]), mode="STORED")
        for name, dtype in (("a", "u2"), ("b", "u2"), ("c", "f4"))
    )
    assert epoch(stoker.concat([a, b]))["image"].shape == (2, 2, 20, 30)
    with pytest.raises(stoker.DataError, match=r"uint16.*float32|decoded alike"):
        stoker.concat([a, other])
