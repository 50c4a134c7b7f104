"""The training example on real CIFAR-10: how long it waits, and what the shuffle window costs."""

import contextlib
import io
import statistics
from pathlib import Path

import h5py
import numpy as np
import torch

import stoker
from benchmarks import measure
from benchmarks.datasets import REAL_CIFAR
from examples import train_cifar
from stoker.loader.budget import mixed_groups
from stoker.loader.order.memory_plan import MemoryPlanner
from stoker.sources.source import view_of

SEEDS, EPOCHS, BATCH = 4, 5, train_cifar.BATCH_SIZE


def run(folder: Path) -> None:
    _entropy(folder)
    if not REAL_CIFAR.is_dir():
        print(f"\nTraining is left out: it needs CIFAR-10 in {REAL_CIFAR}")
        return
    cifar, test = stoker.Cifar(REAL_CIFAR), stoker.Cifar(REAL_CIFAR, "test")
    by_class = cifar.subset(cifar.column("label").argsort(kind="stable"))
    train = _write(folder / "sorted.h5", by_class.column("image"), by_class.column("label"), 4)
    memory = _memory_for(train, len(train) // 10 // 4, sample_bytes=4 * 3072 + 8)

    print(f"\nTest accuracy after {EPOCHS} epochs on class-sorted gzip rows, of {SEEDS} seeds")
    found, waits = {}, []
    for name, budget in {"full shuffle": "2GB", "10% of the rows in the window": memory}.items():
        found[name] = []
        for seed in range(SEEDS):
            loader, test_loader = train_cifar.make_loaders(train, test, seed, memory=budget)
            torch.manual_seed(seed)
            network = train_cifar.make_network(10)
            with contextlib.redirect_stdout(io.StringIO()):
                train_cifar.fit(network, loader, EPOCHS)
            found[name].append(100 * train_cifar.accuracy(network, test_loader))
            waits.append(loader.stats().waited / loader.stats().elapsed)
        measure.figure(f"{name}, lowest", min(found[name]))
        measure.figure(f"{name}, highest", max(found[name]))
    full, windowed = found.values()
    loss, spread = statistics.mean(full) - statistics.mean(windowed), max(full) - min(full)
    measure.verdict("points lost, against the seeds' spread", loss, at_most=round(spread, 2))
    measure.verdict(
        "share of the time spent waiting", statistics.median(waits[:SEEDS]), at_most=0.02
    )
    measure.verdict("the same, streamed", statistics.median(waits[SEEDS:]), at_most=0.02)


def _entropy(folder: Path) -> None:
    labels = np.arange(200_000) // 20_000
    source = _write(folder / "ten.h5", np.zeros((len(labels), 512), np.uint8), labels, 32)

    def entropy(memory: int | str) -> float:
        loader = stoker.Loader(source, BATCH, shuffle=True, memory=memory, last="drop")
        shares = np.array([np.bincount(x["label"], minlength=10) for x in loader]) / BATCH
        return -(shares * np.log(shares.clip(1e-9))).sum(axis=1).mean()

    print("\nTen classes in sorted rows, 256 of 6,250 row groups in the window")
    share = entropy(_memory_for(source, 256, 520)) / entropy("2GB")
    measure.verdict("label entropy, as a share of a full shuffle's", share, at_least=0.98)


def _write(path: Path, images: np.ndarray, labels: np.ndarray, rows: int) -> stoker.Source:
    with h5py.File(path, "w") as file:
        file.create_dataset("image", data=images, chunks=(rows, *images.shape[1:]), compression=4)
        file["label"] = labels
    return stoker.HDF5(path)


def _memory_for(source: stoker.Source, groups: int, sample_bytes: int) -> int:
    """The largest budget, in steps of 1%, that mixes no more than so many row groups."""
    planner = MemoryPlanner(view_of(source), BATCH, BATCH * sample_bytes, shuffle=True)
    memory = planner.memory_to_hold_all()
    while (plan := planner.divide(memory)).streaming is None or mixed_groups(
        plan.streaming
    ) > groups:
        memory = memory * 99 // 100
    return memory
