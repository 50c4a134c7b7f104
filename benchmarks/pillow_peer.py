"""The jpeg workload through PyTorch's DataLoader and Pillow, as a tuned GPU job has it.

Workers send uint8 through pinned memory, and the device normalises it, as it does for Stoker.
"""

import math
import random
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset

from benchmarks.peers import workloads as w

_CROP_ATTEMPTS = 10
_PREFETCH = 2  # Batches for each worker.


class PillowBatches:
    """Each `for` is an epoch of so many `steps`, which goes through the photos again and again."""

    def __init__(
        self, photos: Path, batch_size: int, steps: int, workers: int, device: torch.device
    ) -> None:
        self._loader = DataLoader(
            _Photos(photos, batch_size * steps),
            batch_size,
            shuffle=True,
            num_workers=workers,
            prefetch_factor=_PREFETCH,
            persistent_workers=True,
            # A forked worker would abort if it collected garbage that held a CUDA tensor.
            multiprocessing_context="spawn",
            pin_memory=device.type == "cuda",
        )
        self._device = device
        self._mean, self._std = (
            torch.tensor(x, device=device).view(3, 1, 1) for x in (w.BYTE_MEAN, w.BYTE_STD)
        )

    def __iter__(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        for batch in self._loader:
            pixels, labels = (x.to(self._device, non_blocking=True) for x in batch)
            yield (pixels.permute(0, 3, 1, 2) - self._mean).div_(self._std), labels


def shared_bytes(batch_size: int, workers: int) -> int:
    """What the batches under way take of /dev/shm."""
    return (workers * _PREFETCH + 2) * batch_size * 3 * w.JPEG_SIDE**2


class _Photos(Dataset):
    def __init__(self, folder: Path, count: int) -> None:
        self._files, self._labels = w.list_photos(folder)
        self._count = count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        index %= len(self._files)
        with Image.open(self._files[index]) as photo:
            crop = photo.crop(_random_box(*photo.size))
        image = crop.resize((w.JPEG_SIDE, w.JPEG_SIDE), Image.Resampling.BILINEAR)
        if random.random() < 0.5:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        return torch.from_numpy(np.array(image)), self._labels[index]


def _random_box(width: int, height: int) -> tuple[int, int, int, int]:
    for _ in range(_CROP_ATTEMPTS):
        area = width * height * random.uniform(*w.SCALE)
        ratio = math.exp(random.uniform(*map(math.log, w.RATIO)))
        across, down = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if across <= width and down <= height:
            left, top = random.randint(0, width - across), random.randint(0, height - down)
            return left, top, left + across, top + down
    return 0, 0, width, height
