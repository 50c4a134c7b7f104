"""What 64 threads cost beside 2, in processor time and in sleeps, however few cores there are.

That shows spinning, needless waking and work that is done twice. Only many cores would show cache
lines that threads fight over. Each job is one batch, so that Python does the same for both.
"""

import resource
import statistics
import time
import warnings
from pathlib import Path

import stoker
from benchmarks import measure
from benchmarks.datasets import made, photo_like, write_hdf5

FEW, MANY, ROWS, ROUNDS = 2, 64, 16_384, 3
CHUNKS = {"small": (64, 3, 32, 32), "auto": True, "huge": (4096, 3, 32, 32)}


def run(folder: Path) -> None:
    warnings.simplefilter("ignore", stoker.StokerWarning)
    data = made(folder / "contention", _write)
    small, auto, huge = (stoker.HDF5(sorted((data / name).iterdir())) for name in CHUNKS)
    labels = stoker.concat([small.select(["label"])] * 50)
    cases = {
        "first epoch, 64-row chunks": (small, {"batch_size": 64}),
        "first epoch, automatic chunks": (auto, {"batch_size": 64}),
        "first epoch, 4 chunks that all wait for": (huge, {"batch_size": 64}),
        "streamed": (stoker.concat([small] * 4), {"batch_size": 64, "memory": "160MB"}),
        "the queue alone: batches of 512 labels": (labels, {"batch_size": 512}),
    }
    for title, (source, options) in cases.items():
        turns = [[_epoch(source, n, **options) for n in (FEW, MANY)] for _ in range(ROUNDS)]
        few, many = (
            [*map(statistics.median, zip(*x, strict=True))] for x in zip(*turns, strict=True)
        )
        print(f"\n{title}")
        print(f"  {'sleeps a batch, with 2 and 64 threads':<48}{few[1]:>8.1f}{many[1]:>8.1f}")
        measure.verdict("processor time, times that of 2", many[0] / few[0], at_most=1.5)
        measure.verdict(
            "chunks decoded, times those of 2", (many[2] or 1) / (few[2] or 1), at_most=1
        )


def _write(folder: Path) -> None:
    photos = photo_like(ROWS)
    for name, chunks in CHUNKS.items():
        write_hdf5(folder / name, photos, chunks=chunks, compression=1)


def _epoch(source: stoker.Source, threads: int, **options: object) -> tuple[float, float, int]:
    """The processor's time, the sleeps for each batch, and the chunks that were decoded."""
    jobs = threads + threads // 2
    with stoker.Loader(source, shuffle=True, threads=threads, prefetch=jobs, **options) as loader:
        start, sleeps = time.process_time(), _sleeps()
        batches = sum(1 for _ in loader)
        seconds = time.process_time() - start
        return seconds, (_sleeps() - sleeps) / batches, loader.stats().decoded_chunks


def _sleeps() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
