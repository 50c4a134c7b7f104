"""50,000 CIFAR records: shuffle, batch 512, pad 4 and crop 32, flip, normalise to float32."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

import stoker
from benchmarks import measure
from benchmarks.datasets import write_cifar
from benchmarks.peers import harness
from benchmarks.peers import workloads as w
from benchmarks.threads import cold_buffers, epochs, on_all_cores, shuffled_batches
from stoker import transforms as T

LIMIT, EXPERT = "Limit: uint8 to float32 copy", "Expert NumPy"
_CROP = T.RandomCrop(w.CIFAR_SIDE, padding=w.CIFAR_PADDING)
TRANSFORM = {"image": [_CROP, T.RandomHorizontalFlip(), T.ToFloat(), T.Normalize(w.MEAN, w.STD)]}


def make_loader(data: Path, **options: object) -> stoker.Loader:
    return augmenting(stoker.Cifar(data), **options)


def augmenting(source: stoker.Source, **options: object) -> stoker.Loader:
    return stoker.Loader(source, w.CIFAR_BATCH, shuffle=True, transform=TRANSFORM, **options)


def run(folder: Path) -> None:
    data = write_cifar(folder / "cifar")
    images, labels = w.read_cifar(data)
    images = np.ascontiguousarray(images.transpose(0, 3, 1, 2))
    with harness.contenders("cifar", data) as peers:
        contenders = {"Stoker": epochs(make_loader(data)), EXPERT: _expert(images, labels)}
        rates = measure.race("cifar", {**contenders, **peers, LIMIT: _limit(images)})
    measure.verdict("share of the limit", rates["Stoker"] / rates[LIMIT], at_least=0.9)
    measure.verdict("times expert NumPy", rates["Stoker"] / rates[EXPERT], at_least=3)
    if rivals := [rates[name] for name in ("DALI on CPU", "FFCV") if name in rates]:
        measure.verdict(
            "times the faster of DALI, FFCV", rates["Stoker"] / max(rivals), at_least=10
        )


def _limit(images: np.ndarray) -> measure.Contender:
    buffers = cold_buffers((w.CIFAR_BATCH, *images.shape[1:]), np.float32)

    def convert(firsts: Sequence[int]) -> int:
        count = 0
        for first in firsts:
            batch = images[first : first + w.CIFAR_BATCH]
            np.copyto(next(buffers)[: len(batch)], batch)
            count += len(batch)
        return count

    return on_all_cores(convert, lambda: range(0, len(images), w.CIFAR_BATCH))


def _expert(images: np.ndarray, labels: np.ndarray) -> measure.Contender:
    """Whole-batch code with reused buffers, on a data set that was padded ahead of time."""
    padded = np.pad(images, [(0, 0), (0, 0), *[(w.CIFAR_PADDING,) * 2] * 2])
    crops = np.lib.stride_tricks.sliding_window_view(padded, (w.CIFAR_SIDE,) * 2, axis=(2, 3))
    scale = 1 / np.array(w.BYTE_STD, np.float32)[:, None, None]
    shift = np.array(w.BYTE_MEAN, np.float32)[:, None, None] * scale

    def augment(batches: Sequence[np.ndarray]) -> int:
        random, count = np.random.default_rng(), 0
        buffer = np.empty((w.CIFAR_BATCH, *images.shape[1:]), np.float32)
        for ids in batches:
            top, left = random.integers(2 * w.CIFAR_PADDING + 1, size=(2, len(ids)))
            batch, flipped = crops[ids, :, top, left], random.random(len(ids)) < 0.5
            batch[flipped] = batch[flipped, ..., ::-1]
            out = buffer[: len(ids)]
            np.multiply(batch, scale, out=out)
            out -= shift
            count += len(labels[ids])
        return count

    return on_all_cores(augment, shuffled_batches(len(images), w.CIFAR_BATCH))
