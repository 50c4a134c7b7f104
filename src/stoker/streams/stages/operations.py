"""What a built-in stage does to one field. The host and device kernels share these numbers."""

import numpy as np

from stoker.fields import Array

COPY = 0

# Each output column depends on its own input column and the `history` before it.
DIFF = 1
LOG_RETURN = 2
WEIGHTED_MEAN = 3
DEVIATION = 4
MINIMUM = 5
MAXIMUM = 6

# Each output column depends on the whole window.
Z_SCORE = 7
MIN_MAX = 8

# Not a kernel's work: a user's stage fills this field.
SKIP = 9

DEFINES = {name: value for name, value in dict(globals()).items() if name.isupper()}


def copy_routes(fields: int) -> Array:
    """Each field's operation and input field, for passing all of them through."""
    return np.stack([np.full(fields, COPY, np.int64), np.arange(fields)], axis=1)
