"""A loader as PyTorch's `DataLoader`, in a form that survives being taken apart.

Trainers rebuild a `DataLoader` from its `dataset` and `batch_sampler`, to shard it or to skip
batches. So the dataset holds everything, and the batch sampler yields tickets in place of indices.
A ticket that is skipped costs nothing, and the first one that is used says where to begin.
"""

import itertools
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import torch
from torch.utils import data

from stoker.errors import ConfigError
from stoker.frameworks import hugging_face, lightning
from stoker.frameworks.callers import running
from stoker.loader.controls import Controls
from stoker.loader.loader import Loader
from stoker.loader.outputs import hand_over

_NOT_BY_INDEX = (
    "the dataset of as_dataloader() gives only whole batches, in order and in this process; "
    "pass on the DataLoader itself, and set shard and threads on the stoker.Loader"
)


@dataclass(eq=False)
class LoaderDataset(data.Dataset):  # type: ignore[misc]
    """A loader, and what its trainer has asked of it."""

    loader: Loader
    shard: tuple[int, int] | None = None
    move: Callable[[Any], Any] | None = None  # Takes a batch to the trainer's device.

    def __post_init__(self) -> None:
        self.controls = Controls(self.loader)
        output, device = self.controls.options.output, self.controls.device
        if output == "jax" or (device != "cpu" and output not in ("torch", "numpy")):
            raise ConfigError('as_dataloader() gives tensors, so this loader needs output="torch"')

    def __len__(self) -> int:
        return self.controls.samples

    def __getitem__(self, index: object) -> NoReturn:
        raise ConfigError(_NOT_BY_INDEX)

    def __getitems__(self, ticket: Any) -> Any:
        if not isinstance(ticket[0], _Tickets):
            raise ConfigError(_NOT_BY_INDEX)
        return ticket[0].redeem(ticket[1])

    def steps(self) -> int:
        self.controls.deal(self.shard)
        return len(self.loader)

    def batches(self, skip: int = 0) -> Iterator[Any]:
        """One loop. Like the loader's own, it touches nothing until a batch is asked for."""
        options = self.controls.options
        self.controls.deal(self.shard)
        hugging_face.follow_trainer(self.controls, skip)
        loop = self.controls.begin(skip)
        batches = loop.batches
        if "accelerate" in sys.modules:
            from stoker.frameworks.accelerate import announced

            batches = announced(loop, options.batch_size)
        to_torch = None if options.output == "torch" else hand_over("torch")
        for batch in batches:
            if to_torch:
                batch = {name: to_torch(name, values) for name, values in batch.items()}
            if self.move:
                batch = self.move(batch)
            yield tuple(batch.values()) if options.as_tuple else batch


class _Tickets:
    """One loop through a `DataLoader` that was rebuilt around the dataset."""

    def __init__(self, dataset: LoaderDataset) -> None:
        self._dataset = dataset
        self._batches: Iterator[Any] | None = None
        self._next = 0

    def __iter__(self) -> Iterator[tuple["_Tickets", int]]:
        """Redeeming the one after the last batch ends the loop. Without that, this does."""
        controls = self._dataset.controls
        # A place that was restored at another world size may lie more steps in than an epoch has.
        restored = sum(segment.progress for segment in controls.place[1])
        end = float("inf") if controls.options.loop else max(self._dataset.steps(), restored)
        for step in itertools.count():
            if step > end and self._batches is None:
                return
            yield self, step

    def redeem(self, step: int) -> Any:
        if self._batches is None and not data.get_worker_info():
            self._batches, self._next = self._dataset.batches(skip=step), step
        if self._batches is None or step != self._next:
            raise ConfigError(_NOT_BY_INDEX)
        self._next += 1
        return next(self._batches)


class _EpochSampler(data.SequentialSampler):  # type: ignore[misc]
    """Where trainers tell the epoch. Lightning and Fabric replace it to deal out shards."""

    def set_epoch(self, epoch: int) -> None:
        dataset = self.data_source
        dataset.controls.deal(dataset.shard)
        if lightning.is_calling():
            lightning.follow_trainer(dataset.loader, epoch)
        else:
            dataset.loader.set_epoch(epoch)


class _DistributedEpochSampler(_EpochSampler, data.DistributedSampler):  # type: ignore[misc]
    """By its type, it tells trainers that the loader has a shard already."""

    def __init__(self, dataset: LoaderDataset) -> None:
        self.data_source = dataset


class _BatchSampler(data.BatchSampler):  # type: ignore[misc]
    """Gives a ticket for each step, so that a trainer can skip steps without reading them."""

    def __iter__(self) -> Iterator[Any]:
        return iter(_Tickets(self.sampler.data_source))

    def __len__(self) -> int:
        return int(self.sampler.data_source.steps())

    def set_epoch(self, epoch: int) -> None:
        self.sampler.set_epoch(epoch)


class StokerDataLoader(data.DataLoader):  # type: ignore[misc]
    """What `Loader.as_dataloader` gives. Of a trainer's arguments, only the shard counts."""

    use_stateful_dataloader = True  # Accelerate's `save_state` then stores `state_dict()`.

    def __init__(self, dataset: LoaderDataset, batch_sampler: Any = None, **_: Any) -> None:
        dealt = getattr(batch_sampler, "sampler", None)
        if isinstance(dealt, data.DistributedSampler) and not isinstance(dealt, _EpochSampler):
            dataset = replace(dataset, shard=(dealt.rank, dealt.num_replicas))
        loader, options = dataset.loader, dataset.controls.options
        sampler = (_DistributedEpochSampler if options.shard or dataset.shard else _EpochSampler)(
            dataset
        )
        size, drops = options.batch_size, options.last == "drop"
        super().__init__(
            dataset,
            batch_sampler=_BatchSampler(sampler, size, drops),
            collate_fn=_unchanged,
            # A rebuilt DataLoader draws a seed, which must not shift the model's random numbers.
            generator=torch.Generator(),
        )
        # PyTorch refuses to have these assigned.
        self.__dict__.update(sampler=sampler, batch_size=size, drop_last=drops)
        # Fabric's wrapper shows an instance's attributes, and no methods.
        self.set_epoch = loader.set_epoch
        self.state_dict, self.load_state_dict = loader.state_dict, loader.load_state_dict

    def __iter__(self) -> Iterator[Any]:
        return self.dataset.batches()  # type: ignore[no-any-return]

    def __reduce__(self) -> tuple[Any, ...]:
        """Without its generator, which PyTorch cannot send to a process that it spawns."""
        return type(self), (self.dataset,)

    @property
    def _is_accelerate_prepared(self) -> bool:
        """`Accelerator.prepare` asks this, and on a yes leaves the preparing to us."""
        call = running("prepare_data_loader")
        if call and (accelerator := call.f_locals.get("self")):
            from stoker.frameworks.accelerate import move_for, shard_for

            self.dataset.shard = shard_for(accelerator)
            self.dataset.controls.deal(self.dataset.shard)
            self.dataset.controls.warn_unless_auto_means(self.dataset.shard[1])
            self.dataset.move = move_for(accelerator, call.f_locals.get("device_placement"))
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, _: bool) -> None:
        pass


def _unchanged(batch: Any) -> Any:
    return batch
