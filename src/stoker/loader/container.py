"""Holds `memory` against a container's memory limit."""

from stoker.errors import warn
from stoker.launchers import stated_local_ranks
from stoker.loader.budget import least_memory, works
from stoker.loader.order.memory_plan import MemoryPlanner
from stoker.prefetch.limits import memory_limit
from stoker.units import format_bytes, rounded_down

# Resident memory may grow to this many times the budget.
_OVERHEAD = 1.1


class _Default(str):
    """Text that is known by its identity, so that the same figure from a user is told apart."""


DEFAULT_MEMORY: str = _Default("2GB")


def fitted_memory(planner: MemoryPlanner, memory: int, is_default: bool) -> int:
    """`memory`, or less if it is only the default and cannot fit.

    It decides the order of streamed data, so it stays as it is wherever it might fit.
    """
    if (limit := memory_limit()) is None:
        return memory
    # All ranks must come to one figure, and Lightning's first makes its loader before the others
    # exist. So only a count that each has had from its start will do.
    ranks = stated_local_ranks() or 1
    share = limit // ranks
    where = f"the container's memory limit of {format_bytes(limit)}"
    where += f", which {ranks} ranks share" if ranks > 1 else ""
    if is_default and memory * _OVERHEAD > share:
        lowered = max(rounded_down(share // 2), 1)
        if not works(planner.divide(lowered), planner.batch_size):
            lowered = least_memory(planner, lowered, works)
        if lowered < memory:
            warn(
                f"the default memory of {format_bytes(memory)} does not fit {where}, so this "
                f'loader takes memory="{format_bytes(lowered)}"; pass that, or your own figure, '
                "to get the same order on any machine"
            )
            return lowered
    if memory > share:
        warn(
            f"memory={format_bytes(memory)} does not fit {where}; the system will end this "
            "process if the loader needs that much"
        )
    return memory
