"""What is stored as arrays comes back equal, and nothing unknown is stored."""

import enum
import functools
import sys
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import h5py
import ml_dtypes
import numpy as np
import pytest
from natsort import natsorted

from stoker.io.cache.flattening import Flattener, NotFlat
from stoker.io.natural_order import naturally_sorted


class Pair(NamedTuple):
    left: object
    right: object


@dataclass(frozen=True)
class Holder:
    held: object


class Colour(enum.Enum):
    RED = 1


def add(a, b):
    return a + b


def copied(value):
    flattener = Flattener([sys.modules[__name__]])
    return flattener.rebuild(flattener.flatten(value))


def test_values_keep_their_types():
    values = [
        *(0, 1, True, False, 1.0, 0.0, -0.0, np.inf, np.nan, None, 2**70, "", "é\udc80", b"\0\xff"),
        *((), (1,), (True,), [], {}, {(1, 2): [3]}, slice(1, None), range(9, 0, -2), Colour.RED),
        *(Fraction(1, 3), np.float32(0.1), np.uint64(2**63), Pair(1, ()), Holder(Pair("a", None))),
        tuple(range(5000)),
    ]
    assert repr(copied(values)) == repr(values)
    assert copied(functools.partial(add, 1, b=2))() == 3


def test_arrays_keep_their_values_and_types():
    record = np.dtype({"names": ["a", "b"], "formats": [">i2", ("f4", 2)], "offsets": [8, 0]})
    arrays = [
        np.arange(12, dtype=">u2").reshape(3, 4).T,
        np.array(2.5),
        np.zeros((0, 3)),
        np.ones(3, record),
        np.array([1], h5py.enum_dtype({"on": 1}, "u1")),
        np.array([["a", "b"]], h5py.string_dtype()),
        np.array(["2020-01-01"], "M8[s]"),
    ]
    for copy, array in zip(copied(arrays), arrays, strict=True):
        np.testing.assert_array_equal(copy, array, strict=True)
        assert copy.dtype.metadata == array.dtype.metadata


def test_what_was_one_object_stays_one():
    holder, row = Holder([]), np.arange(1000)
    first, again, other = copied([holder, holder, Holder([])])
    assert first is again and first is not other and first.held is not other.held
    rows = copied([np.broadcast_to(row, (10**6, 1000)), np.broadcast_to(row, (5, 1000))])
    assert np.shares_memory(*rows) and rows[0][-1].tolist() == row.tolist()


@pytest.mark.parametrize("value", [print, lambda: 0, {1}, np.zeros(1, ml_dtypes.bfloat16)])
def test_the_unknown_is_refused(value):
    with pytest.raises(NotFlat):
        copied(value)


def test_damage_is_never_taken_for_content():
    flattener = Flattener([])
    flat = flattener.flatten(value := ("text", 12345, [b"bytes"]))
    for place in range(len(flat)):
        damaged = flat.copy()
        damaged[place] ^= 1
        for attempt in (damaged, flat[:place]):
            try:
                assert flattener.rebuild(attempt) == value
            except NotFlat:
                continue


@pytest.mark.parametrize("seed", range(20))
def test_names_are_sorted_as_natsort_does(seed):
    random = np.random.default_rng(seed)
    letters = [*"0019aB_./- ", *"é²٣" * (seed % 4 == 0)]
    start = "".join(random.choice(letters, seed % 5))
    names = [start + "".join(random.choice(letters, random.integers(6))) for _ in range(200)]
    assert naturally_sorted(names) == natsorted(names)
