"""Attributes and variables that are repeated for the rows of a file."""

import pickle

import numpy as np
import pytest
import xarray

import stoker
from stoker.fields import Field
from stoker.sources.source import view_of
from tests.sources.formats.conventions.support import assert_rows

LAND = np.arange(12, dtype=">f4").reshape(3, 4)


def test_constants_are_repeated_for_each_files_rows(anywhere):
    def content(rows, peak, coil, land):
        attributes = {"@max": peak, "@coil": coil, "f/u@valid_range": [peak, 9], "f@n": rows}
        return {"x": np.arange(rows), "f/u": [0], "lsm": land, "site": coil, **attributes}

    constants = {"max": "@max", "coil": "@coil", "range": "f/u@valid_range", "n": "f@n"}
    files = [content(2, 1, "knee", LAND), {"x": np.arange(0)}, content(3, 2.5, "brain", LAND + 1)]
    source = anywhere.of(files, constants=constants | {"land": "lsm", "site": "site"})
    assert list(source.fields) == ["x", *constants, "land", "site"]
    assert source.fields["max"] == Field((), "f8")
    assert_rows(source, "max", [1, 1, 2.5, 2.5, 2.5])
    assert_rows(source, "range", [[1, 9]] * 2 + [[2.5, 9]] * 3)
    assert_rows(source, "n", [2, 2, 3, 3, 3])
    assert_rows(source, "land", [LAND] * 2 + [LAND + 1] * 3)
    for name in ("coil", "site"):
        assert_rows(source, name, ["knee"] * 2 + ["brain"] * 3)


def test_equal_constants_are_held_once(local):
    land = np.random.default_rng(0).random((200, 200))
    source = local.of([{"x": np.arange(50), "lsm": land}] * 4, "x", constants=["lsm"])
    first, *others = view_of(source).layout("lsm").members[0].column.parts
    assert all(np.shares_memory(first.row, part.row) for part in others)
    stored = pickle.dumps(source)
    assert len(stored) < 1.5 * land.nbytes
    np.testing.assert_array_equal(pickle.loads(stored)[199]["lsm"], land)


def test_paths_start_at_the_group_or_at_the_root(anywhere):
    content = {"lsm": LAND, "@robot": "arm"}
    for k in (1, 2):
        content |= {f"data/d{k}/x": np.arange(k), f"data/d{k}/goal": [k, k], f"data/d{k}@score": k}
    constants = {"goal": "goal", "score": "@score", "land": "/lsm", "robot": "/@robot"}
    source = anywhere.of([content], groups="data/*", constants=constants)
    assert_rows(source, "goal", [[1, 1], [2, 2], [2, 2]])
    assert_rows(source, "score", [1, 2, 2])
    assert_rows(source, "land", [LAND] * 3)
    assert_rows(source, "robot", ["arm"] * 3)


def test_constants_may_differ_in_shape(local):
    files = [{"x": [0], "@mask": [1, 2]}, {"x": [1], "@mask": [1, 2, 3]}]
    source = local.of(files, constants={"mask": "@mask"})
    assert source.fields["mask"].shape == (-1,)
    assert_rows(source, "mask", [[1, 2], [1, 2, 3]])


@pytest.mark.filterwarnings("ignore:.*(it is put in that order|Consolidated)")
def test_constants_are_decoded_like_fields(local):
    paths, lat = [], np.arange(3.0)
    for k, order in enumerate([slice(None), slice(None, None, -1)]):
        land = np.where(LAND == 5, np.nan, LAND / 2)
        variables = {
            "t": (("time", "lat", "lon"), np.ones((2, 3, 4))),
            "lsm": (("lat", "lon"), land),
        }
        data = xarray.Dataset(variables, {"lat": lat}).isel(lat=order)
        encoding = {"lsm": {"dtype": "i2", "scale_factor": 0.5 / (k + 1), "_FillValue": -9}}
        paths.append(local.folder / str(k))
        (data.to_netcdf if local.is_hdf5 else data.to_zarr)(paths[-1], encoding=encoding)
    assert_rows(local.open(paths, "t", constants=["lsm"], decode=True), "lsm", [land] * 4)
    with pytest.warns(stoker.StokerWarning, match="decode=True") as seen:
        local.open(paths, "t", constants=["lsm"])
    assert any("'lsm'" in str(x.message) and "packed" in str(x.message) for x in seen)


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("@max", r"/b\..*constant 'c': the attribute 'max' is missing; there are: 'min'"),
        ("x@nu", r"/a\..*constant 'c': the attribute 'nu' of 'x' is missing"),
        ("y@nu", r"/a\..*constant 'c' is an attribute of 'y', but there is no such"),
        ("lsm", r"constant 'c': .*/a\..* has no .* 'lsm'"),
        ("only", r"constant 'c': .*/b\..* has no .* 'only'"),
        ("@min", r"'c' is int64 in .*/a\..* but object in .*/b\."),
    ],
)
def test_a_constant_that_is_missing_or_unlike_the_others_is_named(local, path, cause):
    files = [{"x": [1], "only": 1, "@max": 1, "@min": 0}, {"x": [1], "@min": "none"}]
    with pytest.raises(stoker.DataError, match=cause):
        local.of(files, "x", constants={"c": path})


def test_a_constant_cannot_take_a_fields_name(local):
    with pytest.raises(stoker.ConfigError, match="two of the fields would be named 'x'"):
        local.of([{"x": [1], "@max": 1}], "x", constants={"x": "@max"})
