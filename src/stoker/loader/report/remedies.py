"""What would speed up each stage of a loader, beside more threads."""

from stoker.loader.device.placement import Placement
from stoker.loader.host.pipeline import HostPipeline
from stoker.loader.options import Options
from stoker.loader.order.memory_plan import MemoryPlan, MemoryPlanner
from stoker.loader.report.idle_threads import remedy_for_idle_threads
from stoker.loader.stages import FieldStages
from stoker.units import format_bytes


def remedies_for(
    options: Options,
    stages: FieldStages,
    planner: MemoryPlanner,
    plan: MemoryPlan,
    placement: Placement | None,
    host: HostPipeline | None,
) -> dict[str, str]:
    """Advice by stage. There is a `host` pipeline once the loader has started."""
    remedies, view = {}, stages.view
    stored = sum(column.is_stored for column in view.table.columns)
    if plan.streaming:
        enough = format_bytes(planner.memory_to_hold_all())
        remedies["decode"] = f'pass memory="{enough}" to decode each chunk only once'
    elif len(plan.residency.kept) < stored and not view.table.rows_are_files:
        remedies["read"] = "raise memory until the data fits, or move it to faster storage"
    remedies["network"] = (
        f"raise memory, which lets {format_bytes(plan.fetch_bytes)} be under way; pass cache= to "
        "the source, so that later epochs and runs read from disk; or move closer to the data"
    )
    if stages.runs_users_python:
        remedies["transform"] = (
            "replace Map and PerSample with built-in transforms, which hold no GIL"
        )
    elif any(step.runs_users_python for step in stages.steps):
        remedies["transform"] = (
            "do less in MapBatch and Map, which hold the GIL between NumPy's calls"
        )
    if placement and placement.bytes_to_reside and not placement.resident:
        enough = format_bytes(placement.bytes_to_reside)
        remedies["transfer"] = f'pass device_memory="{enough}" to upload the data only once'
        remedies.setdefault("read", remedies["transfer"])
    if host and (remedy := remedy_for_idle_threads(host, planner, options.memory)):
        remedies["decode"] = remedy
    return remedies
