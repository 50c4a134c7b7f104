"""Indices that are unsorted, repeated or out of range."""

import h5py
import numpy as np
import pytest
import scipy.sparse

import stoker
from tests.sources.ops.support import epoch

pytestmark = pytest.mark.filterwarnings("ignore:only .* row groups")

SHAPE = (900, 50)


def arrays(dtype):
    rng = np.random.default_rng(0)
    indptr = np.append(0, rng.integers(0, 120, SHAPE[0]).cumsum())
    data = rng.integers(0, 99, indptr[-1]).astype(dtype)
    return data, rng.integers(0, SHAPE[1], indptr[-1]), indptr


def saved(path, data, indices, indptr, compression="gzip"):
    with h5py.File(path, "w") as file:
        group = file.create_group("X")
        group.attrs.update({"encoding-type": "csr_matrix", "shape": SHAPE})
        for name, values in (("data", data), ("indices", indices), ("indptr", indptr)):
            group.create_dataset(name, data=values, chunks=(500,), compression=compression)
    return stoker.HDF5(path, "X")


@pytest.mark.parametrize("dtype", ["f4", ">f8", "u1", "i8", "?"])
def test_repeated_indices_add_up_as_in_scipy(tmp_path, dtype):
    data, indices, indptr = arrays(dtype)
    native = data.astype(data.dtype.newbyteorder("="))
    expected = scipy.sparse.csr_matrix((native, indices, indptr), SHAPE).toarray()
    found = epoch(saved(tmp_path / "x.h5ad", data, indices, indptr))["X"]
    assert found.dtype == expected.dtype and np.array_equal(found, expected)


@pytest.mark.parametrize(("index", "dtype"), [(50, "i4"), (-1, "i4"), (1 << 32, "i8"), (255, "u1")])
@pytest.mark.parametrize(("memory", "how"), [("1GB", "gzip"), ("150kB", "gzip"), ("150kB", None)])
def test_an_index_out_of_range_spoils_only_its_row(tmp_path, index, dtype, memory, how):
    data, indices, indptr = arrays("f4")
    expected = scipy.sparse.csr_matrix((data, indices, indptr), SHAPE).toarray()
    indices[indptr[401] - 1], expected[400] = index, 0
    source = saved(tmp_path / "x.h5ad", data, indices.astype(dtype), indptr, how)
    with pytest.raises(stoker.DataError, match=r"x\.h5ad, row 400\b.*'X'"):
        epoch(source, memory=memory)
    found = epoch(source, memory=memory, on_error="mask")
    assert np.flatnonzero(~found["_valid"]).tolist() == [400]
    assert np.array_equal(found["X"], expected)
