"""Sources that are put together warn where their files mean other things by the same numbers."""

import pickle

import h5py
import numpy as np
import pytest
import scipy.sparse

import stoker
from tests.sources.formats.conventions.support import genes, sparse

xr = pytest.importorskip("xarray")
pytestmark = pytest.mark.filterwarnings("error::stoker.StokerWarning")
MATRIX = scipy.sparse.csr_array(np.arange(12, dtype="f4").reshape(3, 4))


def grid(where, stem, lat=(10.0, 20.0, 30.0), name="t", units="K", since="2000-01-01"):
    """As xarray writes it."""
    time = ("time", np.arange(4), {"units": f"hours since {since}"})
    values = (("time", "lat", "lon"), np.zeros((4, len(lat), 2), "f4") + 1, {"units": units})
    data = xr.Dataset({name: values}, {"time": time, "lat": list(lat), "lon": [0.0, 5.0]})
    path = where.folder / f"{stem}.{'nc' if where.is_hdf5 else 'zarr'}"
    if where.is_hdf5:
        data.to_netcdf(path)
    else:
        data.to_zarr(path, zarr_format=2, write_empty_chunks=True)
    return where.open(path, {name: name, f"{name}_time": "time"}, decode=True)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"lat": (30.0, 20.0, 10.0)}, "'lat' reversed"),
        ({"lat": (10.0, 20.0, 40.0)}, "other coordinates along 'lat', such as 40.0 for 30.0"),
        ({"units": "degC"}, "the units 'degC', not 'K'"),
        ({"since": "2001-01-01"}, "the units 'hours since 2001-01-01', not 'hours since 2000"),
    ],
)
def test_a_concat_names_what_differs(local, other, cause):
    with pytest.warns(stoker.StokerWarning, match=rf"field 't.*b\.\w+ differs.*a\.\w+: .*{cause}"):
        stoker.concat([grid(local, "a"), grid(local, "b", **other)])


def test_axes_are_compared_as_they_are_sliced(anywhere):
    first, other = grid(anywhere, "a"), grid(anywhere, "b", (30.0, 20.0, 10.0), units="kelvin")
    stoker.concat([first, other.slice({"t": np.s_[::-1]})])
    stoker.concat([first.slice({"t": np.s_[1:, 0]}), other.slice({"t": np.s_[[1, 0], 0]})])
    with pytest.warns(stoker.StokerWarning, match="other coordinates along 'lat'"):
        stoker.concat(
            [x.slice({"t": np.s_[:2]}) for x in pickle.loads(pickle.dumps([first, other]))]
        )


def test_patches_may_come_from_other_regions(local):
    regions = grid(local, "a"), grid(local, "b", (50.0, 60.0, 70.0))
    assert len(stoker.concat([x.patches((2, 2)) for x in regions])) == 8


def test_a_join_warns_only_of_the_same_coordinates_in_another_order(local):
    first, upside_down = grid(local, "a"), grid(local, "b", (30.0, 20.0, 10.0), "u")
    with pytest.warns(stoker.StokerWarning, match=r"'u' in .*b\..*'t' in .*a\..*'lat' reversed"):
        stoker.join([first, upside_down])
    coarse = grid(local, "c", (15.0, 25.0), "v", "m/s")
    stoker.join([first, upside_down.slice({"u": np.s_[::-1]}), coarse])


def test_genes_are_compared_whether_sparse_or_dense(anywhere):
    files = [sparse("X", MATRIX) | genes("abcd"), sparse("X", MATRIX) | genes("bacd")]
    files.append({"X": MATRIX.toarray()} | genes("abce"))
    first, swapped, dense = (anywhere.open(x, "X") for x in anywhere.write_all(*files))
    with pytest.warns(stoker.StokerWarning, match="'var' in another order"):
        stoker.concat([first, swapped])
    stoker.concat([first.slice({"X": [0, 3]}), swapped.slice({"X": [1, 3]})])
    with pytest.warns(stoker.StokerWarning) as caught:
        stoker.concat([first, dense])
    assert "such as 'e' for 'd'" in str(caught[0].message)


def test_enums_that_number_their_names_differently(tmp_path):
    for stem, names in {"a": {"cat": 0, "dog": 1}, "b": {"dog": 0, "cat": 1}}.items():
        with h5py.File(tmp_path / f"{stem}.h5", "w") as file:
            file.create_dataset("y", data=[0, 1], dtype=h5py.enum_dtype(names, "i1"))
    with pytest.warns(stoker.StokerWarning, match=r"the code \d for '\w+', not '\w+'"):
        stoker.concat([stoker.HDF5(tmp_path / f"{stem}.h5") for stem in "ab"])
