"""Files that are cut off or corrupted, before opening and between batches."""

import logging
import os
import zlib

import h5py
import hdf5plugin
import numpy as np
import pytest

import stoker
from tests.sources.formats.hdf5.support import (
    assert_same,
    chunk_places,
    damage,
    epoch,
    flip,
    numbers,
    routes_of,
    tight_loader,
    write,
    write_virtual,
)

VALUES = numbers((2048, 256), "i4")
GZIP = {"chunks": (16, 256), "compression": "gzip", "compression_opts": 1}
THROUGH_H5PY = {"chunks": (16, 256), "fletcher32": True, **hdf5plugin.BZip2(1)}
# The route, how the file is written, whether it may be mapped, and whether memory is tight.
ROUTES = {
    "kept": ("KEPT", {}, True, False),
    "kept gzip": ("KEPT", GZIP, True, False),
    "streamed": ("STREAMED", GZIP, True, True),
    "mapped": ("MAPPED", {}, True, True),
    "mapped chunks": ("MAPPED", {"chunks": (16, 256)}, True, True),
    "unmapped": ("DIRECT", {}, False, True),
    "split rows": ("DIRECT", {"chunks": (16, 100)}, True, True),
    "h5py": ("STREAMED", {"chunks": (16, 256), "scaleoffset": 0}, True, True),
}
CHECKED = {
    "gzip": {"compression": "gzip", "shuffle": True},
    "fletcher32": {"fletcher32": True},
    "lzf": {"compression": "lzf", "fletcher32": True},
    "zstd": {"fletcher32": True, **hdf5plugin.Zstd()},
}
UNCHECKED = {
    "lzf": {"compression": "lzf"},
    "zstd": hdf5plugin.Zstd(),
    "lz4": hdf5plugin.LZ4(),
    "blosc": hdf5plugin.Blosc(),
    "blosc2": hdf5plugin.Blosc2(),
    "bitshuffle": hdf5plugin.Bitshuffle(),
}


def start(tmp_path, route, **options):
    """The file, and a loop over it that has given its first batch."""
    name, layout, mmap, tight = ROUTES[route]
    path = write(tmp_path / "a.h5", {"x": VALUES}, **layout)
    make = tight_loader if tight else stoker.Loader
    loader = make(stoker.HDF5(path, mmap=mmap), 16, ids=True, prefetch=1, **options)
    batches = iter(loader)
    next(batches)
    assert routes_of(loader) == {name}
    return path, batches


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("cut", [100, 10**9], ids=["last page", "everything"])
def test_truncation_between_batches_is_an_error(tmp_path, route, cut):
    path, batches = start(tmp_path, route)
    os.truncate(path, max(path.stat().st_size - cut, 0))
    with pytest.raises(stoker.DataError, match=r"a\.h5.*truncated"):
        for batch in batches:
            assert_same(batch["x"], VALUES[batch["_id"]])


@pytest.mark.parametrize("kind", [h5py.Group, h5py.Dataset], ids=["finding", "reading"])
@pytest.mark.parametrize("layout", ["scale-offset", "virtual"])
def test_truncation_while_h5py_reads_is_an_error(tmp_path, monkeypatch, layout, kind):
    if layout == "virtual":
        path = write_virtual(tmp_path, [VALUES[:64]])
        (victim,) = set(tmp_path.iterdir()) - {path}
    else:
        path = victim = write(tmp_path / "a.h5", {"x": VALUES[:64]}, scaleoffset=0)
    source, read = stoker.HDF5(path), kind.__getitem__
    size = victim.stat().st_size // 2 if kind is h5py.Dataset else 0

    def read_as_it_is_cut(*args):
        if size:
            read(*args)  # HDF5 now has its sources open, and no longer looks at their lengths.
        os.truncate(victim, size)
        return read(*args)

    monkeypatch.setattr(kind, "__getitem__", read_as_it_is_cut)
    with pytest.raises(stoker.DataError, match=f"{victim.name} was truncated"):
        source[63]


@pytest.mark.parametrize("route", ROUTES)
def test_truncation_between_batches_can_be_masked(tmp_path, route):
    path, batches = start(tmp_path, route, on_error="mask")
    os.truncate(path, path.stat().st_size // 2)
    rest = epoch(batches)
    valid = rest["_valid"]
    assert_same(rest["_id"], np.arange(16, len(VALUES)))
    assert not valid[len(valid) // 2 :].any()
    assert_same(rest["x"][valid], VALUES[rest["_id"][valid]])
    assert not rest["x"][~valid].any()


@pytest.mark.parametrize("layout", [{}, GZIP, THROUGH_H5PY], ids=["plain", "gzip", "h5py"])
@pytest.mark.parametrize("change", ["truncated", "deleted"])
def test_one_sample_of_a_file_that_changed(tmp_path, layout, change):
    path = write(tmp_path / "a.h5", {"x": VALUES[:64]}, **layout)
    source = stoker.HDF5(path)
    os.truncate(path, 3000) if change == "truncated" else path.unlink()
    with pytest.raises(stoker.DataError, match=r"a\.h5, row 63, field 'x'"):
        source[63]


@pytest.mark.parametrize("kept", [0.001, 0.5, 0.999])
def test_a_file_that_was_cut_before_opening(tmp_path, kept):
    path = write(tmp_path / "a.h5", {"x": VALUES}, **GZIP)
    os.truncate(path, int(path.stat().st_size * kept))
    with pytest.raises(stoker.DataError, match=r"a\.h5 is damaged or cut off"):
        stoker.HDF5(path)


@pytest.mark.parametrize("make", [stoker.Loader, tight_loader], ids=["kept", "streamed"])
@pytest.mark.parametrize("layout", [GZIP, THROUGH_H5PY], ids=["gzip", "h5py"])
def test_a_damaged_chunk_raises_in_order_or_is_masked(tmp_path, caplog, make, layout):
    path = write(tmp_path / "a.h5", {"x": VALUES[:256]}, **layout)
    damage(path, "x", 5)
    source, delivered = stoker.HDF5(path), []
    with pytest.raises(stoker.DataError, match=r"a\.h5, row 80, field 'x'"):
        delivered.extend(len(batch["x"]) for batch in make(source, 8))
    assert sum(delivered) == 80

    with caplog.at_level(logging.WARNING, "stoker"):
        found = epoch(make(source, 8, shuffle=True, ids=True, on_error="mask"))
    valid = found["_valid"]
    assert sorted(found["_id"][~valid]) == list(range(80, 96))
    assert_same(found["x"][valid], VALUES[found["_id"][valid]])
    assert sum("a.h5, row" in message for message in caplog.messages) == 16


def flip_each_byte_once(path, values, options):
    """Chunks of four equal rows, the n-th with its n-th byte changed. The last is left whole."""
    write(path, {"x": values}, chunks=values.shape, **options)
    ((_, size),) = chunk_places(path, "x")
    expected = np.tile(values, (size + 1, 1))
    write(path, {"x": expected}, chunks=values.shape, **options)
    bits = np.random.default_rng(0).integers(1, 255, size)
    for byte, (offset, _) in enumerate(chunk_places(path, "x")[:-1]):
        flip(path, offset + byte, bits[byte])
    found = epoch(stoker.Loader(stoker.HDF5(path), 64, on_error="mask"))
    assert found["_valid"][-4:].all()
    assert_same(found["x"][-4:], values)
    return found["x"], found["_valid"], expected


@pytest.mark.parametrize("codec", CHECKED)
def test_no_flipped_byte_gets_past_a_checksum(tmp_path, codec):
    found, valid, expected = flip_each_byte_once(tmp_path / "a.h5", VALUES[:4, :32], CHECKED[codec])
    assert_same(found[valid], expected[valid])
    assert valid.mean() < 0.05


@pytest.mark.parametrize("codec", UNCHECKED)
def test_flipped_bytes_without_a_checksum_harm_no_other_chunk(tmp_path, codec):
    _, valid, _ = flip_each_byte_once(tmp_path / "a.h5", VALUES[:4, :64] % 8, UNCHECKED[codec])
    assert not valid.all()


@pytest.mark.parametrize("word", ["size", "address"])
def test_an_index_that_points_outside_the_file(tmp_path, word):
    path = write(tmp_path / "a.h5", {"x": VALUES[:64]}, **GZIP)
    offset, _ = chunk_places(path, "x")[2]
    # In a B-tree, a chunk's size, filter mask and three coordinates come before its address.
    at = path.read_bytes().index(offset.to_bytes(8, "little"))
    flip(path, at + 3 if word == "address" else at - 32 + 3, 0x7F)
    with pytest.raises(stoker.DataError, match=r"a\.h5.*damaged"):
        stoker.HDF5(path)


@pytest.mark.parametrize(("byte", "bits"), [(1, 1), (0, 16)], ids=["outside", "on another"])
def test_an_index_that_misplaces_a_chunk(tmp_path, byte, bits):
    path = write(tmp_path / "a.h5", {"x": VALUES[:64]}, **GZIP)
    offset, _ = chunk_places(path, "x")[2]
    flip(path, path.read_bytes().index(offset.to_bytes(8, "little")) - 24 + byte, bits)
    with pytest.raises(stoker.DataError, match=r"a\.h5.*damaged.*wrong place"):
        stoker.HDF5(path)


def test_a_chunk_that_decodes_to_the_wrong_size(tmp_path):
    path = write(tmp_path / "a.h5", {"x": VALUES[:48]}, **GZIP)
    with h5py.File(path, "r+") as file:
        file["x"].id.write_direct_chunk((16, 0), zlib.compress(bytes(10)))
        file["x"].id.write_direct_chunk((32, 0), zlib.compress(bytes(10**6)))
    source = stoker.HDF5(path, "x")
    for row in (16, 32):
        with pytest.raises(stoker.DataError, match=rf"row {row}, field 'x'.*damaged.*size"):
            source[row]
