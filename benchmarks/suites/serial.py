"""The work for each batch that more cores cannot share, and how many cores it can feed.

The ceiling is the rate of a loader with 64 threads whose kernels neither read nor transform. It has
several times the data and the memory, so that an epoch has work for so many.
"""

import contextlib
import functools
import os
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import h5py
import numpy as np

import stoker
from benchmarks import datasets, measure
from benchmarks.suites import cifar, shards
from stoker.native.compile import Kernel
from stoker.native.memory import pointer, record
from stoker.native.program import Meter, Program
from stoker.prefetch.work_queue import WorkQueue
from stoker.transforms.images import jpegs

BATCH, ROWS, NARROW_ROWS = 512, 40_000, 1 << 20
_THREADS, _LARGER = 64, 16
_STREAMED_MICROSECONDS, _KEPT_MICROSECONDS = 60, 30


class Workload(NamedTuple):
    """A loader, for so many times the data and with any options."""

    make: Callable[..., stoker.Loader]
    is_streamed: bool = False  # If so, it is decoded in every epoch.
    times: int = 16  # For the ceiling.


def run(folder: Path) -> None:
    warnings.simplefilter("ignore", stoker.StokerWarning)
    for name, (make, is_streamed, times) in workloads(folder).items():
        print(f"\n{name}")
        most = _STREAMED_MICROSECONDS if is_streamed else _KEPT_MICROSECONDS
        measure.verdict("microseconds of the GIL for a batch", _gil(make(1), 5), at_most=most)
        if times >= _LARGER:  # Jobs then have several batches, as on a larger machine.
            held = _gil(make(_LARGER, threads=8), 3)
            measure.verdict(f"the same on 8 threads, {_LARGER} times as large", held, at_most=most)
        work, ceiling = work_seconds(make(1, threads=1)), serial_ceiling(make, times)
        measure.figure("microseconds of work for a batch", work * 1e6)
        measure.figure("batches a second with the work taken out", ceiling)
        measure.verdict("cores that this feeds", ceiling * work, at_least=_THREADS * is_streamed)


def workloads(folder: Path) -> dict[str, Workload]:
    data = datasets.made(folder / "serial", write_data)
    photos = sorted((datasets.made(folder / "shards", shards.write_data) / "tar").glob("*.tar"))

    def files(name: str, *fields: Any) -> Callable[[int], stoker.Source]:
        kind = stoker.Zarr if name.startswith("zarr") else stoker.HDF5
        return lambda times: kind(sorted((data / name).iterdir()) * times, *fields)

    def joined(times: int) -> stoker.Source:
        return stoker.join([files("gzip", ["data"])(times), files("zarr", ["label"])(times)])

    def rows(source: Callable[[int], stoker.Source], memory: int = 0, times: int = 16) -> Workload:
        def make(times: int, **options: Any) -> stoker.Loader:
            budget = times * (memory or 10**9)
            return stoker.Loader(source(times), BATCH, shuffle=True, memory=budget, **options)

        return Workload(make, bool(memory), times)

    def augmented(times: int, **options: Any) -> stoker.Loader:
        source = stoker.Cifar(data / "cifar")
        source = source.subset(np.tile(np.arange(len(source)), times)) if times > 1 else source
        return cifar.augmenting(source, memory=times * 10**9, **options)

    def tar(times: int, **options: Any) -> stoker.Loader:
        source = stoker.Tar(photos * times, shards.FIELDS)
        return shards.make_loader(source, memory=times * 10**9, **options)

    streamed = ROWS * 3072 // 4, 64  # For the ceiling, that is about the default memory.
    return {
        "cifar": Workload(augmented),
        "h5-plain": rows(files("plain")),
        "h5-gzip, kept": rows(files("gzip")),
        "h5-gzip": rows(files("gzip"), *streamed),
        "h5-auto": rows(files("auto"), *streamed),
        "zarr-rows, plain": rows(files("zarr"), *streamed),
        "zarr-rows, sharded": rows(files("zarr-shards"), *streamed),
        "A join of h5-gzip and zarr-rows": rows(joined, *streamed),
        "Rows of 32 bytes": rows(files("narrow"), NARROW_ROWS * 32 // 4, times=4),
        "shards": Workload(tar, is_streamed=True, times=4),
    }


def _gil(loader: stoker.Loader, epochs: int) -> float:
    """In microseconds, after the first epoch."""
    with loader:
        _epoch(loader)
        return statistics.median(_gil_seconds(loader) for _ in range(epochs)) * 1e6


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

    with (
        mock.patch.object(WorkQueue, "serve", timed(WorkQueue.serve, "with")),
        mock.patch.object(Kernel, "without_gil", timed(Kernel.without_gil, "without")),
    ):
        batches = timed(_epoch, "with")(loader)
    return (sum(spent["with"]) - sum(spent["without"])) / batches


def work_seconds(loader: stoker.Loader) -> float:
    """The processor time for a batch, outside the consumer's thread."""
    _epoch(loader)
    start = time.process_time() - time.thread_time()
    batches = _epoch(loader)
    return (time.process_time() - time.thread_time() - start) / batches


def serial_ceiling(make: Callable[..., stoker.Loader], times: int) -> float:
    """In batches a second."""
    with work_taken_out(), _consumer_on_its_own_core(), make(times, threads=_THREADS) as loader:
        epoch = functools.partial(_epoch, loader)
        epoch()
        return statistics.median(measure._rate(epoch, 0.1) for _ in range(3))


@contextlib.contextmanager
def work_taken_out() -> Iterator[None]:
    """Python does all that it usually does, and the order is worked out, but batches are noise."""
    add = Program.add

    def add_instead(program: Program, meter: Meter, kernel: Kernel, *arguments: Any) -> None:
        if kernel is jpegs.decode_jpegs:
            add(program, meter, _pretend_to_decode, *arguments[:2], arguments[4])
        elif kernel.name.startswith(("stoker.loader.order.", "stoker.native.hashing.")):
            add(program, meter, kernel, *arguments)
        else:
            add(program, meter, _do_nothing)

    with mock.patch.object(Program, "add", add_instead):
        yield


@contextlib.contextmanager
def _consumer_on_its_own_core() -> Iterator[None]:
    """As on a large machine, a worker that it wakes does not take its place."""
    own, *others = cores = os.sched_getaffinity(0)
    serve = WorkQueue.serve

    def serve_elsewhere(queue: WorkQueue) -> None:
        os.sched_setaffinity(0, others or cores)
        serve(queue)

    os.sched_setaffinity(0, [own])
    try:
        with mock.patch.object(WorkQueue, "serve", serve_elsewhere):
            yield
    finally:
        os.sched_setaffinity(0, cores)


@Kernel
def _do_nothing() -> None:
    pass


@Kernel
def _pretend_to_decode(first: int, end: int, settings: int) -> None:
    """An image without a size would be left to Pillow."""
    sizes = pointer(record(record(settings, jpegs.SETTINGS).outputs, jpegs.OUTPUT).sizes, np.int64)
    for i in range(2 * first, 2 * end):
        sizes[i] = 1


def _epoch(loader: stoker.Loader) -> int:
    return sum(1 for _ in loader)


def write_data(folder: Path) -> None:
    photos, images = datasets.photo_like(ROWS), datasets.cifar_images(ROWS)
    datasets.write_cifar(folder / "cifar")
    datasets.write_hdf5(folder / "plain", np.ones((200_000, 256), np.float32))
    datasets.write_hdf5(folder / "gzip", photos, chunks=(64, 3, 32, 32), compression=4)
    datasets.write_hdf5(folder / "auto", photos, chunks=True, compression=4)
    datasets.write_zarr_rows(folder / "zarr" / "rows.zarr", images, sharded=False)
    datasets.write_zarr_rows(folder / "zarr-shards" / "rows.zarr", images, sharded=True)
    (folder / "narrow").mkdir()
    with h5py.File(folder / "narrow" / "rows.h5", "w") as file:  # They take no time to decode.
        datasets.write_repeated(file, "data", (NARROW_ROWS, 8), [np.ones((256, 8), np.float32)])
