"""The folder above a specimen's, as a server on loopback gives it."""

import functools

from tests.servers.http_server import HttpServer


@functools.cache
def _server(root):
    return HttpServer(root).__enter__()  # It ends with the process.


def locate(path, folder, is_remote):
    """The argument for a source, and its options."""
    if not is_remote:
        return path, {}
    server = _server(folder.parent)
    server.requests.clear()
    return server.s3_url(path), {"storage_options": server.storage_options}
