"""What Accelerate's own wrapper would do for a loader, and so for Hugging Face's Trainer.

That wrapper reads a batch ahead, and evens out the last step by repeating samples. A loader knows
its last batch and repeats nothing, so it stays unwrapped, and its short steps are gathered here.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import accelerate.accelerator
import torch
from accelerate.data_loader import prepare_data_loader
from accelerate.state import GradientState, is_initialized
from accelerate.utils import gather, gather_object, recursively_apply, send_to_device

from stoker.errors import ConfigError
from stoker.frameworks.callers import running
from stoker.loader.controls import LoaderLoop
from stoker.loader.marks import VALID


def shard_for(accelerator: Any) -> tuple[int, int]:
    """Accelerate is asked, since ranks that split one model between them must share a shard."""
    if accelerator.split_batches:
        raise ConfigError(
            "a loader's batch_size is that of one process; set split_batches=False, and divide "
            "batch_size by the number of processes"
        )
    probe = prepare_data_loader(
        torch.utils.data.DataLoader([0]), torch_device_mesh=accelerator._prepare_device_mesh()
    ).batch_sampler
    return getattr(probe, "process_index", 0), getattr(probe, "num_processes", 1)


def move_for(accelerator: Any, placement: bool | None) -> Callable[[Any], Any] | None:
    if accelerator.device_placement if placement is None else placement:
        return functools.partial(_moved, accelerator.device, accelerator.non_blocking)
    return None


def _moved(device: Any, non_blocking: bool, batch: dict[str, Any]) -> dict[str, Any]:
    return {
        name: x if getattr(x, "device", None) == device else send_to_device(x, device, non_blocking)
        for name, x in batch.items()
    }


@dataclass(eq=False)
class _Step:
    """The step that a loop is at, as `GradientState` expects of the active dataloader."""

    batch_size: int
    real_if_short: list[int] | None = None  # The places in the batch that are no padding.
    end_of_dataloader: bool = False  # Accumulated gradients are then applied.
    remainder: int = 0  # `gather_for_metrics` is to cut nothing off: padding is never gathered.


def announced(loop: LoaderLoop, batch_size: int) -> Iterator[dict[str, Any]]:
    """The loop's batches. While it runs, it is Accelerate's active dataloader."""
    if not is_initialized():
        yield from loop.batches
        return
    _extend_gathers()
    state, step = GradientState(), _Step(batch_size)
    state._add_dataloader(step)
    try:
        for batch in loop.batches:
            if (left := loop.steps_left) < 2:  # Only the last two steps can be short.
                step.end_of_dataloader, step.real_if_short = not left, _real_if_short(loop, batch)
            yield batch
    finally:
        if state.initialized:
            state._remove_dataloader(step)


def _real_if_short(loop: LoaderLoop, batch: dict[str, Any]) -> list[int] | None:
    """A step may have moved the padding. Its marks tell where, unless others are marked too."""
    if (count := loop.samples_if_short) is None:
        return None
    marks = batch[VALID].tolist() if VALID in batch else []
    real = [place for place, is_valid in enumerate(marks) if is_valid]
    return real if len(real) == count else list(range(count))


@functools.cache
def _extend_gathers() -> None:
    """Accelerate has no hook for this. Outside a loader's short steps, both do as before."""
    accelerate.accelerator.gather = _gather
    accelerate.accelerator.gather_object = _gather_object


def _gather(values: Any) -> Any:
    if not (step := _short_step()):
        return gather(values)
    return recursively_apply(
        lambda x: _gather_uneven(_without_padding(x, step)) if x.ndim else gather(x),
        values,
        error_on_other_type=True,
    )


def _gather_object(values: Any) -> Any:
    step = _short_step()
    is_rows = isinstance(values, list | tuple) or getattr(values, "ndim", 0) > 0
    return gather_object(_without_padding(values, step) if step and is_rows else values)


def _short_step() -> _Step | None:
    step = GradientState().active_dataloader
    return step if isinstance(step, _Step) and step.real_if_short is not None else None


def _without_padding(rows: Any, step: _Step) -> Any:
    """This also weighs the loss of a short batch, which the Trainer repeats for a full one."""
    if len(rows) != step.batch_size or not running("gather_for_metrics"):
        return rows
    real = step.real_if_short or []
    return [rows[place] for place in real] if isinstance(rows, list | tuple) else rows[real]


def _gather_uneven(rows: Any) -> Any:
    counts = gather(torch.tensor([len(rows)], device=rows.device)).tolist()
    if not (most := max(counts)):
        return rows
    filled = torch.cat([rows, rows.new_zeros((most - len(rows), *rows.shape[1:]))])
    return torch.cat([x[:n] for x, n in zip(gather(filled).split(most), counts, strict=True)])
