"""Fetches extents that lie in several kinds or sets of objects at once."""

from collections.abc import Sequence

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.objects import Fetched, Objects, Traffic


class Fetch:
    """Bytes on their way from objects that are not local. Extent `i` is in `objects[owners[i]]`."""

    def __init__(self, objects: Sequence[Objects], owners: Array, extents: Array) -> None:
        self._count = len(extents)
        shares = {owner: np.flatnonzero(owners == owner) for owner in np.unique(owners).tolist()}
        self._requests = [(x, objects[owner].fetch(extents[x])) for owner, x in shares.items()]

    def done(self) -> bool:
        return all(future.done() for _, future in self._requests)

    def result(self) -> Fetched:
        """Wait for all the bytes. They stay valid for as long as this object is kept."""
        addresses, errors = np.zeros(self._count, np.int64), dict[int, DataError]()
        sizes, traffic = np.zeros_like(addresses), Traffic()
        for indices, future in self._requests:
            fetched = future.result()
            addresses[indices], sizes[indices] = fetched.addresses, fetched.sizes
            traffic.add(fetched.traffic)
            errors |= {int(indices[index]): error for index, error in fetched.errors.items()}
        return Fetched(addresses, sizes, self, errors, traffic)
