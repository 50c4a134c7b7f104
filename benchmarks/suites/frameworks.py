"""What each framework's adapter adds to a batch, and whether it copies."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import stoker
from benchmarks import measure
from stoker import transforms as T

_BATCH_SIZE, _STEPS, _ROUNDS = 16, 1000, 15
_SOURCE = stoker.Arrays(
    {
        "x": np.ones((_BATCH_SIZE * _STEPS, 64), np.float32),
        "label": np.ones(_BATCH_SIZE * _STEPS, np.int64),
    }
)

# Takes a plain loader, and gives the function that starts one of the adapter's epochs.
Adapter = Callable[[stoker.Loader], Callable[[], Iterable[Any]]]


def run(folder: Path) -> None:
    print("\nMicroseconds that an adapter adds to a batch of two fields", flush=True)
    # A process has one Keras back end, and JAX's devices are fixed as it starts.
    for backend in ("torch", "jax"):
        settings = {"KERAS_BACKEND": backend, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
        settings |= {"KERAS_HOME": str(folder), "ACCELERATE_USE_CPU": "true"}
        saved = folder / f"{backend}.json"
        command = [sys.executable, "-m", __name__, saved]
        subprocess.run(command, env=os.environ | settings, check=True)
        measure.figures |= json.loads(saved.read_text())


def _torch_adapters() -> dict[str, Adapter]:
    import accelerate

    return {
        'output="torch"': lambda loader: loader.replace(output="torch").__iter__,
        "as_dataloader()": lambda loader: loader.as_dataloader().__iter__,
        "as_dataloader(), after prepare": lambda loader: (
            accelerate.Accelerator().prepare(loader.as_dataloader()).__iter__
        ),
        "as_keras(), on torch": _as_keras,
    }


def _jax_adapters() -> dict[str, Adapter]:
    import jax
    from jax.sharding import Mesh, NamedSharding, PartitionSpec

    rows = NamedSharding(Mesh(np.array(jax.devices()), ("rows",)), PartitionSpec("rows"))
    return {
        'output="jax"': lambda loader: loader.replace(output="jax").__iter__,
        "a Sharding over four devices": lambda loader: loader.replace(device=rows).__iter__,
        "as_keras(), on JAX": _as_keras,
    }


def _as_keras(loader: stoker.Loader) -> Callable[[], Iterable[Any]]:
    data = loader.as_keras()

    def epoch() -> Iterator[Any]:
        data.on_epoch_begin()
        yield from map(data.__getitem__, range(data.num_batches))
        data.on_epoch_end()

    return epoch


def _added_seconds(adapter: Adapter) -> float:
    """The consumer's processor time, less that for NumPy batches in the epoch before."""
    plain = stoker.Loader(_SOURCE, _BATCH_SIZE, shuffle=True)
    adapted = adapter(plain.replace())

    def seconds(epoch: Callable[[], Iterable[Any]]) -> float:
        start = time.thread_time()
        count = sum(1 for _ in epoch())
        return (time.thread_time() - start) / count

    return statistics.median(-seconds(plain.__iter__) + seconds(adapted) for _ in range(_ROUNDS))


def _copies(adapter: Adapter) -> bool:
    """Whether "x" arrives anywhere but in the memory that a worker filled."""
    filled = []

    def note(batch: dict[str, Any]) -> dict[str, Any]:
        filled.append(batch["x"])
        return batch

    loader = stoker.Loader(
        _SOURCE.subset(slice(_BATCH_SIZE)), _BATCH_SIZE, transform=[T.MapBatch(note)]
    )
    (batch,) = adapter(loader)()
    x = batch[0] if isinstance(batch, tuple) else batch["x"]
    pieces = [shard.data for shard in x.addressable_shards] if hasattr(x, "sharding") else [x]
    return not all(np.shares_memory(np.from_dlpack(piece), filled[-1]) for piece in pieces)


if __name__ == "__main__":
    adapters = _jax_adapters() if os.environ["KERAS_BACKEND"] == "jax" else _torch_adapters()
    for name, adapter in adapters.items():
        measure.verdict(name, _added_seconds(adapter) * 1e6, at_most=30)
        measure.verdict("  copies", _copies(adapter), at_most=0)
    Path(sys.argv[1]).write_text(json.dumps(measure.figures))
