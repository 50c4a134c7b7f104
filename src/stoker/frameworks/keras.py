"""A loader as the `PyDataset` that Keras's `fit`, `evaluate` and `predict` take.

Keras means to ask for batches by index, but a loader has its own order, so they come in turn.
That leaves it to the calls around them to tell a loop over the data from a peek:

    fit, evaluate  `workers`, perhaps a peek to build the model, `on_epoch_end`, the epochs
    an epoch       `on_epoch_begin`, its batches, `on_epoch_end`
    validation     `on_epoch_end` to start afresh, then an epoch
    predict        `workers`, then an epoch, which counts as a peek unless one came before

With TensorFlow, `workers` is followed by a peek at two batches, outside any epoch.
Keras tells a dataset neither `steps_per_epoch` nor `initial_epoch`, so they are read from `fit`.
"""

import threading
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from stoker.errors import ConfigError, StokerError
from stoker.frameworks.callers import running
from stoker.frameworks.keras_fields import Batch, Names, packer
from stoker.loader.controls import Controls
from stoker.loader.loader import Loader
from stoker.loader.marks import VALID
from stoker.loader.outputs import hand_over


class KerasBatches(keras.utils.PyDataset):  # type: ignore[misc]
    """What `Loader.as_keras` gives."""

    def __init__(self, loader: Loader, x: Names, y: Names, sample_weight: str | None) -> None:
        super().__init__()
        self._loader, self._controls = loader, Controls(loader)
        self._options, self._names = self._controls.options, (x, y, sample_weight)
        self._pack: Callable[[Batch], tuple[Any, ...]] | None = None
        # Keras would copy a NumPy array to make a tensor of it.
        self._convert = hand_over("torch") if keras.backend.backend() == "torch" else None
        self._batches: Iterator[Batch] | None = None  # The loop that is under way.
        self._left = 0  # Of its batches, unless they are endless.
        self._runs_on = False  # From one of the loader's epochs into the next.
        self._trims = False
        self._end_peek: Callable[[], None] | None = None
        self._in_epoch = self._epoch_is_new = False
        self._users_thread = threading.get_ident()

    def __len__(self) -> int:
        return len(self._loader)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        self._begin()
        while self._batches:
            yield self._next()

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        """Outside Keras's calls, that batch of the next epoch. The loader stays where it is."""
        self._epoch_is_new = False
        is_called_by_keras = self._in_epoch or self._end_peek
        # TensorFlow also reads ahead between epochs, on threads of its own.
        if is_called_by_keras or threading.get_ident() != self._users_thread:
            return self._next()
        go_back = self._controls.bookmark()
        try:
            self._begin(skip=index + len(self) if index < 0 else index)
            return self._next()
        finally:
            self._batches = None
            go_back()

    @property
    def workers(self) -> int:
        """Keras asks once in each call of `fit`, `evaluate` or `predict`, before any batch."""
        self._batches, self._in_epoch, self._epoch_is_new = None, False, False
        fit = self._fit_arguments()
        self._runs_on = bool(fit.get("steps_per_epoch")) and fit.get("validation_data") is not self
        self._end_peek = self._controls.bookmark()
        return 1

    @workers.setter
    def workers(self, count: int) -> None:
        raise ConfigError("a loader has its own workers; give it `threads`")

    @property
    def num_batches(self) -> int | None:
        """Asked at an epoch's start, those that are left of it after a restored state."""
        if self._options.loop or self._runs_on:
            return None
        if self._epoch_is_new and not self._batches:
            self._begin()
        return (self._left if self._epoch_is_new else len(self)) * _data_shards()

    def on_epoch_begin(self) -> None:
        self._in_epoch = self._epoch_is_new = True
        if self._end_peek:
            self._end_peek()
            self._batches = None
        elif self._controls.is_untouched:
            self._go_to_initial_epoch()

    def on_epoch_end(self) -> None:
        """With `steps_per_epoch`, the next of Keras's epochs goes on in the same loop."""
        if self._end_peek:
            self._end_peek()
        if self._end_peek or not self._in_epoch:
            self._batches = None
        self._end_peek, self._in_epoch, self._epoch_is_new = None, False, False

    def _fit_arguments(self) -> dict[str, Any]:
        """Those of the `fit` that calls to train on this, if one does."""
        call = running("fit", "evaluate", "predict")
        if not call or call.f_code.co_name != "fit":
            return {}
        return dict(call.f_locals) if call.f_locals.get("x") is self else {}

    def _go_to_initial_epoch(self) -> None:
        """Where an unbroken run would be. `BackupAndRestore` sets that argument too."""
        arguments = self._fit_arguments()
        epoch, skip = arguments.get("initial_epoch", 0), 0
        if epoch and (steps := arguments.get("steps_per_epoch")):
            done = epoch * (steps + -steps % arguments["self"].steps_per_execution)
            epoch, skip = (0, done) if self._options.loop else divmod(done, len(self))
        if epoch or skip:
            self._loader.set_epoch(epoch)
            self._begin(skip)

    def _next(self) -> tuple[Any, ...]:
        batch = next(self._batches or self._begin())
        self._left -= 1
        if not self._left and not self._options.loop:
            self._batches = None
        if self._trims:
            valid = batch.pop(VALID)
            if not self._batches:
                real = np.flatnonzero(valid.tolist())  # A step may have moved the padding.
                batch = {name: values[real] for name, values in batch.items()}
        if convert := self._convert:
            batch = {k: convert(k, x) if type(x) is np.ndarray else x for k, x in batch.items()}
        self._pack = self._pack or packer(list(batch), *self._names, self._options.as_tuple)
        return self._pack(batch)

    def _begin(self, skip: int = 0) -> Iterator[Batch]:
        cursor, options = self._controls.start_of_loop(), self._options
        ranks, shards = cursor.config.world_size, _data_shards()
        if shards > 1 and ranks != shards:
            shard = keras.distribution.distribution().data_shard_id, shards
            raise ConfigError(f"Keras's distribution needs a loader with shard={shard}")
        self._left = cursor.config.length(cursor.count) - cursor.progress
        if not self._left:
            raise StokerError("this loader has no batch to give")
        if skip < 0 or (skip >= self._left and not options.loop):
            raise IndexError(f"the next epoch has {self._left} batches")
        cursor.step(skip)
        self._left -= skip
        # Without its padding, `predict` gives a row for each sample and all metrics are exact.
        self._trims = (
            options.ending == "pad"
            and not options.masks_errors
            and self._names[2] != VALID
            and ranks == 1
            and keras.distribution.distribution() is None
        )
        self._batches = self._controls.named_batches()
        return self._batches


def _data_shards() -> int:
    """Among how many processes Keras divides a dataset's count of batches."""
    distribution = keras.distribution.distribution()
    divides = getattr(distribution, "auto_shard_dataset", False)
    return getattr(distribution, "num_data_shards", 1) if divides else 1
