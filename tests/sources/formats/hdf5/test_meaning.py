"""Files whose numbers mean different things: codes, units, times and grids."""

import pickle
import warnings
from fractions import Fraction

import cftime
import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray

import stoker
from stoker.sources.formats.conventions.times import parse_time_scale
from tests.sources.formats.hdf5.support import assert_reads, assert_same, on_fast_path, opened

CALENDARS = ["standard", "proleptic_gregorian", "julian", "noleap", "all_leap", "360_day"]


def write_codes(path, form, names, codes):
    """Returns the field. The layouts are those of AnnData 0.8, 0.7 and 0.6, and of pandas."""
    codes, stored = np.int8(codes), np.array(names, "S")
    with h5py.File(path, "w") as file:
        if form == "anndata":
            file["obs/y/codes"], file["obs/y/categories"] = codes, np.array(names, object)
            return "obs/y/codes"
        if form == "reference":
            file["obs/y"], file["obs/__categories/y"] = codes, stored
            file["obs/y"].attrs["categories"] = file["obs/__categories/y"].ref
            return "obs/y"
        if form == "uns":
            file["obs"], file["uns/y_categories"] = codes.view([("y", "i1")]), stored
            return "obs.y"
        if form == "pandas":
            file["df/table"] = codes.view([("y", "i1")])
            file["df/meta/y/meta/table"] = stored.view([("values", stored.dtype)])
            return "df/table.y"
        if form == "enum":
            enum = h5py.enum_dtype({name: k for k, name in enumerate(names)}, "i1")
            file.create_dataset("y", data=codes, dtype=enum)
        else:
            file["y"] = codes
            file["y"].attrs.update(flag_values=range(len(names)), flag_meanings=" ".join(names))
        return "y"


@pytest.mark.parametrize("form", ["anndata", "reference", "uns", "pandas", "enum", "flags"])
@pytest.mark.parametrize("most", [4, 100])
def test_codes_come_in_the_union_of_all_tables(tmp_path, form, most):
    rng, columns = np.random.default_rng(most), []
    for number in range(3):
        names = [f"n{k}" for k in rng.permutation(2 * most)[:most]]
        codes = rng.integers(-1, most, 40)
        field = write_codes(tmp_path / f"{number}.h5", form, names, codes)
        columns.append(pd.Categorical.from_codes(codes, names))
    union = pd.api.types.union_categoricals(columns)
    with pytest.warns(stoker.StokerWarning, match=f"renumbered.*0: '{union.categories[0]}'"):
        found = stoker.HDF5(tmp_path, {"y": field}).column("y")
    assert found.dtype == union.codes.dtype
    assert_same(found[:40], union.codes[:40])
    # Which new code a name gets is Stoker's choice, but each has one of its own.
    assert len({*zip(found, union.codes, strict=True)}) == len({*found}) == len({*union.codes})
    assert_same(found == -1, union.codes == -1)


def test_tables_that_only_grow_are_read_as_they_are(tmp_path):
    write_codes(tmp_path / "a.h5", "anndata", ["a", "b"], [1, 0])
    write_codes(tmp_path / "b.h5", "anndata", ["a", "b", "c"], [2, 1])
    assert_reads({"y": np.int8([1, 0, 2, 1])}, tmp_path, {"y": "obs/y/codes"})


def with_attributes(folder, *files):
    for number, (values, attributes) in enumerate(files):
        with h5py.File(folder / f"{number}.h5", "w") as file:
            file["v"] = values
            file["v"].attrs.update(attributes)
    return folder


@pytest.mark.filterwarnings("ignore:.*(renumbered|holds missing)")
def test_flags_with_a_fill(tmp_path):
    common = {"flag_values": [1, 2], "_FillValue": np.int8(3)}
    with_attributes(
        tmp_path,
        (np.int8([1, 2, 3]), {"flag_meanings": "sea land", **common}),
        (np.int8([1, 2, 3]), {"flag_meanings": "ice sea", **common}),
    )
    assert_reads({"v": np.int8([1, 2, 3, 4, 1, 3])}, tmp_path)
    assert_reads({"v": np.float32([1, 2, np.nan, 4, 1, np.nan])}, tmp_path, decode=True)
    assert stoker.HDF5(tmp_path).moments("v")[0] == 2


@pytest.mark.parametrize(
    ("first", "second", "agree"),
    [
        ({"units": "K"}, {"units": "degC"}, False),
        ({"units": "mPa"}, {"units": "MPa"}, False),
        ({"units": "K"}, {"units": "kelvin"}, True),
        ({"units": "kg/m^2/s"}, {"units": "kg m**-2 s**-1"}, True),
        ({"units": "degrees_north"}, {"units": "degree_N"}, True),
        ({"units": "days since 2000-1-1"}, {"units": "day since 2000-01-01T00:00:00Z"}, True),
        ({"units": "months since 2000-1-1"}, {"units": "months since 2001-1-1"}, False),
        ({"units": "d since 1-1-1"}, {"units": "d since 1-1-1", "calendar": "noleap"}, False),
        ({"positive": "up"}, {"positive": "down"}, False),
        ({"standard_name": "air_pressure"}, {"standard_name": "air_temperature"}, False),
        (*({"flag_masks": [1, 2], "flag_meanings": x} for x in ("a b", "b a")), False),
    ],
)
@pytest.mark.parametrize("decode", [False, True])
def test_what_cannot_be_reconciled_is_named(tmp_path, first, second, agree, decode):
    source, told = opened(with_attributes(tmp_path, ([1], first), ([2], second)), decode=decode)
    assert source.column("v").tolist() == [1, 2]
    assert ["0.h5" in x and "1.h5" in x for x in told] == [True] * (not agree)


@pytest.mark.filterwarnings("ignore::cftime.CFWarning")
@pytest.mark.parametrize("calendar", CALENDARS)
def test_origins_lie_where_cftime_puts_them(calendar):
    rng, common = np.random.default_rng(0), "seconds since 1970-01-01"
    for _ in range(200):
        year, month, day, hour = rng.integers([1, 1, 15, 0], [2400, 13, 29, 24])
        ending = rng.choice(["", f" {hour}:30", f"T{hour:02}:00:07Z", f" {hour}:00:00 -06:00"])
        units = f"{rng.choice(['days', 'hours', 'minutes'])} since {year}-{month}-{day}{ending}"
        a, b, c = parse_time_scale(units, calendar).rescale_to(parse_time_scale(common, calendar))
        expected = cftime.date2num(cftime.num2date(1000, units, calendar), common, calendar)
        assert Fraction(1000 * a + b, c) == expected, units


def write_times(path, values, units, calendar="standard"):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("time", None)
        file.createDimension("ends", 2)
        time = file.createVariable("time", values.dtype, "time")
        time.setncatts({"units": units, "calendar": calendar, "bounds": "edges"})
        time[:] = values
        file.createVariable("edges", values.dtype, ("time", "ends"))[:] = np.c_[values, values + 1]
        file.createVariable("v", "f4", "time")[:] = np.ones(len(values))


def test_times_come_on_the_first_files_scale(tmp_path):
    for seed in range(40):
        rng, folder = np.random.default_rng(seed), tmp_path / str(seed)
        folder.mkdir()
        calendar, scales, dates = rng.choice(CALENDARS), [], []
        for number in range(3):
            unit, year = rng.choice(["days", "hours", "seconds"]), rng.choice([1900, 2019, 2020])
            scales.append(f"{unit} since {year}-0{number + 1}-01")
            values = rng.integers(0, 999, 4).astype(rng.choice(["i4", "i8", "f4", "f8"]))
            write_times(folder / f"{number}.nc", values, scales[-1], calendar)
            dates.append(cftime.num2date(np.c_[values, values + 1], scales[-1], calendar))
        expected = cftime.date2num(np.concatenate(dates), scales[0], calendar)
        source = stoker.HDF5(folder, decode=True)
        np.testing.assert_array_equal(source.column("time"), expected[:, 0], str(seed))
        np.testing.assert_array_equal(source.column("edges"), expected, str(seed))


@pytest.mark.parametrize(
    ("dtype", "first", "second", "expected"),
    [
        ("i4", "days since 2020-01-01", "days since 2021-01-01", np.int32([0, 24, 366, 390])),
        ("i2", "days since 2020-01-01", "hours since 2020-02-01", np.int16([0, 24, 31, 32])),
        (
            "f4",
            "days since 2020-01-01",
            "days since 2020-01-01 12:00",
            np.float32([0, 24, 0.5, 24.5]),
        ),
        ("i2", "seconds", "hours", np.int64([0, 24, 0, 86400])),
        (
            "i8",
            "ns since 1970-1-1",
            "ns since 2020-1-1",
            np.int64([0, 24, 1577836800 * 10**9, 1577836800 * 10**9 + 24]),
        ),
    ],
)
def test_times_keep_their_type_if_it_holds_them(tmp_path, dtype, first, second, expected):
    values = np.array([0, 24], dtype)
    with_attributes(tmp_path, (values, {"units": first}), (values, {"units": second}))
    assert_reads({"v": expected}, tmp_path, decode=True)
    with pytest.warns(stoker.StokerWarning, match="decode=True puts all times on the first scale"):
        assert_same(stoker.HDF5(tmp_path).column("v"), np.tile(values, 2))


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        ([[0, 1, 2], [3, 4], [5]], None),
        ([[0, 31, 59], [90, 120]], None),
        ([[0], [6], [12]], None),
        ([[5, 4, 3], [2, 1]], None),
        ([[0, 1, 7, 9, 20], [28, 29]], None),
        ([[0, 1, 2], [4, 5]], r"jumps by 2 times.*1\.nc, row 0"),
        ([[0, 1, 2], [2, 3]], "repeats"),
        ([[3, 4, 5], [0, 1]], "goes back"),
        ([[0], [6], [18], [24]], r"jumps.*2\.nc"),
        ([[0, 1, 2, 3], [4, 5, 9, 10]], r"jumps.*1\.nc, row 2"),
        ([[0, 1, 7, 9, 20], [90, 91]], "jumps"),
    ],
)
def test_windows_across_a_break_in_time(tmp_path, files, complaint):
    for number, days in enumerate(files):  # Each on a scale of its own.
        hours = 24 * (np.int32(days) - number)
        write_times(tmp_path / f"{number}.nc", hours, f"hours since 2000-01-0{number + 1}")
    source = pickle.loads(pickle.dumps(stoker.HDF5(tmp_path, "v")))
    if complaint:
        with pytest.warns(stoker.StokerWarning, match=complaint):
            source.windows(2, across_files=True)
    else:
        source.windows(2, across_files=True)


def test_a_break_that_no_window_spans_is_no_matter(tmp_path):
    for number in range(2):
        with h5py.File(tmp_path / f"{number}.h5", "w") as file:
            file["x"], file["time"] = np.ones(4), np.arange(4) / 10
    source = stoker.HDF5(tmp_path, "x")
    source.windows(2)
    source.windows(2, stride=2, across_files=True)
    source.subset([0, 1, 2, 3, 5, 6]).windows(2, across_files=True)
    with pytest.warns(stoker.StokerWarning, match="goes back"):
        source.windows(3, stride=2, across_files=True)


def weather(rng, day):
    coordinates = {"time": [day, day + 1], "lat": [-60.1, 0, 60.1], "lon": np.arange(4)}
    coordinates |= {"area": (("lat", "lon"), np.arange(12.0).reshape(3, 4)), "height": 2.0}
    values = rng.random((2, 3, 4), "f4")
    return xarray.Dataset({"v": (("time", "lat", "lon"), values)}, coordinates)


@pytest.mark.parametrize("seed", range(6))
def test_axes_come_in_the_first_files_order(tmp_path, seed):
    rng = np.random.default_rng(seed)
    parts = [weather(rng, day) for day in (0, 2, 4)]
    for number, part in enumerate(parts):
        if number:
            part = part.isel(lat=slice(None, None, -1), lon=rng.permutation(4))
            part = part.transpose(*rng.permutation(list(part.dims)))
        part.to_netcdf(tmp_path / f"{number}.nc", engine=["netcdf4", "h5netcdf"][seed % 2])
    expected = np.concatenate([part["v"].values for part in parts])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*'lat' reversed.*it is put in that order")
        assert_reads({"v": expected}, tmp_path, "v", decode=True)
        tiles = stoker.HDF5(tmp_path, "v", decode=True).patches(2, stride=2)
        whole = stoker.HDF5(tmp_path, "v", decode=True, sample_axis=None)
    assert_same(whole.column("v"), expected.reshape(3, 2, 3, 4))
    assert_same(tiles[-1]["v"], expected[-1, 1:, 2:])


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda x: x, None),
        (lambda x: x.assign_coords(lat=x.lat.astype("f4")), None),
        (lambda x: x.rename(lat="latitude"), None),
        (lambda x: x.isel(lat=[2, 1, 0]), "'lat' reversed; decode=True"),
        (lambda x: x.assign_coords(lon=x.lon + 0.5), "along 'lon', such as 0.5 for 0"),
        (lambda x: x.assign_coords(area=x.area + 1), "along 'area'"),
        (lambda x: x.assign_coords(height=10.0), "along 'height'"),
    ],
)
def test_grids_that_differ_are_named(tmp_path, change, complaint):
    rng = np.random.default_rng(0)
    weather(rng, 0).to_netcdf(tmp_path / "a.nc")
    change(weather(rng, 2)).to_netcdf(tmp_path / "b.nc")
    source, told = opened(tmp_path, "v")
    assert on_fast_path(source)
    assert [complaint in x for x in told] == [True] * bool(complaint)


def test_an_error_about_shapes_names_the_order_of_axes(tmp_path):
    part = weather(np.random.default_rng(0), 0)
    part.to_netcdf(tmp_path / "a.nc")
    part.transpose("time", "lon", "lat").to_netcdf(tmp_path / "b.nc")
    with pytest.raises(stoker.DataError, match=r"the axes \('time', 'lon', 'lat'\).*decode=True"):
        stoker.HDF5(tmp_path, "v")


@pytest.mark.parametrize("field", ["X", "layers/counts"])
def test_genes_come_in_the_first_files_order(tmp_path, field):
    for name, genes in {"a": "abc", "b": "cab", "c": "abd"}.items():
        with h5py.File(tmp_path / f"{name}.h5ad", "w") as file:
            file[field] = np.float32([[ord(gene) for gene in genes]])
            file["var/symbol"] = np.array(list(genes), object)
            file["var"].attrs["_index"] = "symbol"
    source, _ = opened(tmp_path / "[ab].h5ad", field, decode=True)
    assert source.column(field).tolist() == [[97, 98, 99]] * 2
    assert "'var' in another order; decode=True" in opened(tmp_path / "[ab].h5ad", field)[1][0]
    assert "such as 'd' for 'c'" in opened(tmp_path / "[ac].h5ad", field, decode=True)[1][0]


def test_a_nullable_column_with_gaps_is_named(tmp_path):
    with h5py.File(tmp_path / "a.h5ad", "w") as file:
        for name, mask in {"gaps": [False, True], "whole": [False, False]}.items():
            file[f"{name}/values"], file[f"{name}/mask"] = [4, 1], mask
            file[name].attrs["encoding-type"] = "nullable-integer"
            file[f"{name}/values"].attrs["encoding-type"] = "array"
    (told,) = opened(tmp_path / "a.h5ad", ["gaps/values", "whole/values"])[1]
    assert "'gaps/values'" in told


def write_variable(path, values, dims=("time",), coords=None, **attributes):
    coords = {name: (name if np.ndim(x) else (), x, y) for name, (x, y) in (coords or {}).items()}
    xarray.Dataset({"v": (dims, values, attributes)}, coords).to_netcdf(path)


def test_a_coordinate_that_the_first_file_lacks_is_taken_from_the_next(tmp_path):
    write_variable(tmp_path / "a.nc", [[1, 2, 3]], ("time", "lat"))
    write_variable(tmp_path / "b.nc", [[1, 2, 3]], ("time", "lat"), {"lat": ([0, 1, 2], {})})
    write_variable(tmp_path / "c.nc", [[3, 2, 1]], ("time", "lat"), {"lat": ([2, 1, 0], {})})
    with pytest.warns(stoker.StokerWarning, match=r"b\.nc: it has 'lat' reversed"):
        assert stoker.HDF5(tmp_path, "v", decode=True).column("v").tolist() == [[1, 2, 3]] * 3


def test_axes_match_under_their_longer_names(tmp_path):
    write_variable(tmp_path / "a.nc", [[[1, 2], [3, 4]]], ("time", "lat", "lon"))
    write_variable(tmp_path / "b.nc", [[[1, 3], [2, 4]]], ("time", "longitude", "latitude"))
    with pytest.warns(stoker.StokerWarning, match="it is put in that order"):
        found = stoker.HDF5(tmp_path, "v", decode=True).column("v")
    assert found.tolist() == [[[1, 2], [3, 4]]] * 2


def test_the_columns_of_a_pandas_frame_come_in_one_order(tmp_path):
    for name, columns in {"a.h5": [b"u", b"v"], "b.h5": [b"v", b"u"]}.items():
        with h5py.File(tmp_path / name, "w") as file:
            file["df/block0_items"], file["df/block0_values"] = columns, [[x[0] for x in columns]]
    with pytest.warns(stoker.StokerWarning, match="it is put in that order"):
        found = stoker.HDF5(tmp_path, {"x": "df/block0_values"}, decode=True).column("x")
    assert found.tolist() == [list(b"uv")] * 2


DIFFERENCES = {
    "'step'": lambda k: {"coords": {"step": (6 + k, {"units": "hours"})}},
    "grid_mapping": lambda k: {"coords": {"crs": (0, {"meridian": 9 + k})}, "grid_mapping": "crs"},
    "positive": lambda k: {"coords": {"z": ([1, 2], {"positive": ["up", "down"][k]})}},
    "uT": lambda k: {"UNITS": ["nT", "uT"][k]},
    "no units": lambda k: {} if k else {"units": "days since 2000-01-01"},
    "flag_meanings": lambda k: {"flag_values": [1, 2], "flag_meanings": ["a b c", "b c a"][k]},
    "categories": lambda k: {"categories": [["cat", "dog"], ["dog", "cat"]][k]},
    "class_names": lambda k: {"class_names": [["cat", "dog"], ["dog", "cat"]][k]},
}


@pytest.mark.parametrize("cause", DIFFERENCES)
def test_a_difference_that_cannot_be_mended_is_named(tmp_path, cause):
    for name, k in {"a.nc": 0, "b.nc": 0, "c.nc": 1}.items():
        write_variable(tmp_path / name, [[1, 2]], ("time", "z"), **DIFFERENCES[cause](k))
    with warnings.catch_warnings(action="error"):
        stoker.HDF5([tmp_path / "a.nc", tmp_path / "b.nc"], "v", decode=True)
    with pytest.warns(stoker.StokerWarning, match=cause):
        stoker.HDF5(tmp_path, "v", decode=True)


def test_packed_ragged_rows_are_said_to_stay_packed(tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("t", 1)
        variable = file.createVariable("v", file.createVLType("i2", "ragged"), ("t",))
        variable[0] = np.int16([10, 20])
        variable.scale_factor = 0.5
    with pytest.warns(stoker.StokerWarning, match="ragged rows arrive as stored"):
        assert stoker.HDF5(tmp_path, "v", decode=True)[0]["v"].tolist() == [10, 20]
