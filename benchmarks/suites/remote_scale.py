"""The suite `remote` with ten times the data and `memory`, beside what limits it."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import stoker
from benchmarks import measure
from benchmarks.suites.remote import LOCAL, NBYTES, make_loader, open_rows, store_of, write_data
from benchmarks.suites.zarr import mixing_memory
from benchmarks.threads import beside_python, epochs
from stoker.sources.source import view_of
from tests.servers.nginx import Nginx

_REQUESTS_AT_ONCE = 512
_OBSTORE = "Limit: obstore alone"


def run(folder: Path) -> None:
    warnings.simplefilter("ignore", stoker.StokerWarning)
    write_data(folder, 1)
    write_data(folder, 10)
    for delay in (0.03, 0.1):
        with Nginx(folder, delay) as server:
            zarr_memory = 10 * mixing_memory(open_rows(folder / "plain.zarr", server.url))
            for name in ("plain10.zarr", "sharded10.zarr", "h510"):
                memory = 10 * NBYTES // 4 if name == "h510" else zarr_memory
                _race_limits(f"{name} at {delay * 1000:.0f} ms", server, folder / name, memory)


def _race_limits(title: str, server: Nginx, path: Path, memory: int) -> None:
    source = open_rows(path, server.url)
    epoch = epochs(make_loader(source, memory))
    contenders = {
        "Stoker": epoch,
        LOCAL: epochs(make_loader(open_rows(path), memory)),
        _OBSTORE: _obstore_alone(server, source),
        "Stoker, while Python runs flat out": beside_python(epoch),
        "Stoker, one worker, undisturbed": epochs(make_loader(source, memory, threads=1)),
    }
    ours, local, alone, busy, calm = measure.race(title, contenders, rounds=3).values()
    measure.verdict("share of the lower limit", ours / min(local, alone), at_least=0.8)
    measure.verdict("beside Python, share of one worker", busy / calm, at_least=0.6)


def _obstore_alone(server: Nginx, source: stoker.Source) -> measure.Contender:
    """Each chunk of the rows in one request, in random order. Nothing is decoded."""
    store, pool, chunks = store_of(server), ThreadPoolExecutor(_REQUESTS_AT_ONCE), []
    for part in view_of(source).layout("data").members[0].column.parts:
        for number, offset, size, _ in part.index.chunks.tolist():
            key = part.index.objects.name(number).removeprefix(f"{server.endpoint}/")
            chunks.append((key, offset, size if size > 0 else part.chunk_bytes + 4096))
    chunks = [chunks[k] for k in np.random.default_rng(0).permutation(len(chunks))]

    def get(chunk: tuple[str, int, int]) -> bool:
        return bool(len(store.get_range(chunk[0], start=chunk[1], length=chunk[2])))

    return lambda: sum(pool.map(get, chunks)) / len(chunks) * len(source)
