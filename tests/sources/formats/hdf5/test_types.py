"""Types, filters and layouts: the right values, and which of them take the fast path."""

import ctypes

import h5py
import hdf5plugin
import numpy as np
import pytest

import stoker
from tests.sources.formats.hdf5.support import (
    assert_reads,
    assert_same,
    numbers,
    on_fast_path,
    write,
)

GZIP = {"chunks": (4, 5), "compression": "gzip"}
FAST_FILTERS = {
    "gzip": {"compression": "gzip"},
    "shuffle": {"shuffle": True},
    "fletcher32": {"fletcher32": True},
    "all three": {"compression": "gzip", "shuffle": True, "fletcher32": True},
    "lzf": {"compression": "lzf"},
    "zstd": hdf5plugin.Zstd(),
    "lz4": hdf5plugin.LZ4(),
    "blosc": hdf5plugin.Blosc("zstd", shuffle=hdf5plugin.Blosc.BITSHUFFLE),
    "blosc2": hdf5plugin.Blosc2(),
    "bitshuffle": hdf5plugin.Bitshuffle(cname="none"),
    "bitshuffle lz4": hdf5plugin.Bitshuffle(),
    "bitshuffle zstd": hdf5plugin.Bitshuffle(cname="zstd"),
}
OTHER_FILTERS = {
    "szip": {"compression": "szip"},
    "scale-offset": {"scaleoffset": 0},
    "bzip2": hdf5plugin.BZip2(),
}
COLOURS = h5py.enum_dtype({"red": 0, "green": 7, "blue": 42}, basetype=">i2")


@pytest.fixture
def without_h5py_reads(monkeypatch):
    def refuse(*arguments):
        raise AssertionError("h5py was asked for values")

    return lambda: monkeypatch.setattr(h5py.Dataset, "__getitem__", refuse)


@pytest.mark.parametrize("name", FAST_FILTERS)
def test_listed_filters_take_the_fast_path(tmp_path, without_h5py_reads, name):
    values = numbers((90, 50), "i4")
    path = write(tmp_path / "a.h5", {"x": values}, chunks=(4, 32), **FAST_FILTERS[name])
    without_h5py_reads()
    assert assert_reads({"x": values}, path) == {"KEPT", "STREAMED"}


@pytest.mark.parametrize("name", OTHER_FILTERS)
def test_other_filters_are_read_through_h5py(tmp_path, name):
    values = numbers((90, 50), "i4")
    path = write(tmp_path / "a.h5", {"x": values}, chunks=(4, 32), **OTHER_FILTERS[name])
    assert not on_fast_path(stoker.HDF5(path))
    assert assert_reads({"x": values}, path) == {"KEPT", "STREAMED"}


@pytest.mark.parametrize("options", [{}, GZIP], ids=["contiguous", "gzip"])
@pytest.mark.parametrize(
    "dtype", ["<f2", ">f2", ">f4", ">f8", "<u8", "?", "<c16", COLOURS], ids=str
)
def test_listed_types_take_the_fast_path(tmp_path, without_h5py_reads, dtype, options):
    values = numbers((30, 7), dtype)
    path = write(tmp_path / "a.h5", {"x": values}, **options)
    without_h5py_reads()
    assert_reads({"x": values}, path)


@pytest.mark.parametrize("dtype", [">c8", np.longdouble, "V2", "<M8[s]", ">M8[s]"], ids=str)
def test_rare_types(tmp_path, dtype):
    values = numbers((9, 2), "i2").astype(dtype)
    stored = values.astype(h5py.opaque_dtype(values.dtype)) if values.dtype.kind == "M" else values
    assert_reads({"x": values}, write(tmp_path / "a.h5", {"x": stored}))


def test_chunks_that_skipped_a_filter(tmp_path, without_h5py_reads):
    values = numbers((12, 64), "i4")
    path = write(tmp_path / "a.h5", {"x": values}, chunks=(4, 64), compression="gzip", shuffle=True)
    with h5py.File(path, "r+") as file:
        shuffled = values[4:8].view("u1").reshape(-1, 4).T.tobytes()
        file["x"].id.write_direct_chunk((0, 0), values[:4].tobytes(), filter_mask=0b11)
        file["x"].id.write_direct_chunk((4, 0), shuffled, filter_mask=0b10)
    without_h5py_reads()
    assert_reads({"x": values}, path)


def test_edge_chunks_that_were_left_unfiltered(tmp_path):
    values, properties = numbers((10, 7)), h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_chunk((4, 5))
    properties.set_shuffle()
    assert ctypes.PyDLL(h5py.h5p.__file__).H5Pset_chunk_opts(ctypes.c_int64(properties.id), 2) == 0
    path = write(tmp_path / "a.h5", {"x": values}, dcpl=properties)
    assert_reads({"x": values}, path)
    assert not on_fast_path(stoker.HDF5(path))


def test_a_dataset_that_shrank(tmp_path):
    values = numbers((20, 12))
    path = write(tmp_path / "a.h5", {"x": values}, maxshape=(None, None), **GZIP)
    with h5py.File(path, "r+") as file:
        file["x"].resize((9, 7))
    assert_reads({"x": values[:9, :7]}, path)


@pytest.mark.parametrize("limits", [(6, None, 4), (9, 7, None), (None, 7, 9), (None, None, 4)])
def test_any_axis_may_be_the_unlimited_one(tmp_path, without_h5py_reads, limits):
    values, latest = numbers((6, 5, 4)), {"libver": "latest"}
    path = write(
        tmp_path / "a.h5", {"x": values}, file_options=latest, chunks=(2, 2, 3), maxshape=limits
    )
    without_h5py_reads()
    assert_reads({"x": values}, path)


def test_n_bit_integers_and_the_compact_layout(tmp_path):
    values = numbers((20, 6), "i2") - 150
    narrow = h5py.h5t.STD_I16LE.copy()
    narrow.set_precision(10)
    narrow.set_offset(3)
    packed, compact = (h5py.h5p.create(h5py.h5p.DATASET_CREATE) for _ in range(2))
    packed.set_chunk((4, 6))
    packed.set_filter(h5py.h5z.FILTER_NBIT)
    compact.set_layout(h5py.h5d.COMPACT)
    kinds = {"a": (narrow, packed), "b": (narrow, None), "c": (h5py.h5t.STD_I16BE, compact)}
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name, (stored, properties) in kinds.items():
            space = h5py.h5s.create_simple(values.shape)
            h5py.h5d.create(file.id, name.encode(), stored, space, properties)
            file[name][...] = values
    assert_reads(dict.fromkeys(kinds, values), tmp_path / "a.h5")


def test_elements_that_are_arrays(tmp_path):
    values = numbers((10, 4, 3))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (10, 4), np.dtype(("f4", (3,))), chunks=(3, 3))[...] = values
    assert_reads({"x": values}, tmp_path / "a.h5")
    assert_reads({"x": values.swapaxes(0, 1)}, tmp_path / "a.h5", sample_axis=1)


@pytest.mark.parametrize("options", [{}, {"chunks": (2,), "compression": "gzip"}])
def test_h10_strings_and_ragged_rows(tmp_path, options):
    words = np.array(["é", "", "plain"], object)
    rows = np.array([np.arange(length, dtype="i4") for length in (0, 1, 1000)], object)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("fixed", data=np.array([x.encode() for x in words]), **options)
        file.create_dataset("ragged", data=rows, dtype=h5py.vlen_dtype("i4"), **options)
        file.create_dataset("text", data=words, dtype=h5py.string_dtype(), **options)
    source = stoker.HDF5(tmp_path / "a.h5")
    (batch,) = stoker.Loader(source, 3)
    for name, values in {"fixed": words, "ragged": rows, "text": words}.items():
        assert_same(batch[name], values)
        assert_same(source.subset([2, 0]).column(name), values[[2, 0]])
    assert source[0]["text"] == "é"
    assert source[1]["ragged"].tolist() == [0]


def test_ragged_rows_of_one_length_stay_ragged(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("x", (3,), h5py.vlen_dtype("i4"))
        for row in range(3):
            dataset[row] = [row, row]
    column = stoker.HDF5(tmp_path / "a.h5").column("x")
    assert [x.tolist() for x in column] == [[0, 0], [1, 1], [2, 2]]


@pytest.mark.parametrize("align", [False, True], ids=["packed", "padded"])
@pytest.mark.parametrize("options", [{}, {"chunks": (7,), "compression": "gzip"}])
def test_h11_compound_members(tmp_path, without_h5py_reads, align, options):
    inner = np.dtype([("on", "?"), ("t", "<f8")], align=align)
    members = [("id", "u1"), ("name", "S3"), ("at", ">f4", (2, 3)), ("hit", inner)]
    table = np.zeros(50, np.dtype(members, align=align))
    table["id"], table["at"], table["name"] = numbers(50, "u1"), numbers((50, 2, 3)), b"abc"
    table["hit"]["on"], table["hit"]["t"] = numbers(50, "?"), numbers(50, "f8")
    path = write(tmp_path / "a.h5", {"t": table}, **options)

    batch = next(iter(stoker.Loader(stoker.HDF5(path), 8)))
    assert list(batch) == ["t.id", "t.name", "t.at", "t.hit.on", "t.hit.t"]
    assert all(values.flags.c_contiguous for values in batch.values())
    assert batch["t.name"].tolist() == ["abc"] * 8
    without_h5py_reads()
    expected = {"a": table["at"], "h.on": table["hit"]["on"], "h.t": table["hit"]["t"]}
    assert_reads(expected, path, {"a": "t.at", "h": "t.hit"})
    with pytest.raises(stoker.DataError, match=r"a\.h5.*no member 'size'.*id, name, at"):
        stoker.HDF5(path, "t.size")


def test_members_may_lie_elsewhere_in_each_file(tmp_path):
    first = np.array([(1, 2.5)], [("a", "u1"), ("b", "f4")])
    second = np.array([(3.5, "x", 4)], [("b", "f4"), ("c", h5py.string_dtype()), ("a", "u1")])
    third = np.array([(5.5, 6)], [("b", "f4"), ("a", "u1")])
    for number, table in enumerate((first, second, third)):
        write(tmp_path / f"{number}.h5", {"t": table})
    assert_reads({"t.a": np.uint8([1, 4, 6]), "t.b": np.float32([2.5, 3.5, 5.5])}, tmp_path)


@pytest.mark.parametrize(
    ("first", "second", "promoted"), [("f4", "u1", "f4"), ("u1", ">i2", "i2"), ("?", "u1", "u1")]
)
def test_types_are_promoted_where_nothing_is_lost(tmp_path, first, second, promoted):
    arrays = [numbers((9, 2), first), numbers((5, 2), second)]
    paths = [write(tmp_path / f"{k}.h5", {"x": values}) for k, values in enumerate(arrays)]
    assert_reads({"x": np.concatenate(arrays).astype(promoted)}, paths)


@pytest.mark.parametrize(("first", "second"), [("i8", "f8"), ("u8", "i1"), ("f4", "S4")])
def test_types_that_would_lose_values_are_refused(tmp_path, first, second):
    write(tmp_path / "a.h5", {"x": np.ones(3, first)})
    write(tmp_path / "b.h5", {"x": np.ones(3, second)})
    with pytest.raises(stoker.DataError, match=r"'x' is .*a\.h5 but .*b\.h5"):
        stoker.HDF5(tmp_path)
