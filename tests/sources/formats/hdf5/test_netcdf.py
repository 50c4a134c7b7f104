"""One netCDF or MATLAB file, as netCDF4 and xarray show it."""

import warnings

import h5py
import netCDF4
import numpy as np
import pytest
import xarray

import stoker
from stoker.sources.formats.conventions import semantics
from tests.sources.formats.hdf5.support import assert_reads, assert_same, opened, write


def variable(path, values, *, fill=None, attributes=None, **options):
    """A file with one variable "v", whose values are stored as they are given."""
    with netCDF4.Dataset(path, "w") as file:
        names = [file.createDimension(f"d{k}", n).name for k, n in enumerate(values.shape)]
        endian = "big" if values.dtype.byteorder == ">" else "native"
        v = file.createVariable("v", values.dtype, names, fill_value=fill, endian=endian, **options)
        v.set_auto_maskandscale(False)
        v.setncatts(attributes or {})
        v[:] = values
    return path


def with_netcdf4(path, name="v", *, scale=True, mask=True):
    with netCDF4.Dataset(path) as file:
        file.set_auto_scale(scale)
        file.set_auto_mask(mask)
        return file[name][:]


def random_variable(path, rng):
    dtype = np.dtype(rng.choice(["i1", "u1", ">i2", "i8", "f4"]))
    native, attributes = dtype.newbyteorder("="), {}
    values = rng.integers(0 if dtype.kind == "u" else -20, 20, (7, 9)).astype(dtype)
    if rng.random() < 0.5:
        values[rng.integers(7), :2] = netCDF4.default_fillvals[dtype.str[1:]]
    fill = [None, None, False, 3, np.nan if dtype.kind == "f" else 0][rng.integers(5)]
    if rng.random() < 0.3:
        attributes["missing_value"] = rng.choice(20, rng.integers(1, 8)).astype(native)
    for name, limit in {"valid_range": [2, 17], "valid_min": 1, "valid_max": 15}.items():
        if rng.random() < 0.2:
            attributes[name] = np.array(limit, native)
    for name, value in {"scale_factor": 0.25, "add_offset": 100}.items():
        if rng.random() < 0.3:
            attributes[name] = rng.choice([np.float32, np.float64])(value)
    if dtype.kind == "i" and dtype.itemsize < 4 and rng.random() < 0.4:
        attributes["_Unsigned"] = rng.choice(["true", "True"])
    variable(path, values, fill=fill, attributes=attributes, zlib=rng.random() < 0.5)
    return attributes


def test_missing_and_packed_values_are_those_of_netcdf4(tmp_path):
    for seed in range(150):
        path = tmp_path / f"{seed}.nc"
        attributes = random_variable(path, np.random.default_rng(seed))
        real, stored = with_netcdf4(path), with_netcdf4(path, scale=False, mask=False)
        missing = np.ma.getmaskarray(real)

        source, told = opened(path, "v", decode=True)
        found = source.column("v")
        is_float = found.dtype.kind == "f"
        np.testing.assert_array_equal(found[~missing], real.compressed(), str(seed))
        assert np.isnan(found[missing]).all() or not is_float, seed
        assert bool(told) == (missing.any() and not is_float), (seed, told)
        values = real.compressed().astype("f8")
        np.testing.assert_allclose(source.moments("v"), (values.mean(), values.std()))

        source, told = opened(path, "v")
        assert_same(source.column("v"), stored)
        recoded = attributes.keys() & {"scale_factor", "add_offset", "_Unsigned"}
        assert bool(told) == bool(missing.any() or recoded), (seed, told)
        values = stored[~missing].astype("f8")
        np.testing.assert_allclose(source.moments("v"), (values.mean(), values.std()))


def test_marks_that_xarray_ignores_leave_the_type_alone(tmp_path):
    path = variable(tmp_path / "a.nc", np.int16([1, -32767, 9]), attributes={"valid_max": 5})
    with pytest.warns(stoker.StokerWarning, match="such as -32767.*integers have no NaN"):
        source = stoker.HDF5(path, decode=True)
    assert_same(source.column("v"), np.int16([1, -32767, 9]))
    half = write(tmp_path / "b.h5", {"v": np.float16([1, 7])})
    with h5py.File(half, "r+") as file:
        file["v"].attrs["valid_max"] = 5
    assert_reads({"v": np.float16([1, np.nan])}, half, decode=True)


def test_integers_that_are_stacked_with_floats_get_nan_and_stay_exact(tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("t", 3)
        file.createVariable("n", "i8", "t")[:] = np.ma.array([4, 0, 2**53 + 1], mask=[0, 1, 0])
        file.createVariable("x", "f8", "t")[:] = [1, 2, 3]
    stack = opened(tmp_path / "a.nc", decode=True)[0].select({"both": ["n", "x"]})
    assert_same(stack.subset([0, 1]).column("both"), [[4, 1], [np.nan, 2]])
    with pytest.raises(stoker.DataError, match="row 2"):
        stack[2]


@pytest.mark.parametrize(
    ("dtype", "text", "meant"), [("u1", "false", "i1"), ("u2", "FALSE", "i2"), ("i1", "TRUE", "u1")]
)
def test_the_sign_may_change_either_way(tmp_path, dtype, text, meant):
    values = np.array([1, -1, -56]).astype(dtype)
    path = variable(tmp_path / "a.nc", values, attributes={"_Unsigned": text})
    assert_reads({"v": values.view(meant)}, path, decode=True)
    with pytest.warns(stoker.StokerWarning, match="stored as.*decode=True"):
        stoker.HDF5(path)


def test_a_valid_range_may_span_the_change_of_sign(tmp_path):
    attributes = {"_Unsigned": "true", "valid_range": np.uint8([10, 200]).view("i1")}
    path = variable(
        tmp_path / "a.nc", np.uint8([9, 10, 200, 201]).view("i1"), attributes=attributes
    )
    assert opened(path, decode=True)[0].moments("v")[0] == with_netcdf4(path).mean() == 105
    assert opened(path)[0].moments("v")[0] == (10 - 56) / 2


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"missing_value": "-999"}, [1, np.nan, 1e20]),
        ({"missing_value": "-999., 1.e20f"}, [1, np.nan, np.nan]),
        ({"missing_value": "none"}, [1, -999, 1e20]),
    ],
)
def test_marks_may_be_text(tmp_path, attributes, expected):
    path = variable(tmp_path / "a.nc", np.float32([1, -999, 1e20]), attributes=attributes)
    assert_same(stoker.HDF5(path, decode=True).column("v"), np.float32(expected))


def test_float_limits_of_packed_integers_are_doubtful(tmp_path):
    attributes = {"scale_factor": 0.01, "add_offset": 300.0, "valid_range": [150.0, 350.0]}
    path = variable(tmp_path / "a.nc", np.int16([-100, 400]), attributes=attributes)
    with pytest.warns(stoker.StokerWarning, match="not applied"):
        assert stoker.HDF5(path, decode=True).column("v").tolist() == [299, 304]


def test_plain_hdf5_has_no_default_fill(tmp_path):
    values = {"a": np.uint8([255, 1]), "b": np.int16([-32767, 1])}
    with h5py.File(write(tmp_path / "a.h5", values), "r+") as file:
        file["t"] = [0, 1]
        file["t"].make_scale()
        for name in values:
            file[name].dims[0].attach_scale(file["t"])
    for decode in (False, True):
        source = stoker.HDF5(tmp_path / "a.h5", decode=decode)
        assert [source.moments(name)[0] for name in values] == [128, -16383]


@pytest.mark.parametrize("options", [{}, {"zlib": True, "chunksizes": (8, 50)}])
def test_a_large_variable_is_only_sampled(tmp_path, monkeypatch, options):
    monkeypatch.setattr(semantics, "_SEARCH_BYTES", 50_000)
    values = np.ones((2000, 50), "f4")
    assert not opened(variable(tmp_path / "a.nc", values, **options))[1]
    (told,) = opened(variable(tmp_path / "b.nc", values, fill=-1, **options))[1]
    assert "marks some values as missing" in told
    values[-1, -1] = netCDF4.default_fillvals["f4"]
    (told,) = opened(variable(tmp_path / "c.nc", values, **options))[1]
    assert "holds missing values" in told


def test_a_variable_named_like_another_dimension(tmp_path):
    path, values = tmp_path / "a.nc", np.float32([[1, 2], [3, 4], [5, 6]])
    with netCDF4.Dataset(path, "w") as file:
        for group in (file, file.createGroup("g")):
            group.createDimension("t", 3)
            group.createDimension("z", 2)
            group.createVariable("z", "f4", ("t", "z"))[:] = values
    assert_reads({"z": values, "g/z": values}, path, ["z", "g/z"])
    assert_reads({"z": values}, path, "z", groups="g")
    with pytest.warns(stoker.StokerWarning, match="is netCDF's variable 'z'"):
        assert list(stoker.HDF5(path).fields) == ["_nc4_non_coord_z"]
    with pytest.warns(stoker.StokerWarning, match="'t' in .*a dimension that is no variable"):
        stoker.HDF5(path, "t")


@pytest.mark.parametrize(("written", "axis"), [((0, 4), 0), ((3, 4), 0), ((3, 4), 1), ((2, 1), 0)])
def test_variables_are_as_long_as_their_unlimited_dimensions(tmp_path, written, axis):
    path = tmp_path / "a.nc"
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("t", None)
        file.createDimension("x", 4 if written[1] == 4 else None)
        file.createVariable("full", "f4", ("t", "x"))[:5, :4] = np.ones((5, 4))
        short = file.createGroup("g").createVariable("v", "f4", ("t", "x"), chunksizes=(2, 3))
        if written[0]:
            short[: written[0], : written[1]] = np.random.default_rng(0).random(written)
    with h5py.File(path) as file:
        stored = file["g/v"][()]
    expected = np.full((5, 4), np.nan, "f4")
    expected[tuple(map(slice, stored.shape))] = stored
    expected[expected > 1] = np.nan
    if written[1] == 4:  # netCDF4 misplaces values if both dimensions are unlimited.
        assert_same(with_netcdf4(path, "g/v").filled(np.nan), expected)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "chunks are missing")
        assert_reads(
            {"g/v": np.moveaxis(expected, axis, 0)}, path, "g/v", sample_axis=axis, decode=True
        )
    if all(written):
        assert "dimensions are (5, 4); decode=True" in opened(path, "g/v")[1][0]
    if written == (3, 4) and not axis:
        with pytest.raises(stoker.DataError, match=r"number of rows.*decode=True fills it out"):
            stoker.HDF5(path, ["full", "g/v"])


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_characters_with_an_encoding_are_strings(tmp_path, encoding):
    paths = [tmp_path / "a.nc", tmp_path / "b.nc"]
    for path, words in zip(paths, (["été", "", "a b"], ["longer naïve"]), strict=True):
        names = xarray.Variable("n", words, encoding={"dtype": "S1", "_Encoding": encoding})
        xarray.Dataset({"v": names}).to_netcdf(path, engine="netcdf4")
    expected = np.concatenate([xarray.load_dataset(path)["v"].values for path in paths])
    assert_reads({"v": expected.astype(object)}, paths, decode=True)
    with pytest.warns(stoker.StokerWarning, match="decode=True gives its strings"):
        assert stoker.HDF5(paths[0])[2]["v"][:3].tolist() == ["a", " ", "b"]


def test_matlab_variables(tmp_path):
    path = tmp_path / "a.mat"
    with h5py.File(path, "w", userblock_size=512) as file:
        stored = {
            "logical": np.uint8([[1, 0, 1]]),
            "double": np.array([[(1, 2)] * 3], [("real", "f8"), ("imag", "f8")]),
            "char": np.uint16([[97, 98, 99]]),
            **dict.fromkeys(["string", "table", "datetime"], np.uint32([[0xDD000000, 2, 1, 1]])),
        }
        for name, values in stored.items():
            file[name] = values
            file[name].attrs["MATLAB_class"] = np.bytes_(name)
            if values.dtype == np.uint32:
                file[name].attrs["MATLAB_object_decode"] = np.int32(3)
        file.create_group("links").attrs.update(MATLAB_class="double", MATLAB_sparse=3)
        file.create_group("options").attrs["MATLAB_class"] = "struct"
    causes = {"links": "sparse", "options": "struct", "string": "string", "table": "table"}
    for name, cause in causes.items():
        with pytest.raises(stoker.DataError, match=f"'{name}' is a .*{cause}"):
            stoker.HDF5(path, name, sample_axis=-1)
    with pytest.warns(stoker.StokerWarning, match="UTF-16 codes"):
        stoker.HDF5(path, "char", sample_axis=-1)
    source = stoker.HDF5(path, ["logical", "double"], sample_axis=-1)
    assert source[2] == {"logical": [1], "double.real": [1], "double.imag": [2]}
