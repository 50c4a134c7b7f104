"""What a batch costs beside its data: Python's time, the GIL, and the wait for the first one."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import stoker
from benchmarks import measure
from benchmarks.datasets import photo_like, write_cifar, write_hdf5
from benchmarks.suites import cifar
from benchmarks.threads import epochs
from stoker.native.compile import Kernel
from stoker.prefetch.work_queue import WorkQueue

_FIRST_BATCH = """
import sys, stoker
from stoker import transforms as T
steps = [T.RandomCrop(32, padding=4), T.RandomHorizontalFlip(), T.ToFloat(), T.Normalize(.5, .25)]
next(iter(stoker.Loader(stoker.Cifar(sys.argv[1]), 512, shuffle=True, transform={"image": steps})))
print(flush=True)
"""


def run(folder: Path) -> None:
    _small_batches()
    data = write_cifar(folder / "cifar")
    photos = photo_like(40_000)
    plain = write_hdf5(folder / "plain", np.ones((200_000, 256), np.float32))
    gzip = write_hdf5(folder / "gzip", photos, chunks=(64, 3, 32, 32), compression=4)
    loaders = {
        "cifar": cifar.make_loader(data),
        "h5-plain": stoker.Loader(stoker.HDF5(plain), 512, shuffle=True),
        "h5-gzip, cached": stoker.Loader(stoker.HDF5(gzip), 512, shuffle=True),
        "h5-gzip, streaming": stoker.Loader(
            stoker.HDF5(gzip), 512, shuffle=True, memory=photos.nbytes // 4
        ),
    }
    print("\nMicroseconds for which a batch holds the GIL")
    for name, loader in loaders.items():
        measure.verdict(name, _gil_seconds(loader) * 1e6, at_most=50)

    print("\nSeconds from the start of the process to the first cifar batch")
    measure.first_batch(_FIRST_BATCH, data, folder / "kernels", limits=(6, 1.5))


def _small_batches() -> None:
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    arrays = {"data": np.zeros((20_000, 16), np.float32), "label": np.zeros(20_000, np.int64)}
    theirs = DataLoader(TensorDataset(*map(torch.from_numpy, arrays.values())), 8, shuffle=True)
    contenders = {
        "Stoker, as tensors": epochs(
            stoker.Loader(stoker.Arrays(arrays), 8, shuffle=True, output="torch")
        ),
        "DataLoader with no workers": lambda: sum(len(labels) for _, labels in theirs),
    }
    ours, others = measure.race("Batches of 8", contenders).values()
    measure.verdict("time per batch, as a share of DataLoader's", others / ours, at_most=0.5)


def _gil_seconds(loader: stoker.Loader) -> float:
    """The processor time of the consumer and of workers' Python, less calls that drop the GIL."""
    spent = {"with": [], "without": []}

    def timed(function: Callable[..., Any], kind: str) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            start = time.thread_time()
            result = function(*arguments, **options)
            spent[kind].append(time.thread_time() - start)
            return result

        return call

    epochs(loader)()
    with (
        mock.patch.object(WorkQueue, "serve", timed(WorkQueue.serve, "with")),
        mock.patch.object(Kernel, "without_gil", timed(Kernel.without_gil, "without")),
    ):
        batches = timed(lambda: sum(1 for _ in range(10) for _ in loader), "with")()
    return (sum(spent["with"]) - sum(spent["without"])) / batches
