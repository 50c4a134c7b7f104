"""Each reference does what that project's own Dataset does."""

from pathlib import Path

import h5py
import numpy as np
import xarray

from tests.sources.real_jobs import files
from tests.sources.real_jobs.support import (
    assert_each_once,
    cook,
    kept_and_streamed,
    kept_in_place_and_streamed,
    two_epochs,
)


def channels_until_2016(levels, surface):
    state = xarray.concat([levels.sel(level=[500, 850]), surface.expand_dims(level=[0])], "level")
    return state.sel(time=slice(None, "2016")).transpose("time", "level", ...).values


def forecasts(state, land):
    state = state.astype(np.float32)
    steps = range(1, len(state) - 1)
    return [{"x": state[t - 1 : t + 1], "y": state[t + 1], "land": land.values} for t in steps]


@kept_and_streamed("500kB")
def test_weatherbench(memory):
    files.weatherbench()
    parts = [xarray.load_dataset(x, engine="h5netcdf") for x in Path("era5").rglob("*.nc")]
    era5 = xarray.combine_by_coords(parts).isel(lat=slice(4, 12), lon=slice(8, 24))
    state = channels_until_2016(era5.z, era5.t2m).astype(np.float64)
    state = (state - state.mean((0, 2, 3), keepdims=True)) / state.std((0, 2, 3), keepdims=True)
    loader = cook("Weather from a file for each variable", memory, 2)["loader"]
    assert_each_once(two_epochs(loader, memory), forecasts(state, era5.lsm), atol=1e-4)


@kept_and_streamed("500kB")
def test_weatherbench_2(memory):
    files.weatherbench_2()
    era5 = xarray.open_zarr("era5.zarr", chunks=None)
    era5 = era5.isel(longitude=slice(8, 24), latitude=slice(4, 12))
    state = channels_until_2016(era5.geopotential, era5["2m_temperature"])
    expected = forecasts((state - np.load("mean.npy")) / np.load("std.npy"), era5.land_sea_mask)
    loader = cook("Weather from one store", memory, 2)["loader"]
    assert_each_once(two_epochs(loader, memory), expected, atol=1e-3)


def well_samples(inputs=4, outputs=1):
    for path in sorted(Path("well").iterdir()):
        with h5py.File(path) as file:
            groups = [file[f"t{order}_fields"] for order in range(3)]
            fields = [group[name][:] for group in groups for name in group.attrs["field_names"]]
            channels = np.concatenate([x.reshape(*x.shape[:4], -1) for x in fields], axis=-1)
            for trajectory in channels:
                for t in range(inputs, len(trajectory) - outputs + 1):
                    yield {
                        "input": trajectory[t - inputs : t],
                        "output": trajectory[t : t + outputs],
                        "tcool": file["scalars/tcool"][()],
                    }


@kept_in_place_and_streamed("1800kB")
def test_the_well(compression, memory):
    files.the_well(compression)
    loader = cook("Simulated trajectories", memory, 4)["loader"]
    assert_each_once(two_epochs(loader, memory, compression), list(well_samples()))
