"""What every codec provides."""

from dataclasses import dataclass

import numpy as np

from stoker.fields import Array
from stoker.native.compile import Kernel


@dataclass(frozen=True, eq=False)
class Decoder:
    """A kernel that undoes one codec: `kernel(source, size, target, capacity, parameters, state)`.

    The kernel decodes the `size` bytes at `source` into at most `capacity` bytes at `target`,
    whatever those bytes are, and returns the decoded size or a negative code for `explain`.
    `source` does not overlap `target`, is at least `capacity` bytes long, and may be overwritten.
    `state` comes from `new_codec_state`.
    """

    name: str
    kernel: Kernel
    parameters: Array


def pack(*words: int) -> Array:
    """Words as the `parameters` of a decoder, which all threads share."""
    parameters = np.array(words, np.int64)
    parameters.flags.writeable = False
    return parameters
