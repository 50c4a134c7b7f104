"""A feed's rows in memory, one series after another."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.streams.feeds.feed import Feed, TimedRows


@dataclass(frozen=True)
class Panel:
    """The series are numbered in the order of their ids, however the feed had mixed them."""

    name: str
    rows: TimedRows
    ids: list[Hashable]  # Without ids there is one series, None.
    keys: list[str]

    @staticmethod
    def load(feed: Feed) -> "Panel":
        rows, known = feed._load(), feed._ids
        if not len(rows.times) and feed.counts.rows and not feed._rewinds:
            raise ConfigError(
                "a Push gives each row once, and an earlier reader has taken them all; "
                "read(DataFrame) can be read again"
            )
        numbers = np.flatnonzero(np.bincount(rows.series)).tolist()
        numbers.sort(key=lambda number: _sort_key(known.ids[number]))
        ranks = np.zeros(len(known), np.int64)
        ranks[numbers] = np.arange(len(numbers))
        rows.series = ranks[rows.series]
        if (rows.series[1:] < rows.series[:-1]).any():
            # NumPy sorts short integers by their digits, which is several times as fast.
            narrow = rows.series.astype(np.min_scalar_type(len(numbers)))
            rows = rows.pick(np.argsort(narrow, kind="stable"))
        ids, keys = ([names[number] for number in numbers] for names in (known.ids, known.keys))
        return Panel(feed._name, rows, ids, keys)  # type: ignore[arg-type]

    @property
    def has_ids(self) -> bool:
        return any(id is not None for id in self.ids[:1])

    @property
    def categories(self) -> list[Hashable] | None:
        """The ids, unless all are numbers that can stand for themselves."""
        are_numbers = all(isinstance(id, int) and abs(id) < 2**63 for id in self.ids)
        return None if are_numbers or not self.has_ids else self.ids

    def labels(self) -> Array:
        """What a batch's `id` holds for each series."""
        is_coded = self.categories or not self.has_ids
        return np.arange(len(self.ids)) if is_coded else np.array(self.ids, np.int64)

    def name_series(self, row: int) -> str:
        id = self.ids[self.rows.series[row]] if self.has_ids else None
        return self.name if id is None else f"{self.name}, series {id!r}"


def _sort_key(id: Hashable) -> list[tuple[bool, Hashable]]:
    return [(isinstance(part, str), part) for part in (id if isinstance(id, tuple) else (id,))]
