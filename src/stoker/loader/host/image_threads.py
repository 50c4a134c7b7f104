"""Keeps many threads decoding images, although `memory` holds only a few batches of them."""

import bisect
from typing import NamedTuple

from stoker.loader.host.concurrency import JOB_BYTES, Concurrency, JobCosts, slot_bytes

# Python runs for each piece, which must be worth that. Large images go by `JOB_BYTES` instead.
_LEAST_PIECE = 8


class ImageThreads(NamedTuple):
    """The ways to give work to `threads` that decode images, and what memory they take."""

    costs: JobCosts
    threads: int
    decoding_bytes: int  # The part of a job's scratch that it needs only while it runs.
    can_share: bool
    prefetch: int | None

    def widened(self, usual: Concurrency, room: int) -> Concurrency:
        """`usual`, or a way that keeps more threads busy within `room` bytes."""
        if usual.busy == self.threads or usual.batches > 1:
            return usual

        def within_room(way: Concurrency) -> Concurrency:
            counts = range(1, way.threads + 1)
            fitting = bisect.bisect(
                counts, room, key=lambda x: self._nbytes(self._way(way.jobs, x))
            )
            return self._way(way.jobs, fitting)

        best = max(map(within_room, self._ways()), key=lambda x: (_worth(x), x.jobs))
        if _worth(best) <= _worth(usual):
            return usual
        return best._replace(threads=max(best.threads, usual.threads))

    def room_for_all(self) -> int | None:
        """The bytes that would keep all threads busy, or None if `prefetch` is too small."""
        enough = [x for x in self._ways() if _worth(x) == self.threads]
        return min(map(self._nbytes, enough), default=None)

    def _ways(self) -> list[Concurrency]:
        most_jobs = min(self.threads + 1, self.prefetch or self.threads + 1)
        return [self._way(jobs, self.threads) for jobs in range(1, most_jobs + 1)]

    def _way(self, jobs: int, threads: int) -> Concurrency:
        """The threads have work even while one job is being handed over."""
        size, pieces = self.costs.batch_size, 1
        if self.can_share:
            large = size * (self.costs.delivered + self.costs.between) // JOB_BYTES
            most = min(max(size // _LEAST_PIECE, large, 1), size)
            piece_size = max(size // -(-max(threads, 1) // max(jobs - 1, 1)), size // most)
            pieces = -(-size // piece_size)
        return Concurrency(min(threads, jobs * pieces), jobs, 1, pieces)

    def _nbytes(self, way: Concurrency) -> int:
        waiting = self.costs.scratch(-(-self.costs.batch_size // way.pieces)) - self.decoding_bytes
        scratch = way.jobs * way.pieces * waiting + way.threads * self.decoding_bytes
        return slot_bytes(self.costs, way.jobs, 1) + scratch


def _worth(way: Concurrency) -> float:
    """The threads of a single job stand idle around each hand-over."""
    return way.busy / (2 if way.jobs == 1 else 1)
