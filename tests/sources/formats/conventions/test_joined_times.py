"""A join warns where it pairs rows of different dates."""

import pickle

import numpy as np
import pytest

import stoker
from stoker.sources.formats.conventions import timeline

xr = pytest.importorskip("xarray")
HOUR = np.timedelta64(1, "h")


def steps(start, count=4):
    return np.datetime64(start, "ns") + np.arange(count) * 6 * HOUR


def write(where, stem, time, **encoding):
    """As xarray writes it. The stem's first letter names the variable."""
    values = np.arange(len(time) * 2, dtype="f4").reshape(-1, 2) + 1
    data = xr.Dataset({stem[0]: (("time", "lat"), values)}, {"time": time, "lat": [0.0, 5.0]})
    path = where.folder / f"{stem}.{'nc' if where.is_hdf5 else 'zarr'}"
    if where.is_hdf5:
        data.to_netcdf(path, encoding={"time": encoding})
    else:
        data.to_zarr(path, zarr_format=2, encoding={"time": encoding})
    return path


def source(where, name, *times, **encoding):
    paths = [write(where, f"{name}{k}", time, **encoding) for k, time in enumerate(times)]
    return where.open(paths, name)


def warning_of(*sources):
    with pytest.warns(stoker.StokerWarning) as caught:
        joined = stoker.join(sources)
    (only,) = caught
    assert joined[1]["z"].tolist() == sources[0][1]["z"].tolist()
    return str(only.message)


def test_another_year_is_named_once(anywhere):
    z, t = source(anywhere, "z", steps("2015")), source(anywhere, "t", steps("2017"))
    said = warning_of(z, pickle.loads(pickle.dumps(t)), t.select({"u": "t"}))
    places = [said.index(x) for x in ("2015-01-01T00:00:00", "z0.", "2017-01-01T00:00:00", "t0.")]
    assert places == sorted(places)
    assert "subset()" in said


def test_later_files_are_compared_however_they_are_cut(local):
    z = source(local, "z", np.r_[steps("2015"), steps("2016"), steps("2017")])
    t = source(local, "t", steps("2015"), steps("2017"), steps("2016"))
    for change in (lambda x: x, lambda x: x.subset(slice(2, None)), lambda x: x.grouped(ends=[12])):
        said = warning_of(change(z), change(t))
        assert all(x in said for x in ("2016-01-01T00", "row 4", "2017-01-01T00", "t1.", "row 0"))
    stoker.join([z.subset(slice(4)), t.subset(slice(4))])
    assert "t1." in warning_of(stoker.join([z, stoker.Arrays({"n": np.arange(12)})]), t)
    assert "t1." in warning_of(stoker.concat([z, z]), stoker.concat([t, t]))


def test_a_whole_step_counts_but_less_and_other_units_do_not(local):
    time = steps("2015")
    z = source(local, "z", time, units="hours since 1900-01-01")
    same = source(local, "s", time, units="days since 2014-03-01", dtype="f8")
    stoker.join([z, same, source(local, "m", *(time + 3 * HOUR).reshape(4, 1))])
    assert "2015-01-01T06:00:00" in warning_of(z, source(local, "t", time + 6 * HOUR))


def test_months_may_be_stamped_at_either_end(local):
    months = np.arange("2015-01", "2016-02", dtype="M8[M]").astype("M8[ns]")
    z = source(local, "z", months[:-1])
    stoker.join([z, source(local, "e", months[1:] - 24 * HOUR)])
    assert "2015-02-01" in warning_of(z, source(local, "t", months[1:]))


def test_shifts_and_maps_are_meant(local):
    z, t = source(local, "z", steps("2015")), source(local, "t", steps("2015"))
    stoker.join([z.subset(slice(-1)), t.subset(slice(1, None))])
    land, soil = source(local, "l", steps("1979", 1)), source(local, "s", steps("1990", 1))
    stoker.join([land, soil])
    assert len(stoker.join([z, land.subset([0] * 4), soil.subset([0] * 4)])) == 4


def test_a_models_calendar_is_compared_only_with_itself(local):
    def model(name, since):
        units = {"units": f"days since {since}", "calendar": "noleap"}
        return source(local, name, xr.Variable("time", np.arange(4), units))

    z = model("z", "2015-01-01")
    assert "0 'days since 2017-01-01' (noleap calendar)" in warning_of(z, model("t", "2017-01-01"))
    stoker.join([z, model("s", "2015-01-01"), source(local, "r", steps("2015"))])


def test_requests_are_bounded_and_none_are_added_without_dates(remote, monkeypatch):
    def requests(*sources):
        before = len(remote.server.requests)
        stoker.join(sources)
        return len(remote.server.requests) - before

    monkeypatch.setattr(timeline, "_MOST_FILES", 2)
    years = [steps(str(year)) for year in range(2010, 2015)]
    few = requests(*(source(remote, name, *years[:2]) for name in "ab"))
    assert 0 < requests(*(source(remote, name, *years) for name in "cd")) <= few
    monkeypatch.setattr(timeline, "_read_times", lambda _: pytest.fail("times were read"))
    undated = requests(*(source(remote, name, np.arange(4)) for name in "ef"))
    monkeypatch.setattr("stoker.sources.ops.joins.warn_of_other_times", lambda _: None)
    assert undated == requests(*(source(remote, name, np.arange(4)) for name in "gh"))
