"""Samples of several image files, and images that are padded to their batch's largest."""

import h5py
import numpy as np
import pytest
from PIL import Image

import stoker
from stoker import transforms as T
from stoker.transforms.images import loading
from tests.codecs.images.support import (
    NORMALISE,
    assert_within,
    encode,
    epoch,
    normalised,
    opened,
    photo,
    planar,
    write,
)
from tests.transforms.ragged.support import assert_equal, batches_of, objects, padded

CAMERAS = ["top", "wrist"]
FILES = [
    [encode(photo(24, 32, 2 * step + k), quality=50 + 4 * step) for k in (0, 1)]
    for step in range(8)
]
PIXELS = np.array([[planar(opened(data)) for data in step] for step in FILES])


def rows_of(files):
    return [np.frombuffer(data, np.uint8) for data in files]


def episodes(folder, form):
    """Two files of four steps."""
    for number in (0, 1):
        steps = FILES[4 * number : 4 * number + 4]
        with h5py.File(folder / f"{number}.h5", "w") as file:
            by_camera = [rows_of(step[k] for step in steps) for k in (0, 1)]
            for camera, rows in zip(CAMERAS, by_camera, strict=True):
                if form == "vlen":
                    file.create_dataset(camera, (4,), h5py.vlen_dtype(np.uint8))[:] = objects(rows)
                else:
                    file[camera] = padded(rows, (2000 + number * (form == "own widths"),))
            file["both"] = padded([*by_camera[0], *by_camera[1]]).reshape(2, 4, -1).swapaxes(0, 1)
    source = stoker.HDF5(sorted(folder.glob("*.h5")))
    return source.select({"image": "both" if form == "one dataset" else CAMERAS})


FORMS = ["one width", "own widths", "one dataset", "vlen"]


@pytest.mark.parametrize("form", FORMS)
def test_stacked_frames_are_decoded_without_python(tmp_path, monkeypatch, form):
    loader = stoker.Loader(episodes(tmp_path, form), 3, transform={"image": T.Decode()})
    monkeypatch.setattr(loading, "decode_image", lambda *_: pytest.fail("Python decoded it"))
    assert_equal(np.concatenate([batch["image"] for batch in loader]), PIXELS)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("pad", ["edge", "zero"])
def test_windows_of_frames_are_padded_as_those_of_pixels(tmp_path, form, pad):
    source = episodes(tmp_path, form).windows({"image": ("image", [-1, 0])}, pad=pad)
    earlier = PIXELS[[0, 0, 1, 2, 4, 4, 5, 6]]
    earlier[[0, 4]] *= pad == "edge"
    expected = normalised(np.stack([earlier, PIXELS], axis=1))
    assert_within(epoch(source, [T.Decode(), *NORMALISE])["image"], expected, 1e-5)


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_the_frames_of_a_sample_share_its_draws(kind, any_device):
    rows = rows_of(encode(photo(24, 32, seed), kind) for seed in range(12))
    pixels = np.reshape([planar(opened(row.tobytes())) for row in rows], (6, 2, 3, 24, 32))
    steps = [
        T.RandomCrop(20),
        T.RandomHorizontalFlip(),
        T.ToFloat(),
        T.Normalize(np.arange(6).reshape(2, 3, 1, 1), 2),
    ]
    source = stoker.Arrays({"image": objects(rows).reshape(6, 2)})
    found = epoch(source, [T.Decode(), *steps], device=any_device)["image"]
    assert_within(
        found, epoch(stoker.Arrays({"image": pixels}), [T.RandomFlip(0, 0), *steps])["image"], 1e-6
    )


def test_a_damaged_frame_is_named_and_masks_its_sample():
    rows = padded(rows_of(data for step in FILES for data in step)).reshape(8, 2, -1)
    rows[5, 1] = 0
    source = stoker.Arrays({"image": rows})
    with pytest.raises(stoker.DataError, match="row 5, field 'image': frame 1"):
        epoch(source, [T.Decode()])
    batch = epoch(source, [T.Decode(), T.PadTo(40)], on_error="mask")
    assert np.flatnonzero(~batch["_valid"]).tolist() == [5] and not batch["image"][5].any()
    assert batch["image_size"][4:6].tolist() == [[[24, 32]] * 2, [[0, 0]] * 2]
    assert_equal(batch["image"][6, ..., :24, :32], PIXELS[6])


SIZES = [(45, 70), (64, 33), (3, 50), (37, 2), (1, 1), (52, 52)]


def test_images_are_padded_to_the_largest_of_their_batch(tmp_path):
    files = [encode(photo(*size), kind) for size in SIZES for kind in ("JPEG", "PNG")]
    source, images = stoker.ImageFolder(write(tmp_path, files)), [planar(opened(x)) for x in files]
    transform = {"image": [T.PadTo("longest", (1, 2, 3), multiple=8), *NORMALISE, T.ChannelsLast()]}
    for batch in batches_of(source, transform, 3, ids=True, shuffle=True):
        own = [images[k] for k in batch["_id"]]
        sizes = np.array([image.shape[1:] for image in own])
        expected = padded(
            own, (3, *(-(-sizes.max(axis=0) // 8) * 8)), np.reshape([1, 2, 3], (3, 1, 1))
        )
        assert_within(batch["image"], normalised(expected).transpose(0, 2, 3, 1), 1e-5)
        assert_equal(batch["image_size"], sizes)


def test_the_longest_follows_the_transforms_before_it(tmp_path, monkeypatch):
    source = stoker.ImageFolder(write(tmp_path, [encode(photo(*size)) for size in SIZES]))
    monkeypatch.setattr(loading, "decode_image", lambda *_: pytest.fail("Python decoded it"))
    steps = [T.Resize(20, max_size=30), T.RandomHorizontalFlip(), *NORMALISE]
    expected = epoch(source, [*steps, T.PadTo(30)])
    for batch in batches_of(source, {"image": [*steps, T.PadTo("longest")]}, 2, ids=True):
        assert_equal(batch["image_size"], expected["image_size"][batch["_id"]])
        height, width = batch["image_size"].max(axis=0)
        assert_equal(batch["image"], expected["image"][batch["_id"], :, :height, :width])


@pytest.mark.parametrize("width", [14, 16, 18, 46])
@pytest.mark.parametrize("flip", [0, 1])
def test_pixels_that_are_only_cropped_and_padded_stay_exact(tmp_path, width, flip):
    (tmp_path / "a").mkdir()
    pixels = np.random.default_rng(width).integers(256, size=(21, 50, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a" / "0.png")
    steps = [T.CenterCrop((19, width)), T.RandomHorizontalFlip(flip), T.PadTo(48)]
    (batch,) = stoker.Loader(stoker.ImageFolder(tmp_path), 1, transform={"image": steps})
    half = width // 2
    crop = pixels[1:20, 25 - half : 25 + half][:, :: 1 - 2 * flip].transpose(2, 0, 1)
    expected = np.pad(crop, [(0, 0), (0, 48 - 19), (0, 48 - width)])
    np.testing.assert_array_equal(batch["image"][0], expected)
