"""Keeps a loader in step with Lightning's Trainer and Fabric, under either package name.

Lightning tells a loader only a number, through its sampler's `set_epoch`. That is too little:

- It loads no state between epochs, nor after `estimated_stepping_batches` has set the data up.
- Its counts of epochs and of batches can disagree on resuming, which loses part of an epoch.
- Its count of batches is that of the saved run, which may have had larger or smaller steps.
- It takes batches ahead from a loader that has no length.
- Fabric's number counts the loops of this process, so it starts again at 0 on resuming.

So the loop that makes the call is asked for the rest, and corrected. Lightning is not imported.
"""

import functools
import math
from typing import Any

from stoker.errors import ConfigError, warn
from stoker.frameworks.callers import running
from stoker.loader.controls import Controls
from stoker.loader.loader import Loader
from stoker.loader.order.checkpoint import Checkpoint


def is_calling() -> bool:
    return running("_set_sampler_epoch") is not None


def follow_trainer(loader: Loader, epoch: int) -> None:
    """Place the loader's next loop, on being told that it is for `epoch`."""
    controls, call = Controls(loader), running("_set_sampler_epoch")
    names = call.f_back.f_locals if call and call.f_back else {}
    caller = names.get("self")
    if type(caller).__name__ == "_FabricDataLoader":
        if controls.is_used:
            loader.set_epoch(controls.place[0] + 1)
        return
    trainer = names.get("trainer") or getattr(caller, "trainer", None)
    if trainer is not None:
        sharding = trainer.distributed_sampler_kwargs or {}
        controls.warn_unless_auto_means(sharding.get("num_replicas", trainer.world_size))
    if trainer is not None and caller is trainer.fit_loop:
        _warn_of_outdated_length(controls)
        try:
            _begin_training_epoch(controls, trainer, epoch)
            return
        except AttributeError as error:
            warn(
                f"this version of Lightning is not one that Stoker knows ({error}), so a resumed "
                "run may repeat or miss batches, also with as_dataloader()"
            )
    _begin_epoch(controls, epoch)


def _begin_epoch(controls: Controls, epoch: int) -> None:
    """A restored place, or an endless loop, may be epochs ahead of a trainer's own count."""
    present = controls.place[0]
    if controls.is_used and controls.options.loop:
        controls.loader.set_epoch(max(epoch, present + 1))
    elif controls.is_used or epoch > present:
        controls.loader.set_epoch(epoch)


def _begin_training_epoch(controls: Controls, trainer: Any, epoch: int) -> None:
    loop, loader = trainer.fit_loop, controls.loader
    prefetched = len(getattr(loop._data_fetcher, "batches", ()))
    controls.count_ahead(functools.partial(_untrained, loop.epoch_loop.batch_progress, prefetched))
    endless = controls.options.loop
    first = epoch * _epochs_spanned(controls, loop.max_batches)
    if loop._loaded_from_state_dict and (saved := _saved_state(controls, loop)):
        _recount_batches(controls, loop, saved)
        _reconcile_counts(loop, may_be_cut_short=endless or saved.epoch < epoch)
        if prefetched or _restarts_inside_epoch(loop):
            _load_states(loop)
            if not prefetched:
                loader.set_epoch(controls.place[0])  # Even if nothing is left of it.
            return
        controls.end_loop()
        loader.set_epoch(max(first, saved.epoch + 1) if endless else first)
    elif prefetched and (trainer.current_epoch == 0 or loop._loaded_from_state_dict):
        return  # Lightning goes on with the loop that it began while it set the data up.
    else:
        _begin_epoch(controls, first)
    if trainer.overfit_batches:
        controls.end_loop()
        loader.set_epoch(0)


def _epochs_spanned(controls: Controls, batches: float) -> int:
    """How many of the loader's epochs one of Lightning's begins. A reloaded loader skips them."""
    if not controls.options.loop or math.isinf(batches):
        return 1
    return int(batches) * controls.options.batch_size * controls.world_size // controls.samples + 1


def _saved_state(controls: Controls, loop: Any) -> Checkpoint | None:
    """The loader's state in the checkpoint, whether or not Lightning has loaded it."""
    loader, states = controls.loader, loop._combined_loader_states_to_load
    if not states:
        return Checkpoint.from_dict(loader.state_dict()) if controls.is_loaded else None
    savers = [x.state_dict for x in loop._combined_loader.flattened if hasattr(x, "state_dict")]
    if len(savers) != len(states) or loader.state_dict not in savers:
        return None
    try:
        return Checkpoint.from_dict(states[savers.index(loader.state_dict)])
    except ConfigError:
        return None  # The run had another kind of loader.


def _load_states(loop: Any) -> None:
    if states := loop._combined_loader_states_to_load:
        loop._combined_loader_states_to_load = []
        try:
            loop._combined_loader._load_state_dicts(states)
        except ConfigError as error:
            warn(f"the checkpoint's place in its epoch is not restored: {error}")
        iter(loop._data_fetcher)  # What it has fetched ahead is from the old place.


def _restarts_inside_epoch(loop: Any) -> bool:
    steps, epochs = loop.epoch_loop, loop.epoch_progress.total
    done = steps.batch_progress.current.processed if steps.restarting else 0
    return bool(
        loop.restarting and (epochs.ready > epochs.processed or 0 < done < loop.max_batches)
    )


def _recount_batches(controls: Controls, loop: Any, saved: Checkpoint) -> None:
    """At another batch size or world size, have Lightning expect the batches that are left."""
    cursor, counts = controls.cursor_at(saved), loop.epoch_loop.batch_progress.current
    is_whole = not controls.options.loop and loop.max_batches == len(controls.loader)
    if cursor.past and is_whole and len(loop._combined_loader.flattened) == 1:
        left = cursor.config.length(cursor.count) - cursor.progress
        shift = loop.max_batches - left - counts.processed
        for name in ("ready", "started", "processed", "completed"):
            setattr(counts, name, getattr(counts, name) + shift)


def _reconcile_counts(loop: Any, may_be_cut_short: bool) -> None:
    """Mend a restart that has an epoch counted as over, and yet goes on from its count of batches.

    That follows a checkpoint between epochs, if `max_steps` is set or the next epoch had begun.
    An epoch that `max_steps`, `max_time` or a callback cut short is counted as over too.
    """
    steps, epochs = loop.epoch_loop, loop.epoch_progress
    done = steps.batch_progress.current.completed
    inside_epoch = loop.restarted_mid_epoch or steps.restarted_on_train_batch_end
    if inside_epoch or not done:
        return
    if done >= loop.max_batches or steps.batch_progress.is_last_batch:
        steps.restarting = False
        if loop.restarted_on_epoch_end:
            epochs.increment_completed()
            loop.reset_restart_stage()
    elif may_be_cut_short and not loop.restarted_on_epoch_start:
        loop._restarting = steps.restarting = True
        for counts in (epochs.total, epochs.current):
            counts.processed = counts.completed = counts.processed - 1
        loop._last_train_dl_reload_epoch = min(
            loop._last_train_dl_reload_epoch, epochs.current.processed
        )
        loop.update_restart_stage()


def _untrained(progress: Any, prefetched: int) -> int:
    """For a checkpoint: the batches fetched ahead, and one whose step it interrupts."""
    if not running("dump_checkpoint"):
        return 0
    return prefetched + int(progress.current.ready - progress.current.processed)


def _warn_of_outdated_length(controls: Controls) -> None:
    if controls.options.shard == "auto" and (told := controls.take_outdated_length()):
        warn(
            f"len(loader) gave {told} before Lightning launched the other processes, but each has "
            f"{len(controls.loader)} steps, so a schedule made from it differs between them; use "
            "trainer.estimated_stepping_batches, or as_dataloader() of a loader without a shard"
        )
