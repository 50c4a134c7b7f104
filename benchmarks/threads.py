"""Peers and limits that run in this process, on as many threads as the loader has."""

import itertools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from benchmarks.measure import Contender
from stoker.prefetch.pool import usable_cores

_COLD_BATCHES, _COLD_BYTES = 16, 100 * 10**6


def on_all_cores(
    work: Callable[[Sequence[Any]], int], items: Callable[[], Sequence[Any]]
) -> Contender:
    """Each thread gets its share of the items in one call, so that no queue is timed."""
    cores = usable_cores()
    pool = ThreadPoolExecutor(cores)

    def epoch() -> int:
        everything = items()
        return sum(pool.map(work, [everything[k::cores] for k in range(cores)]))

    return epoch


def cold_buffers(shape: tuple[int, ...], dtype: DTypeLike) -> Iterator[np.ndarray]:
    """Batches for a limit to write in turn, of which the processor's cache cannot hold all.

    One buffer would stay there, but a loader's consumer must be able to keep a batch.
    """
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    count = max(_COLD_BATCHES, _COLD_BYTES // nbytes, usable_cores())
    return itertools.cycle(np.ones((count, *shape), dtype))


def shuffled_batches(count: int, batch_size: int) -> Callable[[], list[np.ndarray]]:
    random = np.random.default_rng(0)
    return lambda: np.split(random.permutation(count), range(batch_size, count, batch_size))


def epochs(loader: Any, field: str = "label") -> Contender:
    return lambda: sum(len(batch[field]) for batch in loader)


def stretches(endless: Any, field: str, batches: int) -> Contender:
    """For a loader with `loop=True` whose epoch would take too long: so many batches a turn."""
    running = iter(endless)
    return lambda: sum(len(batch[field]) for batch in itertools.islice(running, batches))


def beside_python(epoch: Contender) -> Contender:
    """The consumer does nothing, but the main thread never lets go of the GIL by itself."""

    def disturbed() -> float:
        counts: list[float] = []
        consumer = threading.Thread(target=lambda: counts.append(epoch()))
        consumer.start()
        while consumer.is_alive():
            sum(range(100))
        return counts[0]

    return disturbed
