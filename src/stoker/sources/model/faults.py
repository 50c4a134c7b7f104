"""Rows that a format finds damaged on opening. They are raised, or masked, when they are read."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stoker.fields import Array


@dataclass(frozen=True, eq=False)
class KnownFaults:
    """Those of one member in one part. What the part stores in their place is never delivered."""

    rows: Array  # Sorted, and counted in the part.
    codes: Array  # For each of them, an index into `causes`.
    causes: Sequence[str]

    @classmethod
    def of(cls, codes: Array, causes: Sequence[str]) -> "KnownFaults | None":
        """From a code for each row, which is 0 for a sound one. None if all are sound."""
        rows = np.flatnonzero(codes)
        return cls(rows, codes[rows], tuple(causes)) if len(rows) else None

    def cause(self, row: int) -> str:
        return self.causes[int(self.codes[self.rows.searchsorted(row)])]
