"""One pass over all of a view, in stored order, on all cores and in bounded memory."""

import contextlib
import functools
from collections.abc import Callable, Generator, Iterator
from typing import TypeVar

import numpy as np

from stoker.fields import VARIES, Array
from stoker.prefetch.pool import Pool, usable_cores
from stoker.sources.reading.immediate import open_reader
from stoker.sources.reading.reader import Reader
from stoker.sources.view import View

Result = TypeVar("Result")

_BLOCK_BYTES = 4 << 20
_BLOCK_SAMPLES = 1 << 17
_MOST_THREADS = 16


def sweep(view: View, visit: Callable[[Reader, Array], Result]) -> Generator[Result, None, None]:
    """What `visit(reader, ids)` gives for each block of samples. A block has one shape."""
    threads = min(usable_cores(), _MOST_THREADS)
    visits = (functools.partial(visit, *block) for block in _blocks(view))
    with contextlib.closing(Pool(threads)) as pool:
        yield from pool.ordered(visits, ahead=threads)


def _blocks(view: View) -> Iterator[tuple[Reader, Array]]:
    count = len(view.samples)
    varies = any(VARIES in field.shape for field in view.fields.values())
    order = None
    if not view.samples.ascending:
        order = view.samples.rows(np.arange(count)).argsort(kind="stable")
    reader, first = None, 0
    while first < count:
        if reader is None or varies:
            reader = open_reader(view.shaped_like(first if order is None else order[first]))
        ids = np.arange(first, min(first + _block_size(reader.view), count))
        ids = ids if order is None else order[ids]
        if varies:
            parts = view.store.part_of(view.samples.rows(ids))
            ids = ids[parts == parts[0]]
        yield reader, ids
        first += len(ids)


def _block_size(view: View) -> int:
    if view.encodings:
        return 1
    sample_bytes = sum(field.nbytes for field in view.fields.values())
    size = min(max(_BLOCK_BYTES // sample_bytes, 1), _BLOCK_SAMPLES)
    if any(layout.which.size > len(layout.members) for layout in view.layouts.values()):
        return size
    # Whole row groups, so that a large chunk is not decoded again for each block.
    parts = (member.column.parts[0] for x in view.layouts.values() for member in x.members)
    group = max((part.group_rows for part in parts if part.is_costly), default=1)
    return size if view.patch else -(-size // group) * group
