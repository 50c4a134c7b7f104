"""What a batch costs beside its data: Python's time, and the wait for the first one."""

from pathlib import Path

import numpy as np

import stoker
from benchmarks import measure
from benchmarks.datasets import write_cifar
from benchmarks.threads import epochs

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
    print("\nSeconds from the start of the process to the first cifar batch")
    measure.first_batch(_FIRST_BATCH, data, folder / "kernels", limits=(3, 1.5))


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
