"""What would speed up each stage of a loader, beside more threads."""

from stoker.loader.device.placement import Placement
from stoker.loader.options import Options
from stoker.loader.order.budget import Budget, Planner
from stoker.loader.recipe import Recipe
from stoker.loader.sharding import default_threads
from stoker.units import format_bytes


def remedies_for(
    options: Options,
    recipe: Recipe,
    planner: Planner,
    budget: Budget,
    placement: Placement | None,
    threads: int | None,
) -> dict[str, str]:
    """By stage. `threads` are those in use, if the loader has started."""
    remedies, store = {}, recipe.view.store
    in_files = sum(not column.in_memory for column in store.columns)
    if budget.groups:
        enough = format_bytes(planner.memory_to_hold_all())
        remedies["decode"] = f'pass memory="{enough}" to decode each chunk only once'
    elif not store.read and len(budget.residency.kept) < in_files:
        remedies["read"] = "raise memory until the data fits, or move it to faster storage"
    if recipe.runs_users_python:
        remedies["transform"] = "replace Map with built-in transforms, which hold no GIL"
    if placement and placement.bytes_to_reside and not placement.resident:
        enough = format_bytes(placement.bytes_to_reside)
        remedies["transfer"] = f'pass device_memory="{enough}" to upload the data only once'
        remedies.setdefault("read", remedies["transfer"])
    wanted = options.threads or default_threads()
    if threads and threads < wanted and recipe.view.encodings and not options.prefetch:
        remedies["decode"] = f"raise memory, which holds batches for {threads} of {wanted} threads"
    return remedies
