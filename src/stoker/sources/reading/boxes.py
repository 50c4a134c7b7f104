"""Copies a strided N-dimensional box."""

from stoker.native.compile import Kernel
from stoker.native.memory import call, copy_bytes, nth_record, stack_words
from stoker.sources.reading.structs import BOX_AXIS, BOX_WORDS


@Kernel
def copy_box(
    box: int, rank: int, target: int, source: int, size: int, converter: int, parameters: int
) -> int:
    """Copy items of `size` bytes, or pass each line of them to `converter` and sum its results.

    `box` holds a BOX_AXIS for each axis, and is overwritten.
    """
    # Drop axes of length 1, and join neighbours that run on in both the source and the target.
    last = -1
    for k in range(rank):
        axis = nth_record(box, BOX_AXIS, k)
        length, source_stride, target_stride = axis.length, axis.source_stride, axis.target_stride
        if length == 1:
            continue
        if last >= 0:
            outer = nth_record(box, BOX_AXIS, last)
            runs_on = outer.source_stride == length * source_stride
            if runs_on and outer.target_stride == length * target_stride:
                length *= outer.length
                last -= 1
        last += 1
        kept = nth_record(box, BOX_AXIS, last)
        kept.length, kept.source_stride, kept.target_stride = length, source_stride, target_stride
    if not converter and last >= 0:  # A dense last axis becomes one large item.
        line = nth_record(box, BOX_AXIS, last)
        if line.source_stride == size and line.target_stride == size:
            size *= line.length
            last -= 1

    length, source_stride, target_stride = 1, 0, 0
    if last >= 0:
        line = nth_record(box, BOX_AXIS, last)
        length, source_stride, target_stride = line.length, line.source_stride, line.target_stride
    position = stack_words(BOX_WORDS)
    for k in range(last):
        position[k] = 0
    total = 0
    while True:
        if converter:
            arguments = (target, target_stride, source, source_stride, length, parameters)
            total += call(converter, arguments)
        else:
            to, origin = target, source
            for _ in range(length):
                # Constant sizes become single moves, which small chunks depend on.
                if size == 8:
                    copy_bytes(to, origin, 8)
                elif size == 4:
                    copy_bytes(to, origin, 4)
                elif size == 1:
                    copy_bytes(to, origin, 1)
                elif size == 2:
                    copy_bytes(to, origin, 2)
                else:
                    copy_bytes(to, origin, size)
                to += target_stride
                origin += source_stride
        # Step to the next line, as an odometer does.
        k = last - 1
        while True:
            if k < 0:
                return total
            axis = nth_record(box, BOX_AXIS, k)
            if position[k] + 1 < axis.length:
                break
            source -= position[k] * axis.source_stride
            target -= position[k] * axis.target_stride
            position[k] = 0
            k -= 1
        position[k] += 1
        source += axis.source_stride
        target += axis.target_stride
