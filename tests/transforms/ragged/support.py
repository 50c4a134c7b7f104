"""Ragged rows in each form that a source can have them, and padding in plain NumPy."""

import h5py
import numpy as np

import stoker

FORMS = ["objects", "lists", "vlen", "offsets"]


def ragged(count=23, tail=(), dtype="f4", seed=0):
    random = np.random.default_rng(seed)
    lengths = random.integers(0, 40, count)
    return [random.integers(1, 200, (length, *tail)).astype(dtype) for length in lengths]


def objects(rows):
    boxes = np.empty(len(rows), object)
    for index, row in enumerate(rows):
        boxes[index] = row
    return boxes


def stored(rows, form, folder):
    """A source with the rows as "x", and their numbers as "y"."""
    numbers = np.arange(len(rows))
    if form in ("objects", "lists"):
        return stoker.Arrays({"x": objects(rows) if form == "objects" else rows, "y": numbers})
    with h5py.File(folder / "rows.h5", "w") as file:
        file["y"] = numbers
        if form == "vlen":
            dataset = file.create_dataset("x", (len(rows),), h5py.vlen_dtype(rows[0].dtype))
            for index, row in enumerate(rows):
                dataset[index] = row
        else:
            file.create_dataset("x", data=np.concatenate(rows), compression="gzip")
            file["starts"] = np.cumsum([0, *map(len, rows)])
    options = {"offsets": {"x": "starts"}} if form == "offsets" else {}
    return stoker.HDF5(folder / "rows.h5", ["x", "y"], **options)


def padded(rows, shape=None, fill=0):
    shape = shape or np.max([row.shape for row in rows], axis=0)
    batch = np.full((len(rows), *shape), fill, rows[0].dtype)
    for target, row in zip(batch, rows, strict=True):
        target[tuple(map(slice, row.shape))] = row
    return batch


def batches_of(source, transform, batch_size=5, **options):
    """A list of transforms is for the field "x"."""
    is_flat = isinstance(transform, list) and hasattr(transform[0], "_extend")
    transform = {"x": transform} if is_flat else transform
    options = {"output": "numpy"} | options
    with stoker.Loader(source, batch_size, transform=transform, **options) as loader:
        return list(loader)


def assert_equal(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)
