"""Several fields as one: stacked on a new axis, or concatenated along one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import VARIES, Array
from stoker.native.numbers import number_code
from stoker.sources.model.layouts import FieldLayout, Joint
from stoker.sources.model.view import View

# Fields by name, in order. One may come twice.
Operands: TypeAlias = Sequence[tuple[str, FieldLayout]]


def stacked(view: View, operands: Operands) -> FieldLayout:
    first = operands[0][1]
    for name, layout in operands:
        is_alike = all(
            getattr(first, x) == getattr(layout, x)
            for x in ("outer_shape", "element_shape", "joint")
        )
        if not (is_alike and _agree(view, first, layout)):
            ranks_differ = len(first.field.shape) != len(layout.field.shape)
            advice = "; select(..., concatenate=True) joins them along an axis" * ranks_differ
            raise ConfigError(
                f"cannot stack {operands[0][0]!r}, which is {first.field}, with {name!r}, which is "
                f"{layout.field}: their shapes must agree in every file, and both be numbers"
                f"{advice}"
            )
    layouts = [replace(x, which=x.which[None], offsets=x.offsets[None]) for _, x in operands]
    return _along(layouts, 0, first.element_shape, first.joint)


def concatenated(view: View, operands: Operands, axis: int) -> FieldLayout:
    """A field with an axis fewer than the others gains it at `axis`."""
    shapes = {name: x.outer_shape + x.element_shape for name, x in operands}
    rank = max(map(len, shapes.values()))
    if len({*map(len, shapes.values())}) == 1 and (axis == rank or not rank):
        rank += 1  # They all gain it.
    if not -rank <= axis < rank:
        raise ConfigError(f"fields of shapes {shapes} have no axis {axis} to concatenate along")
    axis %= rank
    _require_matching(shapes, rank, axis)
    layouts = [_gaining_outer_axis(x, rank, axis) for _, x in operands]
    outer = min(len(x.outer_shape) for x in layouts)
    if outer <= axis:
        layouts = [_as_pieces(x, rank - outer, outer, axis - outer) for x in layouts]
    first = layouts[0]
    for (name, _), layout in zip(operands, layouts, strict=True):
        is_alike = len(layout.outer_shape) == outer and (
            outer <= axis or layout.joint == first.joint
        )
        if not is_alike or (outer <= axis and not _cuts_on(layout, axis - outer)):
            raise ConfigError(
                f"cannot concatenate {name!r} along axis {axis}, as its axes come from other "
                "stacks or windows than the other fields'; concatenate first, or pick another axis"
            )
        if not _agree(view, first, layout):
            raise ConfigError(
                f"cannot concatenate {operands[0][0]!r} with {name!r}: their other axes must agree "
                "in every file, both be numbers, and both be cropped and padded alike"
            )
    if outer > axis:
        return _along(layouts, axis, first.element_shape, first.joint)
    lengths = tuple(length for x in layouts if x.joint for length in x.joint.lengths)
    shape = list(first.element_shape)
    shape[axis - outer] = sum(lengths)
    return _along(layouts, -1, tuple(shape), Joint(axis - outer, lengths))


def _require_matching(shapes: Mapping[str, tuple[int, ...]], rank: int, axis: int) -> None:
    others = {x if len(x) < rank else x[:axis] + x[axis + 1 :] for x in shapes.values()}
    if len(others) > 1:
        raise ConfigError(f"fields of shapes {shapes} cannot be concatenated along axis {axis}")
    if any(len(shape) == rank and shape[axis] == VARIES for shape in shapes.values()):
        raise ConfigError(f"axis {axis} varies in {shapes}, so they cannot be concatenated on it")


def _gaining_outer_axis(layout: FieldLayout, rank: int, axis: int) -> FieldLayout:
    outer = len(layout.outer_shape)
    if outer + len(layout.element_shape) == rank or axis >= outer:
        return layout
    which, offsets = (np.expand_dims(x, axis) for x in (layout.which, layout.offsets))
    return replace(layout, which=which, offsets=offsets)


def _as_pieces(layout: FieldLayout, rank: int, outer: int, axis: int) -> FieldLayout:
    """With elements of `rank` axes that have a joint on `axis`. Where it cannot, as it is."""
    shape, extra = list(layout.element_shape), len(layout.outer_shape) - outer
    if layout.joint or extra > (axis == 0):
        return layout
    which, offsets = layout.which, layout.offsets
    if not extra:  # Else its last outer axis becomes the pieces.
        which, offsets = which[..., None], offsets[..., None]
    if len(shape) < rank:
        shape.insert(axis, which.shape[-1])
    joint = Joint(axis, (shape[axis] // which.shape[-1],) * which.shape[-1])
    return replace(layout, which=which, offsets=offsets, element_shape=tuple(shape), joint=joint)


def _cuts_on(layout: FieldLayout, axis: int) -> bool:
    """Whether it has a joint there, and none inside an array within a record."""
    return (
        layout.joint is not None
        and layout.joint.axis == axis
        and not any(
            x.inner_shape and axis > layout.axes_of(x)[-len(x.inner_shape)] for x in layout.members
        )
    )


def _along(
    layouts: Sequence[FieldLayout], axis: int, shape: tuple[int, ...], joint: Joint | None
) -> FieldLayout:
    dtype = np.result_type(*(layout.dtype for layout in layouts))
    bases = np.cumsum([0, *(len(layout.members) for layout in layouts)])
    return replace(
        layouts[0],
        members=tuple(member for layout in layouts for member in layout.members),
        which=np.concatenate(
            [x.which + base for x, base in zip(layouts, bases, strict=False)], axis
        ),
        offsets=np.concatenate([layout.offsets for layout in layouts], axis),
        element_shape=shape,
        dtype=dtype,
        joint=joint,
        fill=_common_fill(layouts, dtype),
    )


def _common_fill(layouts: Sequence[FieldLayout], dtype: np.dtype[Any]) -> Array | None:
    fills = {x.fill.astype(dtype).tobytes(): x.fill for x in layouts if x.fill is not None}
    if len(fills) > 1:
        values = " and ".join(map(str, fills.values()))
        raise ConfigError(f"patches that are padded with {values} cannot make one field")
    return next((fill.astype(dtype) for fill in fills.values()), None)


def _agree(view: View, one: FieldLayout, other: FieldLayout) -> bool:
    """In all but their fixed shapes."""
    if any(getattr(one, x) != getattr(other, x) for x in ("patched", "pads_with_zero", "boxed")):
        return False
    for axis in (k for k, length in enumerate(one.element_shape) if length == VARIES):
        if not np.array_equal(_lengths(view, one, axis), _lengths(view, other, axis)):
            return False
    return one.dtype == other.dtype or all(number_code(x.dtype) for x in (one, other))


def _lengths(view: View, layout: FieldLayout, axis: int) -> Array:
    """Along an axis of its elements that varies: in each part, or for ragged rows in each row."""
    member = layout.members[0]
    column, own = member.column, layout.axes_of(member).index(axis)
    if column.offsets is None or own:
        return view.table.shapes_of(column)[:, own + (column.offsets is None)]
    first, end = column.stored_rows(column.own_rows(np.arange(view.table.row_count)))
    lengths: Array = end - first
    return lengths
