"""What a built-in stage does to one field. The host and device kernels share these numbers."""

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
