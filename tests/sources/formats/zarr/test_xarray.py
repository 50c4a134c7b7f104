"""`decode=True` against xarray, on stores that xarray writes."""

import shutil
import warnings

import numpy as np
import pytest
import xarray as xr
import zarr

import stoker
from tests.sources.formats.zarr.support import (
    VALUES,
    assert_same,
    both_versions,
    loaded,
    put,
    quiet_writers,
    write,
)

pytestmark = quiet_writers

REAL = np.where(VALUES % 7 == 0, np.nan, VALUES / 4)[:12]
WHOLE = np.floor(REAL)
DAYS = np.datetime64("2001-01-01", "ns") + np.arange(12) * np.timedelta64(1, "D")
# The values of each variable, and its encoding.
VARIABLES = {
    "plain": (VALUES[:12] % 3, {}),
    "nan": (REAL.astype("f4"), {}),
    "packed": (REAL, {"dtype": "i2", "scale_factor": 0.01, "add_offset": 3.3, "_FillValue": -99}),
    "scaled": (REAL, {"dtype": "u1", "scale_factor": np.float32(0.3), "_FillValue": 255}),
    "shifted": (REAL, {"dtype": "f4", "add_offset": 0.1, "_FillValue": -1.0}),
    "gapless": (VALUES[:12] % 3 / 2, {"dtype": "i1", "scale_factor": 0.5}),
    "narrow": (WHOLE, {"dtype": "i2", "_FillValue": 0}),
    "wide": (WHOLE, {"dtype": "i4", "_FillValue": -1}),
    "widest": (WHOLE, {"dtype": "i8", "_FillValue": -(2**63)}),
    "float_fill": (REAL.astype("f4"), {"_FillValue": np.float32(9.96921e36)}),
    "double_fill": (REAL, {"_FillValue": -9999.9}),
    "missing": (REAL.astype("f4"), {"missing_value": np.float32(1e20), "_FillValue": None}),
    "unsigned": (WHOLE + 150, {"dtype": "i1", "_Unsigned": "true", "_FillValue": -1}),
    "flag": (VALUES[:12] % 2 == 0, {}),
    "complex": (VALUES[:12] % 3 * 1j, {}),
    "when": (DAYS[VALUES[:12] % 12], {}),
    "gappy_when": (np.where(np.isnan(REAL), np.datetime64("NaT", "ns"), DAYS[3]), {"dtype": "f8"}),
    "how_long": (DAYS[VALUES[:12] % 12] - DAYS[0], {}),
    "text": (VALUES[:12].astype(str).astype(object), {}),
}


def save(dataset, path, version, **options):
    with warnings.catch_warnings(action="ignore"):
        dataset.to_zarr(path, zarr_format=version, **options)
    return path


def by_xarray(path, **options):
    options = {"decode_times": False, "decode_timedelta": False, "consolidated": False} | options
    with warnings.catch_warnings(action="ignore"):
        return xr.open_zarr(path, chunks=None, **options).load()


def assert_equal(found, expected, name=""):
    assert found.dtype == (object if expected.dtype.kind in "TU" else expected.dtype), name
    np.testing.assert_array_equal(found, expected.astype(found.dtype), name, strict=True)


@both_versions
def test_each_encoding_is_decoded_as_by_xarray(tmp_path, http_server, version):
    dataset = xr.Dataset({name: (("t", "x"), values) for name, (values, _) in VARIABLES.items()})
    dataset["plain"].attrs["valid_range"] = [1, 2]
    encoding = {name: how | {"chunks": (7, 6)} for name, (_, how) in VARIABLES.items()}
    path = save(dataset, tmp_path / "a.zarr", version, encoding=encoding)
    expected = by_xarray(path)
    for place in ("folder", "http"):
        source = stoker.Zarr(put(path, place, http_server), decode=True)
        found = loaded(source)
        assert found.keys() == VARIABLES.keys()
        for name, values in found.items():
            assert_equal(values, expected[name].values, name)

    with pytest.warns(stoker.StokerWarning) as caught:
        source = stoker.Zarr(path, ["plain", "nan", "packed", "wide", "double_fill"])
    assert len(caught) == 3 and all("decode=True" in str(x.message) for x in caught)
    stored = by_xarray(path, mask_and_scale=False)
    for name, values in loaded(source).items():
        assert_equal(values, stored[name].values)
        kept = values[~np.isnan(expected[name].values)]
        np.testing.assert_allclose(source.moments(name), (kept.mean(), kept.std()), rtol=1e-6)


AXES = {"_ARRAY_DIMENSIONS": ["t", "x"]}


@pytest.mark.parametrize(
    ("version", "dtype", "fill", "attributes"),
    [
        (2, "i2", 0, {}),
        (2, ">u4", 2, {"_FillValue": 1}),
        (2, "f4", None, {"_FillValue": 1.0}),
        (2, "f4", 1.0, {"missing_value": [2.0, 3.0], "valid_max": 3}),
        (2, "i1", None, {"dtype": "bool"}),
        (2, "u1", None, {"_Unsigned": "false"}),
        (3, "i2", 2, {}),
        (3, "f8", 2.0, {"missing_value": 1, "valid_min": 3}),
        (3, "u2", 2, {"_FillValue": 1, "scale_factor": 0.1, "add_offset": 2}),
    ],
)
def test_stores_of_other_writers_are_decoded_as_by_xarray(
    tmp_path, version, dtype, fill, attributes
):
    axes = {"dimension_names": ["t", "x"]} if version == 3 else {}
    options = {"zarr_format": version, "fill_value": fill, "attributes": attributes | AXES}
    path = write(tmp_path / "a", (VALUES % 5 * (VALUES % 60)).astype(dtype), "v", **options, **axes)
    assert_equal(loaded(stoker.Zarr(path, decode=True))["v"], by_xarray(path)["v"].values)


@pytest.mark.parametrize(
    ("dtype", "fill", "attributes", "expected"),
    [
        ("i2", 1, {}, np.array([0, 1, 2], "i2")),
        ("i2", 1, {"scale_factor": 2}, np.array([0, np.nan, 4])),
        ("i2", 0, {"scale_factor": 2}, np.array([0.0, 2, 4])),
        ("i2", 1, {"scale_factor": 2, "_FillValue": 2}, np.array([0, 2, np.nan])),
        ("f4", np.nan, AXES | {"add_offset": 0.1}, np.array([0.1, 1.1, 2.1])),
        ("f2", 1, AXES, np.array([0, np.nan, 2], "f4")),
    ],
)
def test_where_xarray_is_no_guide(tmp_path, dtype, fill, attributes, expected):
    options = {"zarr_format": 2, "fill_value": fill, "attributes": attributes}
    path = write(tmp_path / "a", np.array([[0, 1, 2]], dtype), **options)
    assert_equal(loaded(stoker.Zarr(path, decode=True))["a"][0], expected)


def weather(rows=slice(None), **attributes):
    values = REAL.reshape(12, 2, 3)
    coordinates = {"time": DAYS, "lat": [10.0, 20.0], "lon": [0, 1, 2]}
    return xr.Dataset({"t": (("time", "lat", "lon"), values, attributes)}, coordinates).isel(
        time=rows
    )


@pytest.fixture(params=["folder", "http"])
def open_all(request, tmp_path, http_server):
    """Saves datasets as stores of alternating versions, and makes them one source."""

    def open_all(datasets, *arguments, **options):
        paths = [
            save(x, tmp_path / f"{k}.zarr", 2 + k % 2, mode="w") for k, x in enumerate(datasets)
        ]
        paths = [put(path, request.param, http_server) for path in paths]
        return stoker.Zarr(paths, *arguments, **options)

    return open_all


@pytest.mark.filterwarnings("ignore:chunks are missing")
def test_stores_are_brought_to_the_first_ones_scales(open_all):
    parts = [weather(slice(k, k + 4)) for k in (0, 4, 8)]
    parts[0]["t"].encoding = {"dtype": "i2", "scale_factor": 0.25, "_FillValue": -1}
    parts[1]["t"].encoding = {
        "dtype": "u1",
        "scale_factor": 0.125,
        "add_offset": 2,
        "_FillValue": 9,
    }
    parts[2]["time"].encoding = {"units": "hours since 1990-01-01", "dtype": "i4"}
    source = open_all(parts, ["t", "time"], decode=True)
    found = loaded(source)
    assert_equal(found["t"], weather()["t"].values)
    assert_same(found["time"], np.arange(12))
    assert len(source.windows(2, across_files=True)) == 11
    with pytest.warns(stoker.StokerWarning, match="decode=True puts all times on the first scale"):
        open_all(parts, "time")
    with pytest.warns(stoker.StokerWarning, match="time"):
        open_all(parts[::2], "t", decode=True).windows(2, across_files=True)


def test_stores_are_put_in_the_first_ones_order(open_all):
    parts = [weather(slice(k, k + 4)) for k in (0, 4, 8)]
    parts[1] = parts[1].isel(lat=[1, 0], lon=[2, 0, 1])
    with pytest.warns(stoker.StokerWarning, match="'lat' reversed.*decode=True puts it in"):
        open_all(parts, "t")
    parts[2] = parts[2].transpose("lon", "time", "lat")
    with pytest.warns(stoker.StokerWarning, match="it is put in that order, on zarr-python's"):
        source = open_all(parts, "t", decode=True)
    assert_equal(loaded(source)["t"], weather()["t"].values)


def test_what_cannot_be_mended_is_told(open_all):
    other = weather(units="degC").assign_coords(lat=[10.0, 30.0])
    with pytest.warns(stoker.StokerWarning) as caught:
        open_all([weather(units="K"), other], "t", decode=True)
    grid, units = (str(x.message) for x in caught if x.category is stoker.StokerWarning)
    assert "other coordinates along 'lat', such as 30.0 for 20.0" in grid
    assert "is in 'K' in" in units


def test_codes_are_renumbered_to_the_first_stores(open_all):
    def flags(meanings):
        return xr.Dataset(
            {"f": ("t", [1, 2, 2], {"flag_values": [1, 2], "flag_meanings": meanings})}
        )

    with pytest.warns(stoker.StokerWarning, match="renumbered"):
        source = open_all([flags("sea land"), flags("land sea")])
    assert loaded(source)["f"].tolist() == [1, 2, 2, 2, 1, 1]


def test_anndatas_categories_are_renumbered(tmp_path):
    for name, categories in [("a", ["B", "T"]), ("b", ["NK", "T", "B"])]:
        write(tmp_path / name, np.array(categories, "T"), "obs/cell/categories")
        write(tmp_path / name, np.array([1, -1, 0], "i1"), "obs/cell/codes")
        zarr.open_group(tmp_path / name / "obs/cell").attrs["encoding-type"] = "categorical"
    with pytest.warns(stoker.StokerWarning, match="renumbered"):
        source = stoker.Zarr(tmp_path / "*", {"cell": "obs/cell/codes"})
    assert loaded(source)["cell"].tolist() == [1, -1, 0, 1, -1, 2]


def test_one_store_at_a_url_reads_no_chunk_on_opening(tmp_path, http_server):
    dataset = weather()
    url = http_server.url(
        save(dataset.fillna(1), tmp_path / "a", 3, encoding={"t": {"_FillValue": -5.0}})
    )
    stoker.Zarr(tmp_path / "a", "t")
    with pytest.warns(stoker.StokerWarning, match="marks some values as missing"):
        stoker.Zarr(url, "t")
    assert not [x for x in http_server.requests if "/c/" in x.key]


def test_more_stores_are_compared_in_no_more_round_trips(tmp_path, http_server):
    first, counts = save(weather(), tmp_path / "first", 3), []
    urls = [http_server.url(shutil.copytree(first, tmp_path / str(k))) for k in range(6)]
    for some in (urls[:2], urls):
        with http_server.round_trips() as counted:
            stoker.Zarr(some, ["t", "time"], decode=True)
        counts.append(counted.count)
    assert counts[1] <= counts[0] + 1 <= 6
