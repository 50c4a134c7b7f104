"""Decoded images are kept for later epochs, and batches are the same bytes as without."""

import itertools

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import stoker
from stoker import transforms as T
from tests.codecs.images.support import encode, oriented, photo, planar, write

CROP = [T.RandomResizedCrop(12, scale=(0.01, 1)), T.RandomHorizontalFlip()]
PHOTO = photo(330, 410)


def epochs(source, transform, count=3, *, keeps=True, batch_size=4, **options):
    """The batches, and the statistics at their end."""
    transform = {"image": transform} if isinstance(transform, list) else transform
    options = {"shuffle": True, "output": "numpy", "threads": 2, **options}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STOKER_KEEP_IMAGES", str(int(keeps)))
        with stoker.Loader(source, batch_size, transform=transform, **options) as loader:
            batches = [{k: x.copy() for k, x in b.items()} for _ in range(count) for b in loader]
            return batches, loader.stats()


def compared(*arguments, **options):
    """The statistics of a loader that keeps images, once its batches have proved the same."""
    found, stats = epochs(*arguments, **options)
    expected, without = epochs(*arguments, keeps=False, **options)
    np.testing.assert_equal(found, expected)
    assert without.kept_images == without.reused_images == 0
    return stats


jpegs = st.builds(
    lambda size, mode, turn, **options: encode(
        PHOTO.crop((0, 0, *size)).convert(mode), exif=oriented(turn), **options
    ),
    st.tuples(*[st.integers(1, 20) | st.integers(60, 330)] * 2),
    st.sampled_from(["RGB", "RGB", "L"]),
    st.integers(1, 8),
    subsampling=st.integers(0, 2),
    progressive=st.booleans(),
    restart_marker_rows=st.integers(0, 1),
)


@settings(max_examples=12)
@given(st.lists(jpegs, min_size=4, max_size=4), st.sampled_from([3, 12]))
def test_crops_of_any_jpeg_at_any_scale_are_the_same(files, side):
    source = stoker.Arrays({"image": np.array(files, object)})
    stats = compared(source, [T.Decode(), T.RandomResizedCrop(side, scale=(0.01, 1))], 12)
    assert stats.reused_images >= 4 * 8


def test_each_scale_of_a_jpeg_is_kept_on_its_own(tmp_path):
    stats = compared(stoker.ImageFolder(write(tmp_path, [encode(PHOTO)])), CROP, 60)
    assert stats.kept_images > 2 and stats.kept_images + stats.reused_images >= 60


@pytest.mark.parametrize(
    "transform",
    [CROP, [T.Resize(20), T.Resize((9, 9))], [T.ColorJitter(0.5), T.CenterCrop(9)]],
    ids=["one pass", "two passes", "augmented first"],
)
def test_every_format_is_decoded_once(tmp_path, transform):
    kinds = [("JPEG", "RGB"), ("JPEG", "CMYK"), ("PNG", "L"), ("WEBP", "RGB"), ("TIFF", "RGB")]
    files = [encode(photo(30, 40, k).convert(mode), x) for k, (x, mode) in enumerate(kinds)]
    stats = compared(stoker.ImageFolder(write(tmp_path, files)), transform)
    assert (stats.kept_images, stats.kept_image_bytes) == (5, 5 * 30 * 40 * 3)
    assert stats.reused_images >= 10 and "5 decoded images kept in 18 KB" in str(stats)


def test_as_many_are_kept_as_fit(tmp_path):
    source = stoker.ImageFolder(write(tmp_path, [encode(PHOTO), encode(PHOTO, "BMP")] * 10))
    stats = compared(source, [T.RandomCrop(12)], memory="20MB")
    assert 5 < stats.kept_images < 20 and stats.kept_image_bytes < 20e6 - 2 * 8 * 2**20
    assert compared(source, [T.RandomCrop(12)], memory="16MB").kept_images == 0


def test_windows_share_their_frames_and_fields_do_not(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for seed, name in enumerate("ab"):
            files = [encode(photo(16, 16, 10 * seed + k)) for k in range(6)]
            file[name] = np.array(files, "S2000").view("u1").reshape(6, -1)
    windows = stoker.HDF5(tmp_path / "a.h5").windows(
        {"both": (["a", "b"], range(3)), "grey": ("a", 0)}, pad="edge"
    )
    stats = compared(windows, {"both": T.Decode(), "grey": T.Decode("GRAY")}, threads=1)
    assert stats.kept_images == 2 * 6 + 6


@pytest.mark.parametrize("kind", ["JPEG", "BMP"])
def test_a_file_that_changes_is_seen_at_once(tmp_path, kind):
    files = [encode(Image.new("L", (8, 8), level), kind).ljust(2000, b"\0") for level in (10, 200)]
    source = stoker.ImageFolder(write(tmp_path, files[:1]))
    with stoker.Loader(source, 1, prefetch=1, output="numpy") as loader:
        assert [batch["image"].max() for _ in range(2) for batch in loader] == [10, 10]
        write(tmp_path, files[1:])
        assert [batch["image"].max() for _ in range(4) for batch in loader][-1] == 200


def test_damage_below_a_crop_fails_the_same_samples(tmp_path):
    tall = encode(photo(400, 24))
    source = stoker.ImageFolder(write(tmp_path, [tall[: len(tall) * 3 // 4] + tall[-2:]] * 4))
    assert compared(source, [T.RandomCrop(12)], 6, on_error="mask").kept_images == 0
    batches, _ = epochs(source, [T.RandomCrop(12)], 6, on_error="mask")
    assert 0 < np.mean([batch["_valid"] for batch in batches]) < 1


def test_a_checkpoint_goes_on_alike_with_and_without(tmp_path, monkeypatch):
    source = stoker.ImageFolder(write(tmp_path, [encode(photo(90, 90, k)) for k in range(6)]))
    options = {"shuffle": True, "loop": True, "transform": {"image": CROP}, "output": "numpy"}
    with stoker.Loader(source, 2, **options) as loader:
        running = iter(loader)
        list(itertools.islice(running, 7))
        state, expected = loader.state_dict(), list(itertools.islice(running, 5))
        assert loader.stats().reused_images
    monkeypatch.setenv("STOKER_KEEP_IMAGES", "0")
    with stoker.Loader(source, 2, **options) as loader:
        loader.load_state_dict(state)
        np.testing.assert_equal(list(itertools.islice(loader, 5)), expected)


def test_a_batch_does_not_share_memory_with_what_is_kept(tmp_path):
    small = photo(8, 8)
    source = stoker.ImageFolder(write(tmp_path, [encode(small, "PNG")]))
    with stoker.Loader(source, 1, output="numpy") as loader:
        for _ in range(3):
            (batch,) = loader
            np.testing.assert_array_equal(batch["image"][0], planar(small))
            batch["image"][:] = 0
