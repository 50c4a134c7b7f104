"""Decides how much work is under way at once. None of this changes the order."""

import bisect
from collections.abc import Callable
from typing import NamedTuple

from stoker.loader.host.slots import HELD_SLOTS
from stoker.loader.order.memory_plan import MemoryPlan

# Python runs for each job, so cheap batches are filled several at a time.
JOB_BYTES = 4 << 20
JOB_SAMPLES = 16384
# Many threads need longer jobs, if the epoch has so many rounds of them that its end hardly counts.
# A few threads gain more from slots that stay in the processor's cache.
_LONG_JOB_BYTES, _ROUNDS = 32 << 20, 4
# A device takes the smaller amount in less time than Python needs to queue it.
DEVICE_JOB_BYTES = 32 << 20
# The budget leaves out a job's own records, which take a few kilobytes.
_MOST_JOBS = 1024
# Too little to count, so that a small budget does not cost threads.
_FREE_SCRATCH = 8 << 20


class Concurrency(NamedTuple):
    """The work that is under way at once."""

    threads: int
    jobs: int
    batches: int  # In each job.
    pieces: int = 1  # Of each job. If there are several, it has one batch.

    @property
    def busy(self) -> int:
        """The threads that can fill batches at once."""
        return min(self.threads, self.jobs * self.pieces)


class JobCosts(NamedTuple):
    """The memory that a job takes."""

    batch_size: int
    delivered: int  # For each sample as it is delivered.
    between: int  # For each sample between its stages.
    scratch: Callable[[int], int]  # For reading and transforming so many samples at once.


def slot_bytes(costs: JobCosts, jobs: int, batches: int) -> int:
    samples = batches * costs.batch_size
    return samples * ((jobs + HELD_SLOTS) * costs.delivered + jobs * costs.between)


def fit_concurrency(
    plan: MemoryPlan,
    costs: JobCosts,
    *,
    threads: int,
    prefetch: int | None,
    steps: int,
    most_batches: int,
    job_bytes: int,
    can_share: bool,
) -> Concurrency:
    """As much as the threads can use in an epoch of so many `steps`, less what does not fit."""
    jobs = threads + max(threads // 2, 1)
    most_samples = JOB_SAMPLES
    if groups := plan.streaming:  # A job holds the stored rows too, however little it keeps.
        held = int(max(groups.block_bytes, JOB_BYTES) / groups.sample_bytes)
        most_samples = min(most_samples, held)

    def batches_in(nbytes: int, rounds: int) -> int:
        samples = min(nbytes // max(costs.delivered + costs.between, 1), most_samples)
        return min(samples // costs.batch_size, most_batches, steps // (rounds * jobs))

    long_bytes = min(threads * JOB_BYTES, _LONG_JOB_BYTES)
    batches = max(batches_in(job_bytes, 1), batches_in(long_bytes, _ROUNDS), 1)
    if prefetch:
        batches = max(min(batches, prefetch // jobs), 1)
        jobs = min(prefetch // batches, max(jobs, _MOST_JOBS))

    def fits(jobs: int, batches: int) -> bool:
        scratch = max(jobs * costs.scratch(batches * costs.batch_size) - _FREE_SCRATCH, 0)
        return slot_bytes(costs, jobs, batches) + scratch <= plan.ring_bytes

    batches = _most(batches, lambda n: fits(jobs, n))
    jobs = _most(jobs, lambda n: fits(n, batches))
    # Threads that have no job of their own take pieces of others', or decode streamed data ahead.
    room = _FREE_SCRATCH + plan.ring_bytes // 8
    threads = min(threads, max(jobs, room // max(costs.scratch(batches * costs.batch_size), 1)))
    large = costs.batch_size * (costs.delivered + costs.between) // JOB_BYTES if can_share else 1
    pieces = max(min(threads // jobs, large, costs.batch_size), 1)
    return Concurrency(threads if groups else min(threads, jobs * pieces), jobs, batches, pieces)


def _most(wanted: int, fits: Callable[[int], bool]) -> int:
    """As many as fit, and at least one."""
    return max(bisect.bisect(range(1, wanted + 1), False, key=lambda n: not fits(n)), 1)
