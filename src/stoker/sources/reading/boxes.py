"""Copies a strided N-dimensional box."""

from stoker.native.compile import Kernel
from stoker.native.memory import Int64s, call, copy_bytes, stack_words
from stoker.sources.reading.structs import AXIS_WORDS


@Kernel
def copy_box(
    axes: Int64s, rank: int, target: int, source: int, size: int, converter: int, parameters: int
) -> int:
    """Copy items of `size` bytes, or pass each line of them to `converter` and sum its results.

    `axes` holds a (length, source stride, target stride) triple for each axis, and is overwritten.
    """
    top = -3
    for at in range(0, 3 * rank, 3):
        length, source_step, target_step = axes[at], axes[at + 1], axes[at + 2]
        if length == 1:
            continue
        if top >= 0 and axes[top + 1] == length * source_step:  # noqa: SIM102
            if axes[top + 2] == length * target_step:
                length *= axes[top]
                top -= 3
        top += 3
        axes[top], axes[top + 1], axes[top + 2] = length, source_step, target_step
    if not converter and top >= 0 and axes[top + 1] == size and axes[top + 2] == size:
        size *= axes[top]
        top -= 3

    length, source_step, target_step = 1, 0, 0
    if top >= 0:
        length, source_step, target_step = axes[top], axes[top + 1], axes[top + 2]
    position = stack_words(AXIS_WORDS)
    for at in range(0, top, 3):
        position[at] = 0
    total = 0
    while True:
        if converter:
            total += call(converter, (target, target_step, source, source_step, length, parameters))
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
                to += target_step
                origin += source_step
        at = top - 3
        while at >= 0 and position[at] + 1 == axes[at]:
            source -= position[at] * axes[at + 1]
            target -= position[at] * axes[at + 2]
            position[at] = 0
            at -= 3
        if at < 0:
            return total
        position[at] += 1
        source += axes[at + 1]
        target += axes[at + 2]
