"""Batches so large that memory allows one job at a time, which the threads then share."""

import h5py
import numpy as np
import pytest

import stoker
from stoker import transforms as T
from tests.sources.formats.hdf5.support import damage

pytestmark = pytest.mark.filterwarnings("ignore::stoker.StokerWarning")

ROWS, BATCH, SHAPE = 203, 13, (4, 256, 256)


def values_of(row):
    return np.arange(np.prod(SHAPE), dtype=np.float32).reshape(SHAPE) % 251 + row


@pytest.fixture
def path(tmp_path):
    with h5py.File(tmp_path / "large.h5", "w") as file:
        x = file.create_dataset("x", (ROWS, *SHAPE), "f4", chunks=(1, *SHAPE), compression=1)
        for row in range(ROWS):
            x[row] = values_of(row)
        file["y"] = np.arange(ROWS)
    return tmp_path / "large.h5"


def loader_of(path, threads=4, **options):
    source = stoker.HDF5(path)
    return stoker.Loader(source, BATCH, shuffle=True, memory="90MB", threads=threads, **options)


def pieces_of(loader):
    return loader._engine._pipeline.pieces


def test_pieces_are_transformed_as_whole_jobs_are(path):
    transform = {"x": [T.RandomCrop(250), T.RandomHorizontalFlip()]}
    whole, shared = (loader_of(path, threads, transform=transform) for threads in (1, 4))
    for expected, batch in zip(whole, shared, strict=True):
        np.testing.assert_array_equal(batch["y"], expected["y"])
        assert np.array_equal(batch["x"], expected["x"])
    assert pieces_of(whole) == 1 < pieces_of(shared)


def test_damage_in_any_piece_masks_its_own_sample(path):
    damaged = set(range(0, ROWS, 5))
    order = np.concatenate([batch["y"] for batch in loader_of(path)]).tolist()
    for row in damaged:
        damage(path, "x", row)
    loader, rows = loader_of(path, on_error="mask"), iter(order)
    for batch in loader:
        for values, is_valid, row in zip(batch["x"], batch["_valid"], rows, strict=False):
            assert is_valid == (row not in damaged)
            assert np.array_equal(values, values_of(row) * is_valid)
    assert next(rows, None) is None
    assert pieces_of(loader) > 1
