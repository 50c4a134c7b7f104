"""Streams that are as late as CUDA allows: work runs only when something waits for it.

On a real GPU a missing wait gives wrong data now and then. Here it does so every time.
"""

import collections
import time
from dataclasses import dataclass


class Stream:
    """A queue of steps. A step is a function to run, a `Mark` to wait for, or a `Clock` to stop.

    A `blocking` stream and its GPU's default stream wait for each other's earlier steps.
    """

    def __init__(self, gpu, blocking):
        self.gpu = gpu
        self.blocking = blocking
        self.pending = collections.deque()
        self.queued = 0
        self.finished = 0

    def enqueue(self, step):
        steps = [*self._implicit_waits(), step]
        self.pending += steps
        self.queued += len(steps)
        self.gpu.note_busy(self)

    def mark(self):
        return Mark(self, self.queued)

    def _implicit_waits(self):
        default = self.gpu.default_stream
        if self is default:
            return [x for x in self.gpu.marks() if x.stream.blocking and x.stream is not self]
        return [default.mark()] if self.blocking else []


class Clock:
    """Notes the time at which its stream gets to it."""

    seconds = None


@dataclass(frozen=True)
class Mark:
    """The place in a stream after its first `count` steps."""

    stream: Stream
    count: int

    @property
    def reached(self):
        return self.stream.finished >= self.count

    def approach(self, may_work):
        """Take the steps before this place and those they wait for, but no others.

        Unless it `may_work`, it stops at the first copy or kernel. Returns whether it got here.
        """
        while not self.reached:
            step = self.stream.pending[0]
            if isinstance(step, Mark):
                if not step.approach(may_work):
                    return False
            elif isinstance(step, Clock):
                step.seconds = time.perf_counter()
            elif may_work:
                step()
            else:
                return False
            self.stream.pending.popleft()
            self.stream.finished += 1
        return True


class Gpu:
    """One simulated card: its streams, and the state of its primary context."""

    def __init__(self, index):
        self.index = index
        self.has_context = False
        self.has_failed = False  # After a kernel's fault, a context stays unusable.
        self.default_stream = Stream(self, blocking=True)
        self._busy_streams = []

    def note_busy(self, stream):
        others = [x for x in self._busy_streams if x.pending and x is not stream]
        self._busy_streams = [*others, stream]

    def marks(self):
        """The end of all that is queued now."""
        return [stream.mark() for stream in self._busy_streams]
