"""Windows that reach beyond the ends of their file or episode."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.sources.model.columns import Column, Member
from stoker.sources.model.layouts import FieldLayout
from stoker.sources.model.parts import RepeatedPart
from stoker.sources.model.ranges import Ranges
from stoker.sources.model.samples import Runs, Samples
from stoker.sources.model.view import View
from stoker.sources.ops.computed import as_stored
from stoker.sources.ops.joins import labelled

# No data bounds the length of a padded window, and each of its rows takes memory to plan.
_LONGEST = 1 << 24


class PaddedWindows(Runs):
    """A window at every `stride` samples of each stretch, limited to that stretch's rows."""

    def __init__(
        self, parent: Samples, firsts: Array, lengths: Array, stride: int, *, is_subset: bool
    ) -> None:
        super().__init__(parent, firsts, -(-lengths // stride), stride, is_subset=is_subset)
        self._first_rows = parent.rows(firsts)
        self._end_rows = self._first_rows + lengths

    def limits(self, ids: Array) -> Ranges:
        stretch = self._ends.searchsorted(ids, side="right")
        return Ranges(self._first_rows[stretch], self._end_rows[stretch])

    def describe(self) -> str:
        return f"{super().describe()}; padded"

    @property
    def has_limits(self) -> bool:
        return True


def require_paddable(view: View, pad: str, span: int) -> None:
    if not isinstance(pad, str) or pad not in ("edge", "zero"):
        raise ConfigError(f'pad must be "edge", "zero" or None, not {pad!r}')
    if not len(view.samples):
        raise ConfigError("the source has no samples to take windows of")
    if span > _LONGEST:
        raise ConfigError(f"a padded window may span up to {_LONGEST:,} rows, not {span:,}")
    if view.row_step != 1 or any(layout.offsets.any() for layout in view.layouts.values()):
        raise ConfigError("windows of windows cannot be padded; give all the offsets in one call")


def padded(view: View, offsets: Mapping[str, Array], pad: str) -> View:
    """The windows of `view`, padded so, with a mask for each field that has an axis of offsets."""
    view = labelled(as_stored(view))
    table = view.table
    # A mask is a window over a column that is true in every row, and padded with zeros.
    always = Column(
        "valid", (RepeatedPart(np.array(True), table.row_count),), labels=table.labels[:1]
    )
    mask = replace(FieldLayout.of(Member.whole(always)), pads_with_zero=True)
    layouts = {x: replace(y, pads_with_zero=pad == "zero") for x, y in view.layouts.items()}
    for name, rows in offsets.items():
        if not rows.ndim:
            continue
        if (added := f"{name}_valid") in layouts:
            raise ConfigError(f"padded windows add the field {added!r}; rename yours with select()")
        layouts[added] = replace(mask, which=np.zeros_like(rows), offsets=rows)
    return replace(view, table=replace(table, own_parts=table.parts)).with_layouts(layouts)
