"""zarr-rows and h5-gzip through nginx on loopback, which delays each request.

The server shares the cores with the loader.
"""

import functools
import io
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from obstore.store import HTTPStore

import stoker
from benchmarks import h5py_peers, measure, tensorstore_peers
from benchmarks.datasets import cifar_images, photo_like, write_hdf5, write_zarr_rows
from benchmarks.suites.zarr import BATCH, FIELDS, mixing_memory, race_rows, with_opening
from benchmarks.threads import epochs
from stoker.io.storage import Storage
from tests.servers.http_server import HttpServer
from tests.servers.nginx import Nginx

ROWS = 40_000
NBYTES = ROWS * 3 * 32 * 32
_BLOCK_BYTES = 8 << 20
LOCAL = "Stoker, local"

# Gives the URL of a path, or else the path itself.
Place = Callable[[Path], Any]


def run(folder: Path) -> None:
    warnings.simplefilter("ignore", stoker.StokerWarning)
    write_data(folder, 1)
    with Nginx(folder, 0.03) as server:
        for name in ("plain", "sharded"):
            race_rows(f"zarr-rows at 30 ms, {name}", server.url(f"{name}.zarr"), at_least=1.25)
        _race_hdf5(server, folder / "h5", NBYTES // 4)
    _count_requests(folder)
    _count_round_trips(folder)


def write_data(folder: Path, times: int) -> None:
    data, suffix = np.tile(photo_like(ROWS), (times, 1, 1, 1)), f"{times}" * (times > 1)
    write_hdf5(folder / f"h5{suffix}", data, chunks=(64, 3, 32, 32), compression=4)
    data = cifar_images(ROWS * times)
    for name in ("plain", "sharded"):
        write_zarr_rows(folder / f"{name}{suffix}.zarr", data, sharded=name == "sharded")


def open_rows(path: Path, place: Place = Path, **options: Any) -> stoker.Source:
    if path.suffix == ".zarr":
        return stoker.Zarr(place(path), FIELDS, **options)
    return stoker.HDF5([place(x) for x in sorted(path.iterdir())], **options)


def make_loader(source: stoker.Source, memory: int, **options: Any) -> stoker.Loader:
    return stoker.Loader(source, BATCH, shuffle=True, memory=memory, **options)


def _race_hdf5(server: Nginx, folder: Path, memory: int) -> None:
    paths, store = sorted(folder.iterdir()), store_of(server)
    keys, pool = [f"{folder.name}/{x.name}" for x in paths], ThreadPoolExecutor(len(paths))

    def download_then_h5py() -> float:
        files = pool.map(lambda key: io.BytesIO(store.get(key).bytes()), keys)
        return h5py_peers.caffe_way(list(files), BATCH)()

    def h5py_in_blocks() -> float:
        files = [Storage().locate(server.url(x)).file().open(_BLOCK_BYTES) for x in paths]
        return h5py_peers.caffe_way(files, BATCH)()

    contenders = {
        "Stoker, opening included": with_opening(lambda: open_rows(folder, server.url), memory),
        "Stoker, once it is open": epochs(make_loader(open_rows(folder, server.url), memory)),
        LOCAL: epochs(make_loader(open_rows(folder), memory)),
        "Download, then h5py": download_then_h5py,
        "h5py with 8 MiB blocks": h5py_in_blocks,
    }
    opening, opened, local, *peers = measure.race("h5-gzip at 30 ms", contenders).values()
    measure.verdict("opening included, times the best peer", opening / max(peers), at_least=1.5)
    measure.verdict("once it is open, share of the local rate", opened / local, at_least=0.6)


def store_of(server: Nginx) -> HTTPStore:
    return HTTPStore(server.endpoint, client_options={"allow_http": True})


def _count_requests(folder: Path) -> None:
    with Nginx(folder, 0.03, log=True) as server:
        url, counts = server.url("sharded.zarr"), []
        open_source = functools.partial(stoker.Zarr, url, FIELDS)
        ours = with_opening(open_source, mixing_memory(open_source()))
        print("\nOne epoch of sharded zarr-rows, opening included")
        for name, epoch in (("Stoker", ours), ("TensorStore", tensorstore_peers.rows(url, BATCH))):
            server.clear()
            epoch()
            counts.append((len(server.requests), sum(x.sent for x in server.requests)))
            print(f"  {name:<48}{counts[-1][0]:>16,} requests{counts[-1][1]:>16,} bytes")
    measure.verdict("requests, times TensorStore's", counts[0][0] / counts[1][0], at_most=1)
    measure.verdict("bytes, times TensorStore's", counts[0][1] / counts[1][1], at_most=1.1)


def _count_round_trips(folder: Path) -> None:
    print("\nRound trips to open")
    with HttpServer(folder) as server, tempfile.TemporaryDirectory() as cache:
        for name in ("plain.zarr", "sharded.zarr", "h5"):
            counts = []
            for _ in range(2):
                with server.round_trips() as trips:
                    open_rows(folder / name, server.url, cache=cache)
                counts.append(trips.count)
            measure.verdict(
                f"{name}, again with a cache (at first {counts[0]})", counts[1], at_most=2
            )
