"""What one training machine gets: the rate from 1 thread to all, and a network's steps a second.

It makes its own data. With an NVIDIA GPU the network is ResNet-50; without one it is a tiny
network on the processor, which only shows that the run works.
"""

import itertools
import math
import shutil
import statistics
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import torch

import stoker
from benchmarks import measure, pillow_peer, resnet
from benchmarks.datasets import photo_like, write_cifar, write_repeated
from benchmarks.suites import cifar, jpeg
from stoker.prefetch.pool import usable_cores

STOKER, PEER, READY = "Stoker", "DataLoader with Pillow", "Limit: a tensor that is there already"

_Batches = Iterable[tuple[torch.Tensor, torch.Tensor]]


class Size(NamedTuple):
    """How much is run."""

    blocks: tuple[int, ...] = resnet.RESNET_50
    width: int = 64
    batch_size: int = 256
    # Each turn is an epoch. Its start is not timed, since a real epoch has thousands of steps.
    untimed_steps: int = 32
    timed_steps: int = 128
    rounds: int = 3
    gzip_rows: int = 200_000
    seconds: float = 2  # For each point of the curve.


SMALL = Size((1, 1), 8, 16, 2, 8, rounds=3, gzip_rows=40_000, seconds=0.5)
_LARGE_CARD_BYTES = 20 * 10**9
# A fixed `memory` for the gzip rows would cap the threads that have work, and so the curve.
_LEAST_MEMORY, _MEMORY_FOR_A_THREAD = 150 * 10**6, 10 * 10**6
_ROW_BYTES = 3 * 32 * 32
# They feed any one card. More would have most of a turn's batches ready before it is timed.
_MOST_WORKERS = 32


def run(folder: Path) -> None:
    device, size = torch.device("cpu"), SMALL
    if torch.cuda.is_available():
        device, card = torch.device("cuda", 0), torch.cuda.get_device_properties(0)
        size = Size() if card.total_memory > _LARGE_CARD_BYTES else Size(batch_size=64)
        torch.backends.cudnn.benchmark = True
        print(f"ResNet-50 on {card.name}")
    else:
        print(
            "PyTorch finds no NVIDIA GPU, so a tiny network shares the processor with the loaders"
        )
    torch.set_num_threads(1)  # Its idle threads spin, on the cores that the loaders need.
    photos = jpeg.write_workload(folder / "jpeg", sorted(jpeg.REAL_PHOTOS.glob("*/*")))
    scaling(folder, photos, size)
    training(photos, size, device)


def scaling(folder: Path, photos: Path, size: Size) -> None:
    """On the host, to a consumer that does nothing."""
    records, rows = write_cifar(folder / "cifar"), _write_gzip(folder / "rows.h5", size.gzip_rows)
    workloads = {
        "jpeg": lambda **x: jpeg.make_loader(photos, **x),
        "h5-gzip": lambda **x: streamed_loader(rows, size.gzip_rows, **x),
        "cifar": lambda **x: cifar.make_loader(records, **x),
    }
    cores = usable_cores()
    counts = [1 << power for power in range((cores - 1).bit_length())] + [cores]
    for name, make in workloads.items():
        print(f"\n{name}, samples a second", flush=True)
        rates = []
        for threads in counts:
            with make(threads=threads, loop=True) as loader:
                rates.append(_steady_rate(loader, size.seconds))
            label = f"{threads} thread{'s' * (threads > 1)}"
            print(f"  {label:<48}{rates[-1]:>16,.1f} /s  {rates[-1] / rates[0]:5.1f} times one")


def streamed_loader(path: Path, rows: int, threads: int, **options: object) -> stoker.Loader:
    """Over the file's `rows`, as many times as make four times `memory`."""
    memory = max(threads * _MEMORY_FOR_A_THREAD, _LEAST_MEMORY)
    source = stoker.HDF5([path] * math.ceil(4 * memory / (rows * _ROW_BYTES)))
    return stoker.Loader(source, 512, shuffle=True, memory=memory, threads=threads, **options)


def training(photos: Path, size: Size, device: torch.device) -> dict[str, float]:
    steps, workers = size.untimed_steps + size.timed_steps, min(usable_cores(), _MOST_WORKERS)
    source = stoker.ImageFolder(photos)
    loader = stoker.Loader(
        source.subset(np.arange(steps * size.batch_size) % len(source)),
        size.batch_size,
        shuffle=True,
        transform={"image": jpeg.TRANSFORMS},
        device=str(device),
        output="torch",
        as_tuple=True,
    )
    ready = tuple(tensor.clone() for tensor in next(iter(loader)))
    feeds: dict[str, _Batches] = {STOKER: loader, READY: [ready] * steps}
    if shutil.disk_usage("/dev/shm").free > pillow_peer.shared_bytes(size.batch_size, workers):
        feeds[PEER] = pillow_peer.PillowBatches(photos, size.batch_size, steps, workers, device)
    else:
        print(f"\n{PEER} is left out: /dev/shm is too small for its batches")

    step = resnet.training_step(size.blocks, size.width, device)
    finish = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    turns = [
        {name: _step_rate(step, feed, size, finish) for name, feed in feeds.items()}
        for _ in range(size.rounds)
    ]
    rates = {name: statistics.median(turn[name] for turn in turns) for name in feeds}
    measure.report(f"Training steps on JPEG files, batch {size.batch_size}", rates)
    if device.type == "cuda":
        measure.verdict("share of the limit", rates[STOKER] / rates[READY], at_least=0.98)
    loader.close()
    return rates


def _write_gzip(path: Path, rows: int) -> Path:
    with h5py.File(path, "w") as file:
        write_repeated(file, "data", (rows, 3, 32, 32), np.split(photo_like(1024), 16))
        file["label"] = np.arange(rows)
    return path


def _steady_rate(endless: stoker.Loader, seconds: float) -> float:
    batches = iter(endless)

    def batch() -> int:
        return len(next(batches)["label"])

    batch()  # It may compile.
    measure._rate(batch, seconds / 4)
    return measure._rate(batch, seconds)


def _step_rate(
    step: Callable[..., None], feed: _Batches, size: Size, finish: Callable[[], None]
) -> float:
    batches = iter(feed)
    for batch in itertools.islice(batches, size.untimed_steps):
        step(*batch)
    finish()
    start = time.perf_counter()
    for batch in batches:
        step(*batch)
    finish()
    return size.timed_steps / (time.perf_counter() - start)
