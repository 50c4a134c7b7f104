"""Frames that python-blosc2 makes, and `write_direct_chunk` stores."""

import io

import blosc2
import h5py
import hdf5plugin
import numpy as np
import pytest
from blosc2 import Filter

from stoker.codecs.chunks.failures import UNKNOWN_VARIANT
from tests.codecs.chunks.support import decode, filters_of

SHAPES = [(600,), (20, 30), (5, 12, 10)]
PIPELINES = [
    {Filter.SHUFFLE: 0},
    {Filter.SHUFFLE: 0, Filter.BYTEDELTA: 0},
    {Filter.BYTEDELTA: 0},
    {Filter.NOFILTER: 0, Filter.DELTA: 0, Filter.SHUFFLE: 0},
    {Filter.TRUNC_PREC: 10, Filter.BITSHUFFLE: 0},
]


def stored_directly(array):
    """The filters of a dataset that holds the array as one chunk, and that chunk."""
    frame = array.to_cframe()
    with h5py.File(io.BytesIO(), "w") as file:
        options = {"chunks": array.shape, **hdf5plugin.Blosc2()}
        dataset = file.create_dataset("x", array.shape, array.dtype, **options)
        dataset.id.write_direct_chunk((0,) * array.ndim, frame)
        return filters_of(dataset), frame


def arrays(shape, dtype, parts):
    values = np.random.default_rng(0).integers(-1, 2, shape).cumsum(axis=0).astype(dtype)
    layout = {"chunks": shape, "blocks": tuple(-(-length // parts) for length in shape)}
    for pipeline in PIPELINES:
        options = {"filters": list(pipeline), "filters_meta": list(pipeline.values())}
        yield blosc2.asarray(values, cparams=options, **layout)
    yield blosc2.full(shape, 3.5, dtype=dtype, **layout)
    yield blosc2.zeros(shape, dtype=dtype, **layout)
    yield blosc2.nans(shape, dtype=dtype, **layout)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("parts", [1, 2, 7])
def test_any_pipeline_and_repeated_values(shape, dtype, parts):
    for array in arrays(shape, dtype, parts):
        expected = array[...].tobytes()
        assert decode(*stored_directly(array), len(expected)) == expected, array.cparams


@pytest.mark.parametrize("shape", SHAPES[:2])
def test_damage_to_them_writes_nothing_outside_the_target(shape):
    rng = np.random.default_rng(0)
    for array in arrays(shape, "f4", 3):
        filters, frame = stored_directly(array)
        header = int.from_bytes(frame[11:15])
        for at in [*range(header, header + 36)] * 4:
            damaged = bytearray(frame)
            damaged[at] ^= rng.integers(1, 256)
            found = decode(filters, bytes(damaged), 2400)
            assert isinstance(found, int) or len(found) == 2400


def test_truncated_integers():
    options = {"filters": [Filter.INT_TRUNC, Filter.SHUFFLE], "filters_meta": [-3, 0]}
    array = blosc2.asarray(np.arange(600).reshape(20, 30), chunks=(20, 30), cparams=options)
    expected = np.arange(600) >> 3 << 3
    assert decode(*stored_directly(array), 4800) == expected.tobytes()


def test_a_frame_of_several_chunks_is_not_called_damaged():
    array = blosc2.asarray(np.arange(600.0).reshape(20, 30), chunks=(10, 30))
    assert decode(*stored_directly(array), 4800) == UNKNOWN_VARIANT
