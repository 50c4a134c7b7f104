"""Batches on the first CUDA and the first OpenCL device. The rate targets are for real GPUs."""

import statistics
import time
from pathlib import Path

import numpy as np

import stoker
from benchmarks import measure
from benchmarks.datasets import write_cifar
from benchmarks.peers.workloads import MEAN, STD
from benchmarks.suites.cifar import make_loader
from benchmarks.suites.h5_plain import gather_from_ram
from benchmarks.threads import epochs
from stoker import transforms as T
from stoker.devices.protocol import ComputeDevice

RESIDENT, STREAMED = "Stoker, resident", "Stoker, streamed"
COPY, GATHER = "Limit: pinned copy", "Limit: host gather"
STREAMED_BYTES = 1 << 30
ROUNDS = 5


def run(folder: Path) -> None:
    data = write_cifar(folder / "cifar")
    for name in ("cuda:0", "opencl:0"):
        try:
            device = stoker.device(name)
        except stoker.DeviceError as error:
            print(f"\n{name} is not measured: {error}")
            continue
        assert isinstance(device, ComputeDevice)
        print(f"\n### {name}, {device.description}")
        _cifar(device, data)
        _stream(device, side=32, batch_size=512)
        _stream(device, side=224, batch_size=256)
        _overlap("cifar", make_loader(data, device=device), device)
        crops = _large_crops(device, T.RandomCrop(224), batch_size=64, batches=200)
        _overlap("crops of 224 pixels, batch 64", crops, device)
        crops = _large_crops(device, T.RandomResizedCrop(224), batch_size=32, batches=64)
        _overlap("resized crops of 224 pixels, batch 32", crops, device)


def _cifar(device: ComputeDevice, data: Path) -> None:
    contenders = {
        RESIDENT: _finished_epochs(make_loader(data, device=device, device_memory="200MB"), device),
        STREAMED: _finished_epochs(make_loader(data, device=device), device),
        "Stoker on the host": epochs(make_loader(data)),
    }
    rates = measure.race("cifar", contenders)
    if not device.is_processor:
        measure.verdict("million resident images a second", rates[RESIDENT] / 1e6, at_least=10)


def _stream(device: ComputeDevice, side: int, batch_size: int) -> None:
    count = STREAMED_BYTES // (3 * side * side)
    images = np.full((count, 3, side, side), 7, np.uint8)
    source = stoker.Arrays({"image": images, "label": np.arange(count)})
    loader = stoker.Loader(source, batch_size, shuffle=True, device=device)
    contenders = {
        STREAMED: _finished_epochs(loader, device),
        COPY: _pinned_copy(device, images[:batch_size]),
        GATHER: gather_from_ram(images, batch_size),
    }
    rates = measure.race(f"uint8 images of {side} pixels, batch {batch_size}", contenders)
    share = rates[STREAMED] / min(rates[COPY], rates[GATHER])
    if not device.is_processor:  # There, copying and gathering compete for the same cores.
        measure.verdict("share of the lower limit", share, at_least=0.8)


def _large_crops(
    device: ComputeDevice, crop: object, batch_size: int, batches: int
) -> stoker.Loader:
    images = np.random.default_rng(0).integers(256, size=(1000, 3, 256, 256), dtype=np.uint8)
    source = stoker.Arrays({"image": images}).subset(np.arange(batches * batch_size) % len(images))
    steps = [crop, T.RandomHorizontalFlip(), T.ToFloat(), T.Normalize(MEAN, STD)]
    transform = {"image": steps}
    return stoker.Loader(source, batch_size, shuffle=True, transform=transform, device=device)


def _overlap(title: str, loader: stoker.Loader, device: ComputeDevice) -> None:
    """The consumer waits until a batch is complete on the device, and then sleeps."""
    queue = device.current_queue().native

    def epoch(step_seconds: float) -> tuple[float, float]:
        """The time that it took, and the time in which the consumer worked."""
        start, worked = time.perf_counter(), 0.0
        for steps, batch in enumerate(loader, start=1):
            (queue.synchronize if device.kind == "cuda" else batch["image"].finish)()
            if step_seconds:
                ready = time.perf_counter()
                time.sleep(max(steps * step_seconds - worked, 0))  # Oversleeping is paid back.
                worked += time.perf_counter() - ready
        return time.perf_counter() - start, worked

    epoch(0)
    rounds = [epoch(epoch(0)[0] / len(loader)) for _ in range(ROUNDS)]
    step = statistics.median(worked for _, worked in rounds) / len(loader)
    print(f"\n{title}, to a consumer that takes as long as loading alone, {step * 1e3:.1f} ms")
    waited = statistics.median(1 - worked / elapsed for elapsed, worked in rounds)
    measure.verdict("share of the time that it waits", waited, at_most=0.05)


def _finished_epochs(loader: stoker.Loader, device: ComputeDevice) -> measure.Contender:
    def epoch() -> float:
        count = epochs(loader)()
        device.current_queue().record().wait()
        return count

    return epoch


def _pinned_copy(device: ComputeDevice, batch: np.ndarray) -> measure.Contender:
    queue, memory = device.new_queue(), device.allocate(batch.shape, batch.dtype)
    staging = device.allocate_staging(batch.shape, batch.dtype)
    staging[:] = batch
    copies = STREAMED_BYTES // batch.nbytes

    def copy() -> int:
        for _ in range(copies):
            queue.upload(memory, staging)
        queue.record().wait()
        return copies * len(batch)

    return copy
