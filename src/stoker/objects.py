"""Gives a batch its own copies of Python objects, such as ragged rows."""

import copy

import numpy as np

from stoker.fields import Array

_IMMUTABLE = (str, bytes, int, float, type(None))


def own_objects(values: Array) -> None:
    """Replace each Python object in `values` that can be changed by a copy.

    A row may reach several batches, fields and windows, and a consumer may change any of them.
    """
    if values.dtype.names and values.dtype.hasobject:
        for name in values.dtype.names:
            own_objects(values[name])
    elif values.dtype == object:
        copies = np.fromiter(map(_own_copy, values.ravel().tolist()), object, values.size)
        values[...] = copies.reshape(values.shape)


def _own_copy(value: object) -> object:
    # A copy of an object that equals only itself would be another value.
    if isinstance(value, _IMMUTABLE) or type(value).__eq__ is object.__eq__:
        return value
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value.copy()
    try:
        return copy.deepcopy(value)
    except (TypeError, RuntimeError, copy.Error):  # Such as an open file, which has no copy.
        return value
