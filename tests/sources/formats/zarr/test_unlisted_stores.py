"""A store that changes after opening, on a server that cannot list it."""

import os
import pickle
import shutil
import time

import numpy as np
import pytest
import zarr

import stoker

VALUES = np.arange(1, 65).reshape(16, 4)
LAYOUTS = {
    "v3": {"zarr_format": 3},
    "v2": {"zarr_format": 2},
    "plain": {"compressors": None},
    "text": {"dtype": str},
}


def write(path, values, **layout):
    array = zarr.create_array(
        path, name="x", shape=(16, 4), chunks=(2, 4), overwrite=True, **{"dtype": int} | layout
    )
    array[:] = values.astype(layout.get("dtype", int))


def date_ahead(path):
    """HTTP gives times in whole seconds, and the test shall not wait for the next."""
    for file in path.rglob("*"):
        os.utime(file, (time.time() + 5,) * 2)


def opened(server):
    source = stoker.Zarr(server.url("a.zarr"), "x", storage_options=server.storage_options)
    return pickle.loads(pickle.dumps(source))


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("change", ["deleted", "replaced"])
def test_a_store_that_is_deleted_or_rewritten_is_an_error(http_server, layout, change):
    write(path := http_server.folder / "a.zarr", VALUES, **layout)
    source = opened(http_server)
    shutil.rmtree(path)
    if change == "replaced":
        write(path, -VALUES, **layout)
        date_ahead(path)
    for _ in range(2):
        with pytest.raises(stoker.DataError, match=f"was {change} after opening"):
            source[9]


def test_chunks_that_are_overwritten_under_the_same_metadata_are_an_error(http_server):
    write(path := http_server.folder / "a.zarr", VALUES)
    source = opened(http_server)
    np.testing.assert_array_equal(source[0]["x"], VALUES[0])
    zarr.open_array(path / "x")[:] = -VALUES
    date_ahead(path / "x" / "c")
    with pytest.raises(stoker.DataError, match="c/0/0 was replaced after opening"):
        source[9]


def test_a_clock_that_is_ahead_only_warns(http_server):
    write(path := http_server.folder / "a.zarr", VALUES)
    date_ahead(path)
    source = opened(http_server)
    with pytest.warns(stoker.StokerWarning, match="unless the server's clock is ahead"):
        np.testing.assert_array_equal([source[i]["x"] for i in range(16)], VALUES)
