"""Draws in which all samples, or all those of a class, are as likely.

Each comes the floor or the ceiling of its expected count. Stored checkpoints replay these
functions: their results must never change.
"""

import numpy as np

from stoker.fields import Array
from stoker.native.compile import Kernel
from stoker.native.hashing import draw, make_key, permute
from stoker.native.memory import Address, Int32s, Int64s, address_of, pointer
from stoker.sources.model.drawn import Counted, Drawn, Listed, Repeated

# A draw of less than this part of the samples does not look at the others.
SPARSE_SHARE = 16
_SPARE_TICKETS = 2  # `_select` writes so many whatever the count.


def draw_evenly(count: int, size: int, key: int) -> Drawn:
    if size % count == 0:
        return Repeated(size // count)
    if size < count // SPARSE_SHARE:
        return Listed(np.sort(permute(np.arange(size), count, key)))
    return _draw_from_classes(None, np.array([count]), np.array([size]), key)


def draw_balanced(codes: Array, members: Array, size: int, key: int) -> Drawn:
    """`codes` has each sample's class as a uint8 or a uint32, and `members` each class's size."""
    classes = draw_evenly(len(members), size, make_key(key, "classes"))
    sizes = np.diff(classes.tickets_before(np.arange(len(members) + 1)))
    return _draw_from_classes(codes, members, sizes, key)


def _draw_from_classes(codes: Array | None, members: Array, sizes: Array, key: int) -> Drawn:
    count, size = int(members.sum()), int(sizes.sum())
    classes = (0, 0) if codes is None else (codes, codes.itemsize)
    arguments = (*classes, count, *np.divmod(sizes, members), members.copy(), key)
    if size <= 2 * count:
        ids = np.empty(size + _SPARE_TICKETS, np.int32)
        _select.without_gil(*arguments, ids, 0)
        return Listed(ids[:size])
    firsts = np.zeros(count + 1, np.int64)
    _select.without_gil(*arguments, 0, firsts)
    return Counted(firsts)


@Kernel
def _select(
    codes: Address,
    code_bytes: int,
    count: int,
    each: Int64s,
    extra: Int64s,
    left: Int64s,
    key: int,
    ids: Int32s,
    firsts: Int64s,
) -> None:
    """By class: every sample comes `each` times, and `extra` of those `left` come once more."""
    ticket, code = 0, np.int64(0)
    for i in range(count):
        if code_bytes == 1:
            code = np.int64(pointer(codes, np.uint8)[i])
        elif code_bytes:
            code = np.int64(pointer(codes, np.uint32)[i])
        chance = np.int64(draw(key, i) >> np.uint64(32))
        is_chosen = chance * left[code] >> 32 < extra[code]
        extra[code] -= is_chosen
        left[code] -= 1
        times = each[code] + is_chosen
        if address_of(firsts):
            firsts[i + 1] = ticket + times
        else:
            # A branch on small random counts would mostly be guessed wrong.
            ids[ticket] = ids[ticket + 1] = i
            if times > _SPARE_TICKETS:
                for k in range(_SPARE_TICKETS, times):
                    ids[ticket + k] = i
        ticket += times
