import h5py
import hdf5plugin
import numpy as np
import pytest
from hdf5plugin import Blosc2
from hypothesis import given
from hypothesis import strategies as st

from tests.codecs.chunks.support import (
    PLUGINS,
    SLACK,
    decode,
    decoder_for,
    filters_of,
    sample,
    write,
)

BLOSC2 = 32026
DTYPES = ["u1", "i2", "S3", ">f4", "f8", "c16", "S300"]


def assert_round_trip(values, **options):
    filters, stored = write(values, **options)
    if values.itemsize > 255 and values.ndim > 1 and filters and filters[-1][0] == BLOSC2:
        assert decoder_for(*filters[-1]) is None
        return []
    for slack in (0, SLACK) if len(filters) == 1 else (1024,):
        assert decode(filters, stored, values.nbytes + slack) == values.tobytes()
    return filters


@pytest.mark.parametrize("name", PLUGINS)
def test_each_filter_gives_back_what_was_written(name):
    applied = set()
    for dtype in DTYPES:
        for shape in [1, 7, 8, 1001, (3, 5, 70)]:
            applied.update(assert_round_trip(sample(dtype, shape), **PLUGINS[name]))
    assert {decoder_for(*stored_filter).name for stored_filter in applied} == {name.split()[0]}


@pytest.mark.parametrize("name", PLUGINS)
@pytest.mark.parametrize("shape", [(70_001,), (50, 1401)])
def test_zeros_noise_and_both(name, shape):
    noise = np.random.default_rng(0).integers(0, 2**32, shape, np.uint32)
    for values in (noise * 0, noise * 0 + 7, noise, noise & 0xFF, np.sort(noise >> 20)):
        assert_round_trip(values, **PLUGINS[name])


@pytest.mark.parametrize("name", ["lzf", "zstd", "lz4", "blosc lz4", "blosc2 lz4"])
@pytest.mark.parametrize("shape", [999, (30, 33)])
def test_after_a_checksum_that_leaves_part_of_an_element(name, shape):
    plist = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    plist.set_fletcher32()
    filters = assert_round_trip(sample("f8", shape), dcpl=plist, **PLUGINS[name])
    assert len(filters) == 2 and filters[0][0] == h5py.h5z.FILTER_FLETCHER32


@pytest.mark.parametrize("period", [*range(1, 18), 255, 256, 257, 8191])
def test_lzf_matches_that_overlap_themselves(period):
    pattern = np.random.default_rng(period).integers(0, 256, period, np.uint8)
    for length in range(3 * period + 50, 3 * period + 70):
        assert assert_round_trip(np.resize(pattern, length), compression="lzf")


@given(
    shape=st.lists(st.integers(1, 9), min_size=2, max_size=5),
    dtype=st.sampled_from(DTYPES[:-1]),
    box_elements=st.integers(32, 500),
    level=st.sampled_from([0, 5]),
)
def test_blosc2_boxes_of_any_shape(shape, dtype, box_elements, level):
    values = sample(dtype, shape)
    stored_values = (0, box_elements * values.itemsize, 0, 0, level, 1, 1)
    assert assert_round_trip(values, compression=Blosc2.filter_id, compression_opts=stored_values)


@pytest.mark.parametrize("shape", [(1001, 1003), (37, 3, 101, 99), (4096, 256)])
def test_blosc2_chunks_of_several_default_boxes(shape):
    assert assert_round_trip(sample("f4", shape), **Blosc2())


def test_blosc2_delta_is_native_only_in_one_dimension():
    assert assert_round_trip(np.arange(300_000), **Blosc2(filters=Blosc2.DELTA))
    (applied,), _ = write(sample("i4", (50, 50)), **Blosc2(filters=Blosc2.DELTA))
    assert decoder_for(*applied) is None


@pytest.mark.parametrize(
    "stored_filter",
    [
        (hdf5plugin.BLOSC_ID, (2, 2, 4, 400, 5, 1, 9)),
        (hdf5plugin.BLOSC2_ID, ()),
        (hdf5plugin.BLOSC2_ID, (1, 0, 4, 400, 5, 1, 37)),
        (hdf5plugin.BLOSC2_ID, (1, 0, 4, 400, 5, 35, 1)),
        (hdf5plugin.BLOSC2_ID, (1, 0, 4, 400, 5, 1, 1, 2, 10)),
        (hdf5plugin.BSHUF_ID, (0, 4)),
        (hdf5plugin.BSHUF_ID, (0, 4, 4, 12, 2)),
        (hdf5plugin.BSHUF_ID, (0, 4, 4, 0, 9)),
    ],
)
def test_no_decoder_for_unknown_variants(stored_filter):
    assert decoder_for(*stored_filter) is None


@pytest.mark.parametrize(
    ("name", "path"),
    [
        *[(f"h5ex_d_{codec}.h5", "DS1") for codec in ["blosc2", "lz4", "lzf", "zstd"]],
        *[("fletcher32_datasets_latest.hdf5", path) for path in ["int/int8", "float/float64"]],
    ],
)
def test_files_from_other_writers(shared_data, name, path):
    with h5py.File(shared_data / "hdf5" / "filters" / name) as file:
        dataset = file[path]
        capacity = np.prod(dataset.chunks) * dataset.dtype.itemsize + SLACK
        values = np.zeros(dataset.shape, dataset.dtype)
        for region in dataset.iter_chunks():
            mask, stored = dataset.id.read_direct_chunk(tuple(part.start for part in region))
            decoded = decode(filters_of(dataset, mask), stored, int(capacity))
            chunk = np.frombuffer(decoded, dataset.dtype).reshape(dataset.chunks)
            values[region] = chunk[tuple(map(slice, values[region].shape))]
        np.testing.assert_array_equal(values, dataset[...])
