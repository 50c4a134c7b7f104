"""Opens files at the test server's URLs, and compares them with the local copies."""

import numpy as np

import stoker
from stoker.sources.source import view_of
from tests.sources.formats.hdf5.support import assert_same, epoch, opened

LATEST = {"libver": "latest"}


def noise(shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def urls(server, paths):
    return [server.url(x) for x in paths] if isinstance(paths, list) else server.url(paths)


def remote(server, paths, *arguments, **options):
    options["storage_options"] = server.storage_options
    return stoker.HDF5(urls(server, paths), *arguments, **options)


def sent(server):
    return sum(request.sent for request in server.requests)


def digest(source):
    return view_of(source).table.digest


def assert_like_local(server, paths, *arguments, expected=None, **options):
    """The values, by default the local source's, and the same warnings and digest."""
    local, local_warnings = opened(paths, *arguments, **options)
    options["storage_options"] = server.storage_options
    source, warnings = opened(urls(server, paths), *arguments, **options)
    # Only local files are searched for missing values.
    named = {x.replace(str(server.folder), server.endpoint) for x in local_warnings}
    assert {x for x in warnings if "moments()" not in x} == {
        x for x in named if "moments()" not in x
    }
    assert source.fields == local.fields
    with stoker.Loader(source, 64, shuffle=True, ids=True) as loader:
        found = epoch(loader)
    np.testing.assert_array_equal(np.sort(found["_id"]), np.arange(len(local)))
    for name in local.fields:
        values = local.column(name) if expected is None else expected[name]
        assert_same(found[name], values[found["_id"]])
        np.testing.assert_array_equal(source[-1][name], values[-1])
    assert digest(source) == digest(local)
    return source
