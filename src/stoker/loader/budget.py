"""Judges whether `memory` is enough, and finds a figure that would be."""

import math
from collections.abc import Callable
from typing import TypeAlias

from stoker.errors import ConfigError, warn
from stoker.loader.order.costs import counted_spans
from stoker.loader.order.memory_plan import MemoryPlan, MemoryPlanner
from stoker.loader.order.row_groups import RowGroups
from stoker.sources.model.spans import RowSpan, spread_bytes
from stoker.units import format_bytes, rounded_up

WELL_MIXED = 64
_SEARCH_STEPS = 9
_SMALL_OVERDRAFT = 48 << 20

# Takes a plan and the batch size.
Requirement: TypeAlias = Callable[[MemoryPlan, int], bool]


def checked_plan(planner: MemoryPlanner, memory: int) -> MemoryPlan:
    """The division of `memory`, with an error or a warning if it is too small."""
    plan = planner.divide(memory)
    if not works(plan, planner.batch_size):
        held = "three batches" + " and two row groups" * bool(plan.streaming)
        held = "the rows of one batch, as they are stored" if _has_window(plan) else held
        remedy = "a smaller batch_size"
        if planner.inflated_bytes:
            held += f" beside the {format_bytes(planner.inflated_bytes)} that the files unpack to"
            remedy = "unpack them, as gunzip does, so that they can be read in place"
        raise ConfigError(
            f"memory={format_bytes(memory)} is too small for {held}; pass memory="
            f'"{format_bytes(least_memory(planner, memory, works))}" or more, or {remedy}'
        )
    _require_room_for_spread_rows(planner, plan, memory)
    if planner.shuffle and plan.streaming and not mixes_well(plan, planner.batch_size):
        needed = least_memory(planner, memory, mixes_well)
        count = mixed_groups(plan.streaming)
        fitting = "1 of the row groups fits" if count == 1 else f"{count} row groups fit"
        warn(
            f"only {fitting} the shuffle window, so batches "
            f'are poorly mixed; memory="{format_bytes(needed)}" would mix {WELL_MIXED} or hold all'
        )
    return plan


def works(plan: MemoryPlan, batch_size: int) -> bool:
    """All the stored rows of a batch are held at once, which may overdraw the window a little."""
    overdraft = 0
    if groups := plan.streaming:
        entering = math.ceil(batch_size * groups.sample_bytes / groups.block_bytes)
        overdraft = (groups.mixed_blocks + entering - groups.fitting_blocks) * groups.block_bytes
    tolerated = max(_SMALL_OVERDRAFT, (plan.ring_bytes + plan.data_bytes) // 16)
    return _has_window(plan) and overdraft <= tolerated


def mixes_well(plan: MemoryPlan, batch_size: int) -> bool:
    groups = plan.streaming
    is_mixed = groups is None or mixed_groups(groups) >= min(WELL_MIXED, len(groups.costs))
    return is_mixed and works(plan, batch_size)


def mixed_groups(groups: RowGroups) -> int:
    """About how many row groups batches are drawn from at once."""
    in_a_block = max(groups.block_bytes // int(groups.costs.mean()), 1)
    return min(max(groups.mixed_blocks, 0) * in_a_block, len(groups.costs))


def least_memory(planner: MemoryPlanner, too_little: int, requirement: Requirement) -> int:
    low, high = too_little, planner.memory_to_hold_all()
    for _ in range(_SEARCH_STEPS):
        middle = rounded_up(math.isqrt(low * high))
        if middle >= high:
            break
        suffices = requirement(planner.divide(middle), planner.batch_size)
        low, high = (low, middle) if suffices else (middle, high)
    return high


def _require_room_for_spread_rows(planner: MemoryPlanner, plan: MemoryPlan, memory: int) -> None:
    """Streaming whole rows of that kind would fetch the array again for each block."""
    spreads = {span: x for span in counted_spans(planner.view) if (x := spread_bytes(span))}

    def fits(span: RowSpan, plan: MemoryPlan) -> bool:
        is_refetched = span in plan.residency.streamed and not span.patch
        return spreads[span] <= plan.fetch_bytes and not is_refetched

    for span in (x for x in spreads if not fits(x, plan)):
        while not fits(span, plan) or not works(plan, planner.batch_size):
            plan = planner.divide(memory := rounded_up(memory + memory // 8))
        raise ConfigError(
            f"what a sample takes of {span.column.name!r} is spread over "
            f"{format_bytes(spreads[span])} of a remote array; pass "
            f'memory="{format_bytes(memory)}" or more, download it, or store it in chunks'
        )


def _has_window(plan: MemoryPlan) -> bool:
    """One block must be drawn from while the next is read."""
    return plan.data_bytes >= 0 and (plan.streaming is None or plan.streaming.mixed_blocks > 0)
