import pytest

from tests.sources.formats.conventions.support import Format


@pytest.fixture(params=["hdf5", "zarr3"])
def local(request, tmp_path):
    return Format(request.param, tmp_path)


@pytest.fixture(params=["hdf5", "zarr2"])
def remote(request, tmp_path, http_server):
    return Format(request.param, tmp_path, http_server)


@pytest.fixture(params=["hdf5", "zarr3", "hdf5 at a URL", "zarr2 at a URL"])
def anywhere(request, tmp_path):
    name, _, where = request.param.partition(" ")
    return Format(name, tmp_path, request.getfixturevalue("http_server") if where else None)
