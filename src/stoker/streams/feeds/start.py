"""Where a reading goes on after a restart, and which earlier rows it needs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from stoker.fields import Array
from stoker.streams.clock import DAWN, DUSK
from stoker.streams.feeds.grid import TimeGrid


@dataclass(frozen=True)
class After:
    """For each series, the time up to which its rows have been dealt with."""

    times: Mapping[str, int] = field(default_factory=dict)  # By the key of its id.
    others: int = DAWN

    def of(self, key: str) -> int:
        return self.times.get(key, self.others)

    def named_times(self) -> list[int]:
        return [time for time in (*self.times.values(), self.others) if time != DAWN]

    def moved(self, move: Callable[[Array], Array]) -> "After":
        old = np.unique(np.array(self.named_times(), np.int64))
        new = dict(zip(old.tolist(), move(old).tolist(), strict=True)) | {DAWN: DAWN}
        return After({key: new[time] for key, time in self.times.items()}, new[self.others])


@dataclass(frozen=True)
class Start:
    """The rows that a reading must give: those `after`, and some history. More do no harm."""

    after: After
    rows: int  # Of each series, so many at or before its time.
    reach: int = DUSK  # But none that is older than its time by more than this.
    filled: tuple[int, ...] = ()  # Fields whose last value before those rows is needed too.
    bars: TimeGrid | None = None  # If set, the history begins with a whole one of these.

    def limit(self, key: str) -> int:
        """The time before which a series needs nothing, whatever its rows."""
        return max(self.after.of(key) - self.reach, DAWN) if self.reach < DUSK else DAWN

    def needed_from(self, key: str, times: Array, values: Array) -> int:
        """The time from which a series is needed, as far as its latest rows show it."""
        distinct = np.unique(times[times <= self.after.of(key)])
        if len(distinct) < self.rows:
            return self.limit(key)
        oldest = first = distinct[-self.rows]
        for number in self.filled:
            present = times[(times < first) & ~np.isnan(values[:, number])]
            if not len(present):
                return self.limit(key)
            oldest = min(oldest, present[-1])
        if self.bars:
            oldest = self.bars.edges(self.bars.steps(np.array([oldest])))[0]
        return max(int(oldest), self.limit(key))
