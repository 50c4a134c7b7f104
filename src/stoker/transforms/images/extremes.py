"""How small and how large a pass that draws its sizes can make images of one size."""

from collections.abc import Iterator
from dataclasses import replace

from stoker.transforms.images.geometry import CROPS, PADS, RESIZES, GeometryKind, GeometryOp
from stoker.transforms.images.resample_pass import ResamplePass

_BETWEEN_FACTORS = (GeometryKind.ZOOM_OUT, GeometryKind.SCALE_JITTER)


def draws_sizes(resampling: ResamplePass) -> bool:
    """Whether it gives images of one size several."""
    return any(
        (op.kind in _BETWEEN_FACTORS and op.low < op.high)
        or (op.kind == GeometryKind.CHOSEN_SHORTER and op.size > 1)
        or (is_conditional and op.kind in (*CROPS, *PADS, *RESIZES))
        or op.kind == GeometryKind.GIVEN_CROP
        for op, is_conditional in _without_conditions(resampling)
    )


def extreme_passes(resampling: ResamplePass) -> Iterator[ResamplePass]:
    """The pass with its smallest resizing, with its largest, and with only what is certain.

    Each has the least padding, so whatever crop fits them all fits every sample.
    """
    ops = list(_without_conditions(resampling))
    for end, is_certain in ((0, False), (-1, False), (0, True)):
        skipped = (*PADS, *RESIZES) if is_certain else PADS
        kept = [op for op, is_conditional in ops if not (is_conditional and op.kind in skipped)]
        table = resampling.table
        if table is not None and any(op.kind == GeometryKind.CHOSEN_SHORTER for op in kept):
            table = table[[end]]
        yield replace(resampling, ops=tuple(_pinned(op, end) for op in kept), table=table)


def _without_conditions(resampling: ResamplePass) -> Iterator[tuple[GeometryOp, bool]]:
    """The other ops, and whether each may be skipped."""
    is_conditional = False
    for op in resampling.ops:
        if op.kind != GeometryKind.CONDITION:
            yield op, is_conditional
        is_conditional = op.kind == GeometryKind.CONDITION


def _pinned(op: GeometryOp, end: int) -> GeometryOp:
    if op.kind in _BETWEEN_FACTORS:
        factor = op.low if op.kind == GeometryKind.ZOOM_OUT else (op.low, op.high)[end]
        return op._replace(low=factor, high=factor)
    return op._replace(size=1) if op.kind == GeometryKind.CHOSEN_SHORTER else op
