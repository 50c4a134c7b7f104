"""What Hugging Face's Trainer assumes of a loader, and would get wrong in silence.

It is found through two of its public methods, and is not imported.
"""

import math
import sys
from typing import Any

from stoker.errors import warn
from stoker.frameworks.callers import running
from stoker.loader.controls import Controls


def follow_trainer(controls: Controls, skip: int) -> None:
    """As a loop begins, `skip` batches into its epoch."""
    if controls.options.loop:
        return
    if skip and (trainer := _trainer_in("get_batch_samples")):
        _resume(controls, trainer.state.epoch, skip)
    elif trainer := _trainer_in("evaluation_loop"):
        _warn_of_evaluation(controls, trainer)


def _trainer_in(method: str) -> Any:
    module, call = sys.modules.get("transformers.trainer"), running(method)
    caller = call.f_locals.get("self") if module and call else None
    return caller if module and isinstance(caller, module.Trainer) else None


def _resume(controls: Controls, epochs_done: float, skip: int) -> None:
    """Some versions tell the epoch only to what `skip_first_batches` gave, which cannot hear it."""
    steps = len(controls.loader)
    if math.isclose(epochs_done % 1 * steps, skip, abs_tol=0.01):
        controls.loader.set_epoch(int(epochs_done))
    else:
        warn(
            f"the Trainer skips {skip} of an epoch's {steps} batches, but its checkpoint is from "
            f"epoch {epochs_done:.3f}, so samples are repeated or missed; resume with the same "
            "batch_size, accumulation and number of processes"
        )


def _warn_of_evaluation(controls: Controls, trainer: Any) -> None:
    size, ranks = controls.options.batch_size, controls.world_size
    if ranks > 1 and _trainer_in("predict"):
        warn(
            f"on {ranks} processes, the rows that Trainer.predict gives are not in the source's "
            "order; match them by their label_ids, or predict in one process"
        )
    if controls.options.last == "drop" or not controls.samples % (size * ranks):
        return
    if trainer.args.eval_batch_size != size:
        warn(
            "the Trainer's mean loss takes the short last batch for a full one; set "
            f"per_device_eval_batch_size={size}, the loader's batch_size"
        )
    elif controls.options.last == "pad" and size > 1:
        warn('the Trainer\'s mean loss includes the padding of last="pad"; pass last="partial"')
