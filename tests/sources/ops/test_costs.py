"""What is decoded, and what is held."""

import tracemalloc

import h5py
import numpy as np
import pytest

import stoker
from tests.sources.ops.support import OwnSource, crop, joined, tolerating, write

MB = 1 << 20


def peak_bytes(work):
    """The most that NumPy and Python hold during `work`, which has run before, and its result."""
    work()
    tracemalloc.start()
    try:
        result = work()
        return tracemalloc.get_traced_memory()[1], result
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def volumes(tmp_path_factory):
    """Two volumes of over 40 MB each, in chunks of 32 voxels a side."""
    folder, arrays = tmp_path_factory.mktemp("volumes"), []
    for number, shape in enumerate([(260, 290, 300), (300, 270, 280)]):
        z, y, x = (axis.astype(np.int16) for axis in np.indices(shape, sparse=True))
        arrays.append(z * 50 + y * 7 + x + number)
        write(folder / f"{number}.h5", (32, 32, 32), image=arrays[-1])
    return folder, arrays


@pytest.mark.parametrize("memory", ["1GB", "2MB"])
def test_patches_decode_only_the_chunks_under_them_once(volumes, memory):
    patches = stoker.HDF5(volumes[0], sample_axis=None).patches((20, 33, 40), per_sample=3)
    loader = stoker.Loader(patches, 2, memory=memory)
    touched = set()
    for index, origin in enumerate(joined(loader)["_origin"]):
        low, high = origin // 32, (origin + patches.fields["image"].shape - 1) // 32
        touched |= {(index // 3, *(low + step)) for step in np.ndindex(*(high - low + 1))}
    assert loader.stats().decoded_chunks == len(touched)


def test_patches_of_volumes_larger_than_the_budget_stay_within_it(volumes):
    folder, arrays = volumes
    patches = stoker.HDF5(folder, sample_axis=None).patches(48, per_sample=60)

    def check_an_epoch():
        seen = 0
        with tolerating("poorly mixed"):
            loader = stoker.Loader(patches, 2, shuffle=True, ids=True, memory=8 * MB)
        for batch in loader:
            for image, origin, index in zip(*batch.values(), strict=True):
                seen += np.array_equal(image, crop(arrays[index // 60], origin, image.shape))
        return seen

    peak, seen = peak_bytes(check_an_epoch)
    assert seen == 120
    # The window holds one small cohort, an eighth of its size, beyond the budget.
    assert peak < 9.5 * MB


def test_moments_hold_a_few_tiles_of_a_large_volume(volumes, monkeypatch):
    monkeypatch.setattr("stoker.sources.ops.sweep._MOST_THREADS", 2)
    folder, arrays = volumes
    source = stoker.HDF5(folder, sample_axis=None).subset([1])
    peak, (mean, deviation) = peak_bytes(lambda: source.moments("image"))
    variance = sum(
        k**2 * np.arange(n).var() for k, n in zip((50, 7, 1), arrays[1].shape, strict=True)
    )
    np.testing.assert_allclose((mean, deviation**2), (arrays[1].mean(), variance))
    assert peak < 24 * MB < arrays[1].nbytes


@pytest.mark.parametrize(("chunk_rows", "world_size"), [(64, 1), (64, 2), (256, 1)])
def test_streamed_windows_decode_little_more_than_the_data(tmp_path, chunk_rows, world_size):
    rows = np.arange(40_000 * 64, dtype=np.int32).reshape(-1, 64)
    for number, part in enumerate(np.split(rows, 4)):
        write(tmp_path / f"{number}.h5", (chunk_rows, 64), x=part)
    windows, decoded, firsts = stoker.HDF5(tmp_path).windows(16), 0, []
    for rank in range(world_size):
        with tolerating("poorly mixed"):
            loader = stoker.Loader(
                windows, 32, shuffle=True, memory=rows.nbytes // 4, shard=(rank, world_size)
            )
        firsts += [batch["x"][:, 0, 0] // 64 for batch in loader]
        stats = loader.stats()
        decoded += stats.decoded_bytes
        delivered = len(windows) // world_size * 16 * 256
        assert stats.decoded_per_delivered == pytest.approx(stats.decoded_bytes / delivered)
    assert sorted(np.concatenate(firsts)) == [k for k in range(40_000) if k % 10_000 < 9985]
    assert rows.nbytes <= decoded <= 1.3 * rows.nbytes


@pytest.mark.parametrize("memory", ["1GB", "1MB"])
def test_other_fields_and_other_rows_are_not_decoded(tmp_path, memory):
    rows = np.arange(10_000 * 64, dtype=np.int32).reshape(-1, 64)
    source = stoker.HDF5(write(tmp_path / "rows.h5", (10, 64), x=rows, unused=rows))
    loader = stoker.Loader(source.select("x").windows(12, stride=100), 8, memory=memory)
    assert np.array_equal(joined(loader)["x"], rows.reshape(100, 100, 64)[:, :12])
    assert loader.stats().decoded_chunks == 200


@pytest.mark.parametrize("memory", ["1GB", "150kB"])
def test_a_damaged_chunk_spoils_only_the_patches_over_it(tmp_path, memory):
    image = np.arange(256 * 256, dtype=np.int32).reshape(256, 256)
    path = write(tmp_path / "slide.h5", (32, 32), image=image)
    with h5py.File(path, "r+") as file:
        file["image"].id.write_direct_chunk((64, 96), b"not a deflate stream")
    grid = stoker.HDF5(path, sample_axis=None).patches(32, stride=16)
    got = joined(stoker.Loader(grid, 5, memory=memory, on_error="mask"))
    origins = grid.column("_origin")
    assert np.array_equal(~got["_valid"], (np.abs(origins - [64, 96]) < 32).all(axis=1))
    assert np.array_equal(got["image"][got["_valid"], 0, 0], image[*origins[got["_valid"]].T])
    with pytest.raises(stoker.DataError, match=r"slide\.h5, row 0, field 'image'.*damaged"):
        joined(stoker.Loader(grid, 5, memory=memory))


def test_a_users_source_is_asked_for_few_large_rows_at_once():
    images = np.broadcast_to(np.arange(1 << 20, dtype=np.int16).reshape(1024, -1), (24, 1024, 1024))
    source = OwnSource({"image": images, "label": np.arange(24)})
    assert source.column("label").tolist() == list(range(24))
    (batch,) = stoker.Loader(source.patches(4, per_sample=2), 48)
    assert np.array_equal(batch["image"][:, 0, 0], images[0][*batch["_origin"].T])
    assert batch["label"].tolist() == [k // 2 for k in range(48)]
    assert source.most_rows <= 2
