"""Tells when `memory` leaves threads without images to decode, and how much would not."""

import math

from stoker.errors import warn
from stoker.loader.host.pipeline import HostPipeline
from stoker.loader.order.memory_plan import MemoryPlan, MemoryPlanner
from stoker.units import format_bytes, rounded_up

# So few idle threads are left to `stats()`.
_FEW = 4


def warn_of_idle_threads(host: HostPipeline, planner: MemoryPlanner, memory: int) -> None:
    """Only if they are most of the threads, and the epoch has batches for them."""
    if host.image_threads is None:
        return
    way, steps = host.concurrency, host.epoch_steps
    is_wasteful = host.image_threads.threads - way.busy > max(way.busy, _FEW) and steps > way.jobs
    if is_wasteful and (remedy := remedy_for_idle_threads(host, planner, memory)):
        order = "; that changes the order of streamed data" * bool(host.plan.streaming)
        warn(f"memory={format_bytes(memory)} leaves most cores idle: {remedy}{order}")


def remedy_for_idle_threads(host: HostPipeline, planner: MemoryPlanner, memory: int) -> str | None:
    """None if all threads decode, or if more memory would not make them."""
    images, busy = host.image_threads, host.concurrency.busy
    if images is None or busy == images.threads or (needed := images.room_for_all()) is None:
        return None
    while (room := _sure_room(host, planner.divide(memory))) < needed:
        memory = rounded_up(math.ceil(memory * needed / room))
    return (
        f'raise memory to "{format_bytes(memory)}", which decodes on {images.threads} threads '
        f"instead of {busy}"
    )


def _sure_room(host: HostPipeline, plan: MemoryPlan) -> int:
    """What the data leaves counts only if no encoded images can come to be kept in it."""
    parts = (part for x in host.stages.view.columns if x.is_variable for part in x.parts)
    if all(x.is_local and (y := x.row_index) and (y.rows_are_files or y.in_archive) for x in parts):
        return plan.ring_bytes + max(plan.for_reader.spare_bytes - host.reader.held_bytes, 0)
    return plan.ring_bytes
