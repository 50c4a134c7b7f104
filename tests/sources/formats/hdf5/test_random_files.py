"""Random shapes, chunks, types, sample axes and filter chains, against the values written."""

import collections
import tempfile
import warnings
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import stoker
from tests.sources.formats.hdf5.support import assert_reads, numbers, on_fast_path

DTYPES = ["u1", "<i2", ">i2", "<f2", "<f4", ">f4", "<i8", ">f8", "?", "<c8"]
CODECS = {
    "gzip": lambda x: x.set_deflate(1),
    "lzf": lambda x: x.set_filter(h5py.h5z.FILTER_LZF, h5py.h5z.FLAG_OPTIONAL),
    **{
        name: lambda x, plugin=plugin: x.set_filter(
            plugin.filter_id, h5py.h5z.FLAG_OPTIONAL, plugin.filter_options
        )
        for name, plugin in {
            "zstd": hdf5plugin.Zstd(),
            "lz4": hdf5plugin.LZ4(),
            "blosc": hdf5plugin.Blosc(),
            "blosc2": hdf5plugin.Blosc2(),
            "bitshuffle": hdf5plugin.Bitshuffle(),
        }.items()
    },
}
FILTERS = {
    **CODECS,
    "shuffle": lambda x: x.set_shuffle(),
    "fletcher32": lambda x: x.set_fletcher32(),
    "nbit": lambda x: x.set_filter(h5py.h5z.FILTER_NBIT),  # Only h5py reads it.
}
# These rely on getting the whole chunk as it is, so they come first or not at all.
FIRST_ONLY = ["blosc", "blosc2", "bitshuffle", "nbit"]

chains = st.builds(
    lambda first, rest: first + rest,
    st.lists(st.sampled_from(FIRST_ONLY), max_size=1),
    st.lists(st.sampled_from([x for x in FILTERS if x not in FIRST_ONLY]), max_size=3, unique=True),
)


@st.composite
def files(draw, row_shape, axis):
    shape = list(row_shape)
    shape.insert(axis, draw(st.integers(1, 60)))
    chunked = draw(st.integers(0, 4)) > 0
    # HDF5 picks its chunk index by the format's version and by which axes can grow.
    growth = st.sampled_from([0, 0, 9, None] if chunked else [0])
    limits = [None if (more := draw(growth)) is None else length + more for length in shape]
    chunks = tuple(draw(st.integers(1, min(limit or 9, 9))) for limit in limits)
    return {
        "shape": tuple(shape),
        "layout": {"chunks": chunks, "maxshape": tuple(limits)} if chunked else {},
        "filters": draw(st.just([]) | chains) if chunked else [],
        "written": tuple(slice(draw(st.sampled_from([0] * 5 + [n // 2])), n) for n in shape),
        "allocated_early": draw(st.integers(0, 4)) == 4,
        "libver": draw(st.sampled_from(["earliest", "v110", "latest"])),
        "userblock_size": draw(st.sampled_from([0, 0, 512])),
    }


@st.composite
def data_sets(draw):
    row_shape = draw(st.lists(st.integers(1, 7), max_size=3))
    axis = draw(st.integers(0, len(row_shape)))
    plans = draw(st.lists(files(row_shape, axis), min_size=1, max_size=3))
    return plans, axis, draw(st.sampled_from(DTYPES)), draw(st.integers(1, 9))


def create(path, plan, dtype, seed):
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    for name in plan["filters"]:
        FILTERS[name](properties)
    if plan["allocated_early"]:
        properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    expected = np.full(plan["shape"], 1, dtype)
    expected[plan["written"]] = numbers(plan["shape"], dtype, seed)[plan["written"]]
    with h5py.File(path, "w", libver=plan["libver"], userblock_size=plan["userblock_size"]) as file:
        fill = np.ones((), dtype)
        dataset = file.create_dataset(
            "x", plan["shape"], dtype, dcpl=properties, fillvalue=fill, **plan["layout"]
        )
        assert dataset.id.get_create_plist().get_nfilters() == len(plan["filters"])
        dataset[plan["written"]] = expected[plan["written"]]
    return expected


def test_every_route_gives_the_values_written():
    routes = collections.Counter()

    @settings(max_examples=120)
    @given(data_sets())
    def check(data_set):
        plans, axis, dtype, batch_size = data_set
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "chunks are missing")
            arrays = [create(Path(folder, f"{k}.h5"), x, dtype, k) for k, x in enumerate(plans)]
            expected = {"x": np.moveaxis(np.concatenate(arrays, axis), axis, 0)}
            routes.update(assert_reads(expected, folder, sample_axis=axis, batch_size=batch_size))
            foreign = any("nbit" in plan["filters"] for plan in plans)
            assert on_fast_path(stoker.HDF5(folder, sample_axis=axis)) != foreign
            routes["h5py"] += foreign

    check()
    assert min(routes[x] for x in ("KEPT", "STREAMED", "MAPPED", "DIRECT", "h5py")) >= 3, routes
