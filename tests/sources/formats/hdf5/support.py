"""Writes small files, and reads them back by every route."""

import re
import subprocess
import sys
import warnings

import h5py
import numpy as np
import pytest

import stoker
from stoker.sources.source import view_of


def write(path, datasets, *, file_options=None, **options):
    with h5py.File(path, "w", **file_options or {}) as file:
        for name, values in datasets.items():
            file.create_dataset(name, data=values, **options)
    return path


def write_virtual(folder, pieces, axis=0, **options):
    """One file for each piece, and a virtual dataset "x" that joins them along `axis`."""
    whole = np.concatenate(pieces, axis)
    layout, first = h5py.VirtualLayout(whole.shape, whole.dtype), 0
    for number, piece in enumerate(pieces):
        path = write(folder / f"part{number}.h5", {"x": piece}, **options)
        place = (*[slice(None)] * axis, slice(first, first := first + piece.shape[axis]))
        layout[place] = h5py.VirtualSource(path.name, "x", piece.shape)
    with h5py.File(folder / "virtual.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    return folder / "virtual.h5"


def numbers(shape, dtype="f4", seed=0):
    """Values that compress a little, and fill more than one byte where the type allows."""
    values = np.random.default_rng(seed).integers(0, 100, shape)
    dtype = np.dtype(dtype)
    return (values % 2 if dtype.kind == "b" else values * (1 + 2 * dtype.itemsize // 3)).astype(
        dtype
    )


def chunk_places(path, name):
    """The offset and size of each chunk, in the order of their corners."""
    found = []
    with h5py.File(path) as file:
        file[name].id.chunk_iter(found.append)
    return [(x.byte_offset, x.size) for x in sorted(found)]


def flip(path, offset, bits=0xFF):
    with path.open("r+b") as stream:
        stream.seek(offset)
        value = stream.read(1)[0]
        stream.seek(offset)
        stream.write(bytes([value ^ bits]))


def damage(path, name, chunk):
    offset, size = chunk_places(path, name)[chunk]
    flip(path, offset + size // 2)


def on_fast_path(source):
    return all(part.index for column in view_of(source).table.columns for part in column.parts)


def tight_loader(source, batch_size, **options):
    """A loader with the least `memory` that Stoker itself names, so that little is kept."""
    with pytest.raises(stoker.ConfigError, match="too small") as refusal:
        stoker.Loader(source, batch_size, memory=1, **options)
    memory = re.search(r'pass memory="(.+?)"', str(refusal.value))[1]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*poorly mixed")
        return stoker.Loader(source, batch_size, memory=memory, **options)


def routes_of(loader):
    """The names of the routes that a loader which has given a batch reads by."""
    reader = loader._engine._pipeline.reader
    return {column.route.name for column in getattr(reader, "inner", reader)._columns}


def epoch(loader):
    batches = [{name: values.copy() for name, values in batch.items()} for batch in loader]
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def assert_same(found, expected):
    """Equal values, in the native byte order of the same type."""
    found, expected = np.asarray(found), np.asarray(expected)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype.newbyteorder("="))
    if expected.dtype.hasobject:
        for ours, theirs in zip(found.flat, expected.flat, strict=True):
            assert type(ours) is type(theirs)
            np.testing.assert_array_equal(ours, theirs)
    else:
        np.testing.assert_array_equal(found, expected)


def assert_reads(expected, *arguments, batch_size=3, **options):
    """Compare every way of reading `HDF5(*arguments, **options)`. Returns the routes taken."""
    source = stoker.HDF5(*arguments, **options)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", stoker.StokerWarning)
        unmapped = stoker.HDF5(*arguments, mmap=False, **options)
    assert list(source.fields) == list(expected)
    for name, values in expected.items():
        assert_same(source.column(name), values)
        for row in {0, len(values) // 2, len(values) - 1}:
            np.testing.assert_array_equal(source[row][name], values[row])

    routes = set()
    for loader in (
        stoker.Loader(source, batch_size, shuffle=True, ids=True),
        tight_loader(source, batch_size, shuffle=True, ids=True),
        tight_loader(unmapped, batch_size, ids=True),
    ):
        with loader:
            found = epoch(loader)
            routes |= routes_of(loader)
        np.testing.assert_array_equal(np.sort(found["_id"]), np.arange(len(source)))
        for name, values in expected.items():
            assert_same(found[name], values[found["_id"]])
    return routes


def run_python(program, *arguments):
    """What a program prints in a process of its own, where a crash spares the other tests."""
    command = [sys.executable, "-c", f"import sys; sys.path[:] = {sys.path!r}\n{program}"]
    done = subprocess.run([*command, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def opened(*arguments, **options):
    """`HDF5(*arguments, **options)`, and the warnings that it gave."""
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        source = stoker.HDF5(*arguments, **options)
    return source, [str(x.message) for x in seen if x.category is stoker.StokerWarning]
