"""Streams that are as late as CUDA allows: work runs only when something waits for it.

On a real GPU a missing wait gives wrong data now and then. Here it does so every time.
"""

import collections
from dataclasses import dataclass


class Stream:
    """A queue of functions that have not run yet.

    A `blocking` stream and its GPU's default stream wait for each other's earlier work.
    """

    def __init__(self, gpu, blocking):
        self.gpu = gpu
        self.blocking = blocking
        self.pending = collections.deque()
        self.queued = 0
        self.finished = 0

    def enqueue(self, work):
        for other in self._implicitly_awaited():
            self._append(other.mark().reach)
        self._append(work)

    def mark(self):
        return Mark(self, self.queued)

    def _append(self, work):
        self.pending.append(work)
        self.queued += 1
        self.gpu.busy_streams[self] = None

    def _implicitly_awaited(self):
        busy, default = self.gpu.busy_streams, self.gpu.default_stream
        if self is default:
            return [other for other in busy if other.blocking and other is not self]
        return [default] if self.blocking and default in busy else []

    def run_next(self):
        self.pending.popleft()()
        self.finished += 1
        if not self.pending:
            del self.gpu.busy_streams[self]


@dataclass(frozen=True)
class Mark:
    """The place in a stream after its first `count` pieces of work."""

    stream: Stream
    count: int

    @property
    def reached(self):
        return self.stream.finished >= self.count

    def reach(self):
        """Run the work before this place, and whatever that waits for, but nothing else."""
        while not self.reached:
            self.stream.run_next()


class Gpu:
    """One simulated card: its streams, and the state of its primary context."""

    def __init__(self, index):
        self.index = index
        self.has_context = False
        self.has_failed = False  # After a kernel's fault, a context stays unusable.
        self.busy_streams = {}  # Only its keys count. Unlike a set's, their order is repeatable.
        self.default_stream = Stream(self, blocking=True)

    def marks(self):
        """The end of all work that is queued now."""
        return [stream.mark() for stream in self.busy_streams]
