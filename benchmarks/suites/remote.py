"""zarr-rows and h5-gzip through nginx on loopback, which delays each request.

The server shares the cores with the loader. With ten times the data, `memory` is ten times too.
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
from benchmarks.threads import beside_python, epochs
from stoker.io.storage import Storage
from stoker.sources.source import view_of
from tests.servers.http_server import HttpServer
from tests.servers.nginx import Nginx

_ROWS = 40_000
_REQUESTS_AT_ONCE = 512
_BLOCK_BYTES = 8 << 20
_LOCAL, _OBSTORE = "Stoker, local", "Limit: obstore alone"

# Gives the URL of a path, or else the path itself.
Place = Callable[[Path], Any]


def run(folder: Path) -> None:
    warnings.simplefilter("ignore", stoker.StokerWarning)
    nbytes = _ROWS * 3 * 32 * 32
    write_data(folder, 1)
    small(folder, nbytes)
    write_data(folder, 10)
    large(folder, nbytes)


def write_data(folder: Path, times: int) -> None:
    data, suffix = np.tile(photo_like(_ROWS), (times, 1, 1, 1)), f"{times}" * (times > 1)
    write_hdf5(folder / f"h5{suffix}", data, chunks=(64, 3, 32, 32), compression=4)
    data = cifar_images(_ROWS * times)
    for name in ("plain", "sharded"):
        write_zarr_rows(folder / f"{name}{suffix}.zarr", data, sharded=name == "sharded")


def small(folder: Path, nbytes: int) -> None:
    with Nginx(folder, 0.03) as server:
        for name in ("plain", "sharded"):
            race_rows(f"zarr-rows at 30 ms, {name}", server.url(f"{name}.zarr"), at_least=1.25)
        _race_hdf5(server, folder / "h5", nbytes // 4)
    _count_requests(folder)
    _count_round_trips(folder)


def large(folder: Path, nbytes: int) -> None:
    for delay in (0.03, 0.1):
        with Nginx(folder, delay) as server:
            zarr_memory = 10 * mixing_memory(_open(folder / "plain.zarr", server.url))
            for name in ("plain10.zarr", "sharded10.zarr", "h510"):
                memory = 10 * nbytes // 4 if name == "h510" else zarr_memory
                _race_limits(f"{name} at {delay * 1000:.0f} ms", server, folder / name, memory)


def _open(path: Path, place: Place = Path, **options: Any) -> stoker.Source:
    if path.suffix == ".zarr":
        return stoker.Zarr(place(path), FIELDS, **options)
    return stoker.HDF5([place(x) for x in sorted(path.iterdir())], **options)


def _loader(source: stoker.Source, memory: int, **options: Any) -> stoker.Loader:
    return stoker.Loader(source, BATCH, shuffle=True, memory=memory, **options)


def _race_hdf5(server: Nginx, folder: Path, memory: int) -> None:
    paths, store = sorted(folder.iterdir()), _store(server)
    keys, pool = [f"{folder.name}/{x.name}" for x in paths], ThreadPoolExecutor(len(paths))

    def download_then_h5py() -> float:
        files = pool.map(lambda key: io.BytesIO(store.get(key).bytes()), keys)
        return h5py_peers.caffe_way(list(files), BATCH)()

    def h5py_in_blocks() -> float:
        files = [Storage().locate(server.url(x)).file().open(_BLOCK_BYTES) for x in paths]
        return h5py_peers.caffe_way(files, BATCH)()

    contenders = {
        "Stoker, opening included": with_opening(lambda: _open(folder, server.url), memory),
        "Stoker, once it is open": epochs(_loader(_open(folder, server.url), memory)),
        _LOCAL: epochs(_loader(_open(folder), memory)),
        "Download, then h5py": download_then_h5py,
        "h5py with 8 MiB blocks": h5py_in_blocks,
    }
    opening, opened, local, *peers = measure.race("h5-gzip at 30 ms", contenders).values()
    measure.verdict("opening included, times the best peer", opening / max(peers), at_least=1.5)
    measure.verdict("once it is open, share of the local rate", opened / local, at_least=0.6)


def _race_limits(title: str, server: Nginx, path: Path, memory: int) -> None:
    source = _open(path, server.url)
    epoch = epochs(_loader(source, memory))
    contenders = {
        "Stoker": epoch,
        _LOCAL: epochs(_loader(_open(path), memory)),
        _OBSTORE: _obstore_alone(server, source),
        "Stoker, while Python runs flat out": beside_python(epoch),
        "Stoker, one worker, undisturbed": epochs(_loader(source, memory, threads=1)),
    }
    ours, local, alone, busy, calm = measure.race(title, contenders, rounds=3).values()
    measure.verdict("share of the lower limit", ours / min(local, alone), at_least=0.8)
    measure.verdict("beside Python, share of one worker", busy / calm, at_least=0.6)


def _store(server: Nginx) -> HTTPStore:
    return HTTPStore(server.endpoint, client_options={"allow_http": True})


def _obstore_alone(server: Nginx, source: stoker.Source) -> measure.Contender:
    """Each chunk of the rows in one request, in random order. Nothing is decoded."""
    store, pool, chunks = _store(server), ThreadPoolExecutor(_REQUESTS_AT_ONCE), []
    for part in view_of(source).layout("data").members[0].column.parts:
        for number, offset, size, _ in part.index.chunks.tolist():
            key = part.index.objects.name(number).removeprefix(f"{server.endpoint}/")
            chunks.append((key, offset, size if size > 0 else part.chunk_bytes + 4096))
    chunks = [chunks[k] for k in np.random.default_rng(0).permutation(len(chunks))]

    def get(chunk: tuple[str, int, int]) -> bool:
        return bool(len(store.get_range(chunk[0], start=chunk[1], length=chunk[2])))

    return lambda: sum(pool.map(get, chunks)) / len(chunks) * len(source)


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
                    _open(folder / name, server.url, cache=cache)
                counts.append(trips.count)
            measure.verdict(
                f"{name}, again with a cache (at first {counts[0]})", counts[1], at_most=2
            )
