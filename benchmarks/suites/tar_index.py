"""Indexing a million members of 8 tar files, beside `tarfile`, and again from a cache."""

import shutil
import tarfile
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import stoker
from benchmarks import measure
from benchmarks.datasets import made
from benchmarks.suites.shards import FIELDS, add_member

_MEMBERS, _SHARDS = 1_000_000, 8


def run(folder: Path) -> None:
    """A scan takes too long to repeat, so the two take turns shard by shard, in processor time."""
    data = made(folder / "members", write_members)
    paths, ours, theirs = sorted(data.glob("*.tar")), 0.0, 0.0
    with tempfile.TemporaryDirectory() as cache:
        for path in paths:
            theirs += _seconds(lambda path=path: _scan(path))
            ours += _seconds(lambda path=path: stoker.Tar(path, FIELDS, cache=cache))
        cached = _seconds(lambda: stoker.Tar(paths, FIELDS, cache=cache))
        tracemalloc.start()
        source = stoker.Tar(paths, FIELDS, cache=cache)
        held, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    members = len(FIELDS) * len(source)
    print(f"\nIndexing {members:,} members: tarfile {theirs:.1f} s, Stoker {ours:.1f} s")
    measure.verdict("times tarfile's scan", ours / theirs, at_most=1.2)
    measure.verdict("seconds with a cache", cached, at_most=1)
    measure.verdict("bytes a member, held", held / members, at_most=100)
    measure.verdict("bytes a member, at the peak with a cache", peak / members, at_most=100)


def write_members(folder: Path) -> None:
    """The members are tiny, so that only the indexing counts."""
    with tarfile.open(folder / "0.tar", "w") as tar:
        for number in range(_MEMBERS // len(FIELDS) // _SHARDS):
            add_member(tar, f"sample{number:09}.jpg", b"photo")
            add_member(tar, f"sample{number:09}.cls", b"%d" % (number % 1000))
    for shard in range(1, _SHARDS):
        shutil.copyfile(folder / "0.tar", folder / f"{shard}.tar")


def _scan(path: Path) -> None:
    with tarfile.open(path) as tar:
        tar.getmembers()


def _seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start
