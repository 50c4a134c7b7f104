"""Local Zarr stores, beside TensorStore. Each epoch opens the store anew.

zarr-rows: 40,000 CIFAR images in 64-row chunks of zstd 3, plain or in shards,
in batches of 512 with 256 chunks mixed at once. zarr-weather: four float32 (2000, 128, 256) fields
in Blosc LZ4; two steps and the next, in batches of 16, with 300 MB of memory.
"""

import bisect
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import numcodecs
import numpy as np
import zarr

import stoker
from benchmarks import measure, tensorstore_peers
from benchmarks.datasets import cifar_images, write_zarr_rows, write_zarr_weather
from benchmarks.threads import epochs, on_all_cores
from stoker.loader.budget import mixed_groups
from stoker.loader.order.memory_plan import MemoryPlanner
from stoker.sources.source import view_of

BATCH, FIELDS = 512, ["data", "label"]
STOKER, PEER, LIMIT = "Stoker", tensorstore_peers.NAME, "Limit: the codec alone"
_WEATHER = ["u", "v", "t", "z"]


def run(folder: Path) -> None:
    warnings.simplefilter("ignore", stoker.StokerWarning)
    data = cifar_images(40_000)
    for name in ("plain", "sharded"):
        store = write_zarr_rows(folder / f"{name}.zarr", data, sharded=name == "sharded")
        limit = _codec_alone(numcodecs.Zstd(), [folder / "plain.zarr" / "data"])
        race_rows(f"zarr-rows, {name}", store, at_least=3, limit=limit)
    race_weather(write_zarr_weather(folder / "weather.zarr", _WEATHER), _WEATHER)


def race_rows(
    title: str, store: Path | str, at_least: float, limit: measure.Contender | None = None
) -> None:
    memory = mixing_memory(stoker.Zarr(store, FIELDS))
    contenders = {
        STOKER: with_opening(lambda: stoker.Zarr(store, FIELDS), memory),
        PEER: tensorstore_peers.rows(store, BATCH),
        **({LIMIT: limit} if limit else {}),
    }
    ours, theirs, *_ = measure.race(f"{title}, memory {memory // 10**6} MB", contenders).values()
    measure.verdict("times TensorStore", ours / theirs, at_least=at_least)


def race_weather(store: Path, names: list[str]) -> None:
    def epoch() -> float:
        frames = stoker.Zarr(store, names).select({"state": names})
        pairs = frames.windows({"x": ("state", [-1, 0]), "y": ("state", 1)})
        return epochs(stoker.Loader(pairs, 16, shuffle=True, memory="300MB"), "y")()

    contenders = {
        STOKER: epoch,
        PEER: tensorstore_peers.weather(store, names, 16),
        LIMIT: _codec_alone(numcodecs.Blosc(), [store / name for name in names]),
    }
    ours, theirs, _ = measure.race("zarr-weather", contenders).values()
    measure.verdict("times TensorStore", ours / theirs, at_least=2.5)


def _codec_alone(codec: numcodecs.abc.Codec, arrays: list[Path]) -> measure.Contender:
    """Chunks that lie in memory are decoded into one buffer for each thread."""
    array = zarr.open_array(arrays[0], mode="r")
    chunks = [x.read_bytes() for path in arrays for x in (path / "c").rglob("*") if x.is_file()]

    def decode(share: Sequence[bytes]) -> int:
        out = np.empty(array.chunks, array.dtype)
        for chunk in share:
            codec.decode(chunk, out)
        return len(share)

    epoch = on_all_cores(decode, lambda: chunks)
    return lambda: epoch() / len(chunks) * array.shape[0]


def with_opening(open_source: Callable[[], stoker.Source], memory: int) -> measure.Contender:
    return lambda: epochs(stoker.Loader(open_source(), BATCH, shuffle=True, memory=memory))()


def mixing_memory(source: stoker.Source) -> int:
    """The least memory with which the window mixes as many chunks as the peer does."""
    batch_bytes = BATCH * sum(field.nbytes for field in source.fields.values())
    planner = MemoryPlanner(view_of(source), BATCH, batch_bytes, shuffle=True)

    def suffices(memory: int) -> bool:
        groups = planner.divide(memory).streaming
        return groups is None or mixed_groups(groups) >= tensorstore_peers.MIXED_CHUNKS

    sizes = range(30 * 10**6, 10**9, 10**6)
    return sizes[bisect.bisect(sizes, False, key=suffices)]
