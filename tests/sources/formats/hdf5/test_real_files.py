"""Every dataset of the public sample files equals what h5py reads, or is refused by name."""

import warnings

import h5py
import hdf5plugin  # noqa: F401
import numpy as np
import pytest
import xarray

import stoker
from tests.sources.formats.hdf5.support import assert_reads, assert_same, on_fast_path

REFUSED = {
    ("nexus_Therm_6_2.nxs", "entry/data/data"): r"Therm_6_2_000001\.h5",
    ("float.h5", "quadprecision"): "'quadprecision' has a type that NumPy lacks",
}
NUMBERS_THROUGH_H5PY = {"dset_szip"}


def datasets_in(path):
    names = []
    with h5py.File(path) as file:
        file.visititems(lambda name, x: names.append(name) if isinstance(x, h5py.Dataset) else None)
    return names


def read_with_h5py(path, name):
    """Each field that the dataset gives."""
    with h5py.File(path) as file:
        values = np.asarray(file[name][...])
    fields = {f"{name}.{x}": values[x] for x in values.dtype.names or ()} or {name: values}
    decode = np.vectorize(bytes.decode, [object])
    return {key: decode(x) if x.dtype.kind in "SO" else x for key, x in fields.items()}


def test_every_dataset(shared_data):
    paths = [x for x in sorted((shared_data / "hdf5").rglob("*.*")) if x.suffix != ".txt"]
    places = [(path, name) for path in paths for name in datasets_in(path)]
    assert len(places) > 100
    for path, name in places:
        if cause := REFUSED.get((path.name, name)):
            with pytest.raises(stoker.DataError, match=cause):
                stoker.HDF5(path, name)
            continue
        expected = read_with_h5py(path, name)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "chunks are missing: 100.0% of 'bnds'")
            warnings.filterwarnings("ignore", ".*'noy' holds missing values")
            whole = stoker.HDF5(path, name, sample_axis=None)
            for field, values in expected.items():
                assert_same(whole.column(field), values[np.newaxis])
            if not any(x.dtype.hasobject for x in expected.values()):
                assert on_fast_path(whole) != (name in NUMBERS_THROUGH_H5PY), name
            if next(iter(expected.values())).ndim:
                assert_reads(expected, path, name, batch_size=max(len(values) // 5, 1))
            else:
                with pytest.raises(stoker.DataError, match=f"{name}.*no rows to give"):
                    stoker.HDF5(path, name)


def test_a_climate_model_decodes_as_in_xarray(shared_data):
    path = shared_data / "hdf5/science/cmip6_noy_UKESM1.nc"
    with xarray.open_dataset(path, engine="h5netcdf", decode_times=False) as dataset:
        assert_reads({"noy": dataset["noy"].values}, path, "noy", decode=True)


def test_unrelated_datasets_are_listed(shared_data):
    with pytest.raises(stoker.StokerError, match=r"'list_classes' \(2,\), 'train_set_x' \(209, "):
        stoker.open(shared_data / "hdf5/ml/train_catvnoncat.h5")
