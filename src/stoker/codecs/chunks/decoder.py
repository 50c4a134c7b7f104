"""What every filter provides."""

from dataclasses import dataclass

import numpy as np

from stoker.fields import Array
from stoker.native.compile import Kernel


@dataclass(frozen=True, eq=False)
class Decoder:
    """Undoes one filter, as `kernel(source, size, target, capacity, parameters, state)`.

    The kernel decodes the `size` bytes at `source` into at most `capacity` bytes at `target`,
    whatever those bytes are, and returns the decoded size or a negative code for `explain`.
    `source` does not overlap `target`, is at least `capacity` bytes long, and may be overwritten.
    `state` is the `words` of a `CodecState`.
    """

    name: str
    kernel: Kernel
    parameters: Array


def pack(*words: int) -> Array:
    """Words as the `parameters` of a decoder, which all threads share."""
    parameters = np.array(words, np.int64)
    parameters.flags.writeable = False
    return parameters
