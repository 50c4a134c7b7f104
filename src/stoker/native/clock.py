"""A clock that kernels can read."""

import time

from stoker.native.compile import helper
from stoker.native.memory import address_of, call, stack_words

_MONOTONIC = time.CLOCK_MONOTONIC


@helper
def nanoseconds() -> int:
    timespec = stack_words(2)
    call("clock_gettime", (_MONOTONIC, address_of(timespec)))
    now: int = timespec[0] * 1_000_000_000 + timespec[1]
    return now
