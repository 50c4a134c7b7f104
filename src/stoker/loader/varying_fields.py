"""Hands the fields whose shapes vary to their transforms."""

import numpy as np

from stoker.fields import VARIES, Field
from stoker.sources.model.layouts import FieldLayout
from stoker.sources.model.view import View
from stoker.sources.ops.varying import can_defer, defer_varying
from stoker.transforms import ChannelsFirst, Decode, PadTo
from stoker.transforms.compiler.transform import Transform
from stoker.transforms.compiler.uses import Dicts, named_fields, uses_of
from stoker.transforms.images.loading import Images
from stoker.transforms.images.varying import is_image
from stoker.transforms.ragged.boxes import Boxes

# Memory is planned for a row so long that one batch in about this many has a longer one.
_BATCHES_FOR_A_LONGER_ROW = 4
_MOST_MEASURED_ROWS = 1 << 16


def open_varying(
    view: View, dicts: Dicts, batch_size: int, *, boxes_all: bool
) -> tuple[View, dict[str, Images | Boxes]]:
    """A view in which no shape varies, and what the values of some of its fields stand for."""
    named, uses = named_fields(dicts), list(uses_of(dicts, list(view.fields)))
    by_file = [
        x for x, layout in view.layouts.items() if layout.varies and (boxes_all or x in named)
    ]
    # Boxes, key points and labels are lists, however much their shapes look like an image's.
    lists = {x for use in uses for target in use.coordinates for x in target.fields}
    deferred = [
        name
        for name in (named - lists).intersection(by_file)
        if can_defer(view, name)
        and _is_as_released(view.fields[name], [x.transform for x in uses if name in x.names])
    ]
    view, arrays = defer_varying(view, deferred)
    view = view.boxing(by_file)
    view.require_fixed_shapes()
    boxes = {
        name: _describe(layout, content, batch_size, by_file=name in by_file)
        for name, layout in view.layouts.items()
        if (content := layout.content) and (boxes_all or name in named)
    }
    return view, {**boxes, **view.encodings, **arrays}


def _is_as_released(field: Field, transforms: list[Transform]) -> bool:
    """Whether earlier releases took these transforms for such arrays, and so wrote checkpoints."""
    first = transforms[0] if transforms else None
    if any(isinstance(x, PadTo) and x._is_longest for x in transforms):
        return False
    if isinstance(first, Decode):
        return len(field.shape) == 1
    return is_image(field.shape) or isinstance(first, ChannelsFirst)


def _describe(layout: FieldLayout, content: Field, batch_size: int, *, by_file: bool) -> Boxes:
    native = Field(content.shape, content.dtype.newbyteorder("="))
    has_plain_bytes = layout.boxed or (native == content and content.shape.count(VARIES) == 1)
    longest = _longest(layout, batch_size) if layout.boxed else None
    return Boxes(native, longest, by_file, has_plain_bytes)


def _longest(layout: FieldLayout, batch_size: int) -> tuple[int, ...]:
    """From the stored shapes. The very longest row never counts."""
    longest = np.array(layout.element_shape)
    for member in layout.members:
        column = member.column
        count = int(column.row_starts[-1])
        rows = np.arange(0, count, count // _MOST_MEASURED_ROWS + 1)
        shapes = column.shapes[column.row_starts.searchsorted(rows, side="right") - 1]
        if column.offsets:
            first, end = column.stored_rows(rows)
            shapes[:, 0] = end - first
        share = 1 - 1 / (_BATCHES_FOR_A_LONGER_ROW * batch_size * layout.which.size)
        lengths = np.quantile(
            shapes[:, 0 if column.offsets else 1 :], share, axis=0, method="lower"
        )
        for axis, length in zip(layout.axes_of(member), lengths, strict=False):
            if layout.element_shape[axis] == VARIES:
                longest[axis] = max(longest[axis], length)
    return tuple(longest.tolist())
