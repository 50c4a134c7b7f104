"""`column(field, dates=True)`, against xarray and cftime."""

import cftime
import h5py
import numpy as np
import pytest
import xarray

import stoker

pytestmark = pytest.mark.filterwarnings("ignore:.*(decode=True|missing|Consolidated)")

SCALES = [
    ("hours since 1900-01-01 00:00:00.0", np.int32([1_000_000, 1_000_006, 1_000_012])),
    ("days since 2015-06-01T12:00:00+02:00", np.float32([-0.25, 0.5, 400.125])),
    ("seconds since 1970-01-01", np.float64([1.7e9 + 0.5, np.nan, 1.8e9])),
    ("minutes since 2001-02-03", np.array([5, 60_000, 7], ">u2")),
]


def write(path, units, values, **attributes):
    with h5py.File(path, "w") as file:
        file["t"], file["x"] = values, np.arange(len(values))
        file["t"].attrs.update(units=units, **attributes)
    return path


def by_xarray(units, values, **attributes):
    variable = xarray.Variable("row", values, {"units": units, **attributes})
    return xarray.decode_cf(xarray.Dataset({"t": variable}))["t"].values


def assert_dates(found, expected):
    assert found.dtype == expected.dtype
    np.testing.assert_array_equal(found, expected)


@pytest.fixture
def files(tmp_path):
    paths = [write(tmp_path / f"{k}.h5", *scale) for k, scale in enumerate(SCALES)]
    return paths, np.concatenate([by_xarray(*scale) for scale in SCALES])


@pytest.mark.parametrize("decode", [False, True])
def test_each_file_counts_in_its_own_units(files, decode):
    paths, expected = files
    assert_dates(stoker.HDF5(paths, decode=decode).column("t", dates=True), expected)


def test_dates_follow_the_samples(files):
    paths, expected = files
    source = stoker.HDF5(paths)
    some = source.subset([10, 0, 4, 4]).select({"when": "t"})
    assert_dates(some.column("when", dates=True), expected[[10, 0, 4, 4]])
    pairs = expected.reshape(4, 3)[:, [[0, 1], [1, 2]]].reshape(8, 2)
    assert_dates(source.windows(2).column("t", dates=True), pairs)
    padded = source.windows({"t": ("t", [1])}, pad="zero").column("t", dates=True)
    following = np.where(np.arange(12) % 3 < 2, np.roll(expected, -1), np.datetime64("NaT", "ns"))
    assert_dates(padded[:, 0], following)
    joined = stoker.join([stoker.Arrays({"y": np.arange(12)}), source.subset(np.arange(12)[::-1])])
    assert_dates(joined.column("t", dates=True), expected[::-1])
    one, other = stoker.HDF5(paths[:2]), stoker.HDF5(paths[2:])
    with pytest.warns(stoker.StokerWarning, match="the units"):
        both = stoker.concat([other, one])
    assert_dates(both.column("t", dates=True), np.roll(expected, 6))


@pytest.mark.filterwarnings("ignore:.*too differently")
def test_dates_of_sources_that_are_read_for_each_batch(files):
    paths, expected = files
    source = stoker.HDF5(paths[0], "t")
    both = stoker.concat([source.windows(2), source.select({"t": ["t", "t"]})])
    assert_dates(both.column("t", dates=True), expected[[[0, 1], [1, 2], [0, 0], [1, 1], [2, 2]]])


@pytest.mark.parametrize("decode", [False, True])
@pytest.mark.parametrize("writer", ["to_netcdf", "to_zarr"])
def test_what_xarray_writes_comes_back(tmp_path, writer, decode):
    exact = np.array(["2020-02-29T01:02:03.123456789", "NaT", "1700-01-01"], "M8[ns]")
    exact[2] = exact[0] + np.timedelta64(2**53 + 1, "ns")
    days = np.array(["2020-02-29", "NaT", "2020-03-05"], "M8[ns]")
    data = xarray.Dataset({"exact": ("row", exact), "days": ("row", days), "start": days[0]})
    packed = {
        "dtype": "i2",
        "_FillValue": -1,
        "scale_factor": 0.5,
        "units": "days since 2020-01-01",
    }
    getattr(data, writer)(tmp_path / "a", encoding={"days": packed})
    source = stoker.open(
        tmp_path / "a", fields=["exact", "days"], constants=["start"], decode=decode
    )
    assert_dates(source.column("exact", dates=True), exact)
    assert_dates(source.column("days", dates=True), days)
    assert_dates(source.column("start", dates=True), days[[0, 0, 0]])


@pytest.mark.parametrize(
    ("units", "values", "calendar", "step"),
    [
        ("hours since 1-1-1 00:00:0.0", [17_067_072.0, 17_698_200.5], "standard", "ns"),
        ("days since 1850-01-01", [0, 170_000], "gregorian", "us"),
        ("days since 1500-01-01", [0, 3], "proleptic_gregorian", "us"),
    ],
)
def test_distant_origins_and_dates(tmp_path, units, values, calendar, step):
    source = stoker.HDF5(write(tmp_path / "a.h5", units, values, calendar=calendar))
    expected = [x.isoformat() for x in cftime.num2date(values, units, calendar)]
    assert_dates(source.column("t", dates=True), np.array(expected, f"M8[{step}]"))


def test_dates_stay_dates():
    dates = np.array(["2020-01-01", "NaT"], "M8[D]")
    assert_dates(stoker.Arrays({"t": dates}).column("t", dates=True), dates)


@pytest.mark.filterwarnings("ignore:.*not converted")
@pytest.mark.parametrize(
    ("units", "value", "calendar", "cause"),
    [
        ("hours", 1, "", "has no units of time"),
        ("days since 2000-01-01", 1, "360_day", "360_day calendar.*cannot hold"),
        ("days since 2000-01-01", 1, "julian", "cannot hold"),
        ("months since 2000-01-01", 1, "", "cannot hold"),
        ("days since 1500-01-01", 1, "standard", "Julian dates"),
        ("days since 2000-01-01", 1e30, "", "too far away"),
    ],
)
def test_numbers_that_are_no_dates_are_refused(tmp_path, units, value, calendar, cause):
    write(tmp_path / "a.h5", *SCALES[0])
    write(tmp_path / "b.h5", units, [value], calendar=calendar)
    with pytest.raises(stoker.StokerError, match=f"b.h5: field 't' .*{cause}"):
        stoker.HDF5(tmp_path).column("t", dates=True)
