"""Decides where each field is held, and on which side of the bus each of its stages runs."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from stoker.devices.protocol import ComputeDevice
from stoker.fields import Field
from stoker.loader.outputs import tensor_kind
from stoker.loader.stages import FieldStages
from stoker.sources.model.view import View
from stoker.transforms.compiler.pipeline import split_stages
from stoker.transforms.compiler.plan import FieldPlan
from stoker.transforms.compiler.stage import Stage


class TransferSpec(NamedTuple):
    """A field as it crosses the bus, and the stages that follow on the device."""

    field: Field
    stages: list[Stage]
    is_loose: bool = False  # If so, each batch may have another shape, and there are no stages.

    @property
    def output(self) -> Field:
        return self.stages[-1].output if self.stages else self.field


@dataclass(frozen=True)
class Placement:
    """Which fields go to a device, and which of their stages run before and after the upload."""

    device: ComputeDevice
    names: tuple[str, ...]  # All fields, in a batch's order.
    transfers: dict[str, TransferSpec]  # The fields of numbers. Others stay on the host.
    host: FieldStages | None  # What workers fill for each batch.
    resident: View | None  # What is uploaded once.
    bytes_to_reside: int  # The `device_memory` that this takes, or 0 if none would do.
    reports: FieldPlan  # What reports the sizes that are added to each batch.


def place(planned: FieldStages, device: ComputeDevice, device_memory: int, room: int) -> Placement:
    """`room` is what the host's ring has for one sample, in bytes."""
    if planned.steps:
        return _place_after_steps(planned, device)
    view, outputs, plan = planned.view, planned.outputs, planned.plan
    on_host, transfers = dict(plan.by_field), {}
    for name, stages in plan.by_field.items():
        if tensor_kind(outputs[name].dtype):
            on_host[name], rest = split_stages(stages, device)
            transfers[name] = TransferSpec(
                rest[0].input if rest else outputs[name], rest, name in planned.loose
            )

    # Patches move from epoch to epoch, and so may what a host stage gives.
    fixed = [] if view.patch else [name for name in transfers if not on_host[name]]
    size = {name: transfer.field.nbytes for name, transfer in transfers.items()}
    needed = 0
    if 2 * sum(size[name] for name in fixed) > sum(size.values()):  # More than the labels.
        needed = len(view.samples) * sum({view.layouts[x]: size[x] for x in fixed}.values())
    resident = fixed if 0 < needed <= device_memory else []
    on_host = {name: stages for name, stages in on_host.items() if name not in resident}

    if sum(size.get(name, 0) for name in on_host) > room:
        for name in on_host.keys() & transfers.keys():
            if outputs[name].nbytes < size[name]:  # Small crops of large samples.
                on_host[name], transfers[name] = (
                    plan.by_field[name],
                    TransferSpec(outputs[name], []),
                )

    rest_of_view = _with_only(view, list(on_host)) if resident else view
    host = FieldStages(rest_of_view, plan._replace(by_field=on_host))
    return Placement(
        device,
        tuple(outputs),
        transfers,
        host if on_host else None,
        _with_only(view, resident) if resident else None,
        needed,
        plan,
    )


def _place_after_steps(planned: FieldStages, device: ComputeDevice) -> Placement:
    """No field is resident. A device takes a field's stages only if later steps ignore it."""
    numbers = {name: x for name, x in planned.outputs.items() if tensor_kind(x.dtype)}
    steps, by_field = list(planned.steps), dict(planned.plan.by_field)
    ignored, trailing = list(numbers), {name: list[Stage]() for name in numbers}
    for place in reversed(range(len(steps))):
        steps[place], taken = steps[place].split(device, ignored)
        for name in ignored:
            trailing[name][:0] = taken.get(name, [])
        ignored = [name for name in ignored if steps[place].ignores(name)]
    for name in by_field.keys() & ignored:
        first, rest = split_stages(by_field[name], device)
        # Memory was planned for what the field's last stage gives.
        if rest and rest[0].input.nbytes <= rest[-1].output.nbytes:
            by_field[name], trailing[name][:0] = first, rest
    transfers = {
        name: TransferSpec(rest[0].input, rest)
        if (rest := trailing[name])
        else TransferSpec(x, [], True)
        for name, x in numbers.items()
    }
    host = replace(planned, plan=planned.plan._replace(by_field=by_field), steps=steps)
    return Placement(
        device, tuple(planned.outputs), transfers, host, None, 0, FieldPlan({}, {}, [])
    )


def _with_only(view: View, names: list[str]) -> View:
    return replace(view, layouts={name: view.layouts[name] for name in names})
