"""The order of data that is streamed. Stored checkpoints replay it unchanged.

The row groups are shuffled, and cut into cohorts that each fill one step of the window. The order
is a series of stretches, each a shuffle of an even part of every cohort then in the window. From
one stretch to the next, one cohort leaves and one enters.
"""

import bisect
import functools

import numpy as np

from stoker.fields import Array
from stoker.loader.order.orders import Block, Cohort, Draw, Intake, Luck, Order
from stoker.native.compile import Kernel
from stoker.native.hashing import draw, shuffle_values
from stoker.native.memory import Address, Int64s, address_of, call, pointer, record
from stoker.native.program import Meter, Program
from stoker.sources.reading.groups import Groups

_COHORTS_AHEAD = 2
# Planning costs as much for a small cohort as for many, so they are planned up to these sizes.
_INTAKE_BYTES, _INTAKE_SAMPLES = 64 << 20, 1 << 15
# A cohort is in the window for `life` stretches from stretch `enters`. Its groups start at `cut`.
_COHORT = np.dtype([(name, np.int64) for name in ("size", "enters", "life", "cut")])
_COHORT_BYTES = _COHORT.itemsize
# `joined` points at where each group starts among the samples, `firsts` at its first sample.
_PLAN = np.dtype(
    [(name, np.int64) for name in ("cohorts", "joined", "firsts", "ends", "live", "key", "shuffle")]
)


class WindowOrder(Order):
    """Samples `first` to `end` of the shuffled row groups."""

    def __init__(self, luck: Luck, groups: Groups, first: int, end: int) -> None:
        self._luck, self._order = luck, groups.order
        total = len(groups.costs)
        drawn = luck.permute(np.arange(total), total, "groups", int(groups.bounds[-1]))
        sizes = np.diff(groups.bounds)[drawn]
        starts = sizes.cumsum() - sizes
        low, high = starts.clip(first, end), (starts + sizes).clip(first, end)
        ours = high > low
        self._firsts = (groups.bounds[drawn] + low - starts)[ours]
        self._joined = np.append(low[ours], end)
        cuts = _cut_into_cohorts(groups.costs[drawn[ours]], groups.cohort_bytes)

        count = len(cuts) - 1
        self._width = width = min(groups.width, count) if luck.shuffle else 1
        # The window starts and ends half full, lest a cohort be drawn far faster than the rest.
        lead = 0 if width == count else width // 2
        stretches = np.arange(count - width + 2 * lead + 1)
        enters = np.maximum(np.arange(count) + lead - width + 1, 0)
        leaves = np.minimum(np.arange(count) + lead, stretches[-1])
        sizes, lives = np.diff(self._joined[cuts]), leaves - enters + 1
        self._cohorts = np.zeros(count + 1, _COHORT)
        self._cohorts["cut"] = cuts
        for name, values in (("size", sizes), ("enters", enters), ("life", lives)):
            self._cohorts[name][:-1] = values

        lengths = np.zeros(len(stretches) + width, np.int64)
        for age in range(width):
            np.add.at(lengths, enters + age, (sizes + lives - 1 - age) // lives * (age < lives))
        self._ends = np.append(0, lengths[: len(stretches)].cumsum())
        live = leaves.searchsorted(stretches), enters.searchsorted(stretches, side="right")
        self._live = np.stack(live, axis=1)
        arrays = (self._cohorts, self._joined, self._firsts, self._ends, self._live)
        key = luck.key("window", first, end)
        shuffle = shuffle_values.address if luck.shuffle else 0
        self._plan = np.array((*(x.ctypes.data for x in arrays), key, shuffle), _PLAN)
        self._intake_cohorts = max(_INTAKE_BYTES // groups.cohort_bytes, 1)
        self._first_made, self._made = 0, list[Cohort]()

    def take(self, positions: Array) -> Block:
        ids, numbers, slots = np.empty((3, len(positions)), np.int64)
        program, parts = Program(), np.empty(self._width + 1, np.int64)
        program.add(Meter.READ, _place, self._plan, positions, len(ids), ids, numbers, slots, parts)
        program.run()
        ids = ids if self._order is None else self._order[ids]
        return _WindowBlock(self, ids, self._luck.keys(ids), positions, numbers, slots)

    def live_at(self, first: int, last: int) -> range:
        """The cohorts that are in the window at any position from `first` to `last`."""
        ends, live = self._as_lists
        return range(
            live[bisect.bisect(ends, first) - 1][0], live[bisect.bisect(ends, last) - 1][1]
        )

    def cohorts(self, first: int, end: int) -> list[Cohort]:
        """Neither `first` nor `end` may fall from call to call."""
        end = min(end, len(self._cohorts) - 1)
        del self._made[: first - self._first_made]
        self._first_made = first
        while first + len(self._made) < end:
            intake = self._intake_from(first + len(self._made))
            self._made += [Cohort(intake, place) for place in range(len(intake.cohort_sizes))]
        return self._made[: end - first]

    @functools.cached_property
    def _as_lists(self) -> tuple[list[int], list[list[int]]]:
        return self._ends.tolist(), self._live.tolist()

    def _intake_from(self, number: int) -> Intake:
        cuts = self._cohorts["cut"][number : number + self._intake_cohorts + 1]
        starts = self._joined[cuts]
        count = max(int(starts.searchsorted(starts[0] + _INTAKE_SAMPLES, side="right")), 2)
        first, end = cuts[0], cuts[count - 1]
        sizes = np.diff(self._joined[first : end + 1])
        cohort_sizes = np.diff(starts[:count]).tolist()
        return Intake(self._luck, self._firsts[first:end], sizes, self._order, cohort_sizes)


class _WindowBlock(Block):
    def __init__(
        self,
        order: WindowOrder,
        ids: Array,
        keys: Array,
        positions: Array,
        numbers: Array,
        slots: Array,
    ) -> None:
        super().__init__(ids, keys)
        self._order, self._positions, self._numbers, self._slots = order, positions, numbers, slots

    def draw(self, first: int, end: int) -> Draw:
        live = self._order.live_at(self._positions.item(first), self._positions.item(end - 1))
        cohorts = self._order.cohorts(live.start, live.stop + _COHORTS_AHEAD)
        part = slice(first, end)
        return Draw(
            self.ids[part],
            self.keys[part],
            cohorts[: len(live)],
            self._numbers[part],
            self._slots[part],
            live.start,
            cohorts[len(live) :],
        )


def _cut_into_cohorts(costs: Array, cohort_bytes: int) -> Array:
    spent, cuts = np.append(0, costs.cumsum()), [0]
    while cuts[-1] < len(costs):
        cuts.append(int(spent.searchsorted(spent[cuts[-1]] + cohort_bytes, side="right")) - 1)
    return np.array(cuts)


@Kernel
def _place(
    plan_at: Address,
    positions: Int64s,
    count: int,
    ids: Int64s,
    numbers: Int64s,
    slots: Int64s,
    parts: Int64s,
) -> None:
    """For each position: its cohort, its slot there, and its index into the groups' samples."""
    plan = record(plan_at, _PLAN)
    ends, live = pointer(plan.ends, np.int64), pointer(plan.live, np.int64)
    joined, firsts = pointer(plan.joined, np.int64), pointer(plan.firsts, np.int64)
    stretch, first = 0, 0
    while first < count:
        while ends[stretch + 1] <= positions[first]:
            stretch += 1
        end = first
        while end < count and positions[end] < ends[stretch + 1]:
            slots[end] = positions[end] - ends[stretch]
            end += 1
        if plan.shuffle:
            length, key = ends[stretch + 1] - ends[stretch], np.int64(draw(plan.key, ~stretch))
            call(plan.shuffle, (address_of(slots) + 8 * first, end - first, length, key))

        oldest, width = live[2 * stretch], live[2 * stretch + 1] - live[2 * stretch]
        parts[0] = 0
        for k in range(width):
            cohort = record(plan.cohorts + (oldest + k) * _COHORT_BYTES, _COHORT)
            later = cohort.enters + cohort.life - 1 - stretch
            parts[k + 1] = parts[k] + (cohort.size + later) // cohort.life

        for i in range(first, end):
            k = 0
            for other in range(1, width):
                k += slots[i] >= parts[other]
            cohort_at = plan.cohorts + (oldest + k) * _COHORT_BYTES
            cohort = record(cohort_at, _COHORT)
            # Each `life` neighbouring samples are dealt over the stretches, from a random one on.
            slot = (slots[i] - parts[k]) * cohort.life
            start, dealt = joined[cohort.cut], min(cohort.life, cohort.size - slot)
            chance = np.int64(draw(plan.key, start + slot) >> np.uint64(32))
            turn = stretch - cohort.enters + (chance * dealt >> 32)
            slot += turn - dealt * (turn >= dealt)

            group = cohort.cut
            span = record(cohort_at + _COHORT_BYTES, _COHORT).cut - group
            while span > 1:
                group += (span >> 1) * (joined[group + (span >> 1)] <= start + slot)
                span -= span >> 1
            ids[i], numbers[i] = firsts[group] + start + slot - joined[group], oldest + k
            slots[i] = slot
        first = end
