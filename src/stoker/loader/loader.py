"""The loader: its arguments, and what users ask of it."""

import functools
import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, Literal, Self

from stoker.errors import ConfigError, StokerError, warn
from stoker.loader import caffe
from stoker.loader.container import DEFAULT_MEMORY
from stoker.loader.dataloader_keywords import refusing_dataloader_keywords
from stoker.loader.engine import LoaderEngine
from stoker.loader.iteration import BatchIterator, Iteration, Iterations
from stoker.loader.options import Options
from stoker.loader.order.checkpoint import Checkpoint
from stoker.loader.order.cursor import Cursor
from stoker.loader.outputs import import_framework
from stoker.loader.report.stats import Stats
from stoker.loader.sharding import Shard
from stoker.sources.source import Source, view_of
from stoker.transforms.compiler.entries import Entries
from stoker.units import parse_count


class _Endless(StokerError, TypeError):
    """An endless loader's answer to `len`. `list()` and progress bars go on after a TypeError."""


class Loader:
    """Batches of `source`, as dicts of arrays. Each `for` over it is one epoch.

    A batch never changes while you hold it. Order and random draws depend on the data's layout,
    `seed`, the epoch and the arguments, and never on `threads`, `prefetch`, `device` or `output`.
    `len(loader)` is the batches of a whole epoch, and leaving a `with` block closes the loader.

    Args:
        source: Where the samples come from, such as what `stoker.open` gives.
        batch_size: The samples in a full batch of each rank.
        shuffle: Whether each epoch has a new random order.
        seed: Decides that order, and every random transform and patch. All ranks need the same.
        transform: `{field: [transforms]}`, or a list of steps, each of which is such a dict or a
            transform of whole batches.
        last: What becomes of an epoch's end. "partial" gives a smaller batch, and "drop" leaves
            it out. "pad" fills it up, and gives every batch a boolean field "_valid".
        loop: Whether to give full batches for ever, across the ends of epochs. `last` is then
            ignored, and `len` raises a `TypeError`.
        shard: This process's part of each epoch: `(rank, world_size)`, or "auto" to take it from
            PyTorch, JAX or the launcher. With None, every process gets all samples.
        output: The kind of arrays. "native", the default, is NumPy's on the host, CuPy's on CUDA
            and pyopencl's on OpenCL. Text, ragged rows and dates stay NumPy arrays.
        device: Where batches arrive: "cpu", "cuda:N", "opencl:N", a `torch.device`, a
            `pyopencl.CommandQueue`, or a JAX `Sharding`, which gives JAX arrays.
        ids: Whether to add the field "_id": each sample's index in the source, or -1 for padding.
        as_tuple: Whether batches are tuples in field order, with "_id" and "_valid" last.
        memory: The host memory that this process may use for data and batches, in bytes or as
            text such as "8GB". Data that fits is decoded once and kept. Larger data that is
            compressed or remote is streamed, and its order then depends on this figure.
        device_memory: If the data fits this much of the device's memory, it is uploaded once and
            kept there. By default nothing is kept.
        threads: How many threads fill batches. By default, this rank's share of the cores.
        prefetch: How many batches are under way at once, as far as `memory` allows. By default,
            enough for the threads.
        on_error: With "raise", a damaged sample is an error at its batch. "mask" zeroes it, marks
            it in the field "_valid", and logs its name to the logger "stoker".
        bucket_by: A field whose shape varies, or one that holds each sample's length. Samples of
            like size then share a batch, so that they need little padding.

    Raises:
        ConfigError: If an argument cannot work, such as a `memory` too small for three batches.
    """

    @refusing_dataloader_keywords
    def __init__(
        self,
        source: Source,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        transform: Entries | None = None,
        last: Literal["partial", "drop", "pad"] = "partial",
        loop: bool = False,
        shard: Shard = None,
        output: Literal["numpy", "torch", "jax", "native"] | None = None,
        device: Any = "cpu",
        ids: bool = False,
        as_tuple: bool = False,
        memory: int | str = DEFAULT_MEMORY,
        device_memory: int | str | None = None,
        threads: int | None = None,
        prefetch: int | None = None,
        on_error: Literal["raise", "mask"] = "raise",
        bucket_by: str | None = None,
    ) -> None:
        options = Options(
            batch_size=batch_size,
            shuffle=shuffle,
            seed=seed,
            transform=transform,
            last=last,
            loop=loop,
            shard=shard,
            output=output,
            device=device,
            ids=ids,
            as_tuple=as_tuple,
            memory=memory,
            device_memory=device_memory,
            threads=threads,
            prefetch=prefetch,
            on_error=on_error,
            bucket_by=bucket_by,
            memory_is_default=memory is DEFAULT_MEMORY,
        )
        self.__setstate__((source, options, Iteration(0)))

    @classmethod
    def from_caffe(
        cls, prototxt: str | os.PathLike[str], phase: str = "train", **options: Any
    ) -> Self:
        """A loader that gives what the HDF5Data layer of a Caffe network gives.

        As in Caffe, its batches never end, and only the training phase is divided among ranks.
        It needs the extra "caffe", which is protobuf.

        Args:
            prototxt: The path of the network's definition.
            phase: "train" or "test". Exactly one HDF5Data layer must be active in it.
            **options: Arguments of `Loader`, which win over the layer's. With `loop=False`,
                epochs end.

        Raises:
            DataError: If the definition has no such layer, or the layer's files are missing.
        """
        source, arguments = caffe.read_layer(prototxt, phase)
        return cls(source, **(arguments | options))

    def __iter__(self) -> Iterator[Any]:
        self._iterations.require_open()
        return BatchIterator(self._iterations, self._options.as_tuple)

    def __len__(self) -> int:
        if self._options.loop:
            raise _Endless("a loader with loop=True has no length")
        config = self._engine.present_config()
        self._first_length_for: int = self._first_length_for or config.world_size
        return config.length(self._engine.total)

    def __bool__(self) -> bool:
        return True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _ARGUMENTS and "_engine" in vars(self):
            warn(f"assigning to a loader's {name} changes nothing; use loader.replace({name}=...)")
        super().__setattr__(name, value)

    def __getstate__(self) -> tuple[Source, Options, Iteration]:
        """A copy does what this loader's next `for` would, on the device of the same name."""
        epoch, segments = self._iteration.place()
        return (
            self._source,
            replace(self._options, device=self._engine.sharding or self._engine.device.name),
            replace(self._iteration, epoch=epoch, restored=segments, cursor=None, origin=None),
        )

    def __setstate__(self, state: tuple[Source, Options, Iteration]) -> None:
        self._source, options, iteration = state
        self._options = replace(options)
        self._engine = LoaderEngine(view_of(self._source), self._options)
        self._iterations = Iterations(self._engine, iteration)
        self._first_length_for = 0  # The world size, once `len` has been asked.
        self._batches_ahead: Callable[[], int] = lambda: 0  # Received, but not yet trained on.
        if isinstance(options.shard, tuple):
            _ = self._engine.config

    # Unlike plain properties, these two can be assigned to, as released programs may do.
    @functools.cached_property
    def source(self) -> Source:
        """The source that the loader was made with."""
        return self._source

    @functools.cached_property
    def batch_size(self) -> int:
        """The samples in a full batch of this rank."""
        return self._options.batch_size

    @property
    def remaining(self) -> int:
        """The samples of the current epoch that this rank has yet to receive."""
        engine = self._engine
        cursor = Cursor.after(engine.total, engine.present_config(), *self._iteration.place())
        return cursor.remaining(engine.present_shard()[0])

    @property
    def batch_sampler(self) -> SimpleNamespace:
        """Where Lightning tells the epoch. It gives no indices, and your code does not need it."""
        from stoker.frameworks.lightning import follow_trainer

        follow = functools.partial(follow_trainer, self)
        return SimpleNamespace(
            sampler=SimpleNamespace(set_epoch=follow), batch_size=self._options.batch_size
        )

    def as_dataloader(self) -> Any:
        """This loader as a `torch.utils.data.DataLoader`, for trainers that need one.

        The two share their place. Without a `shard`, it takes the one that its trainer deals.
        """
        import_framework("torch", "as_dataloader()")
        from stoker.frameworks.dataloader import LoaderDataset, StokerDataLoader

        return StokerDataLoader(LoaderDataset(self))

    def set_epoch(self, epoch: int) -> None:
        """Make the next `for` this epoch. A place in it that was just restored is kept.

        Without this call, each `for` takes the epoch after the last one.

        Args:
            epoch: Counted from 0. With `seed`, it decides the order and the random draws.
        """
        epoch = parse_count(epoch, "epoch", minimum=0)
        if self._iteration.used or self._iteration.place()[0] != epoch:
            self._iterations.current = Iteration(epoch)
        self._iteration.pinned = True

    def reset(self) -> None:
        """Go back to the start of the current epoch, also for a loop that is running."""
        self._iterations.suspend()
        self._iteration.move(self._iteration.place()[0], [])

    def state_dict(self) -> dict[str, Any]:
        """What has been received so far, as plain JSON values that are the same on all ranks.

        Batches that were only prefetched do not count. Every later release can load the state.
        """
        place = self._iteration.place()
        if (ahead := self._batches_ahead()) and (cursor := self._iteration.rewound(ahead)):
            place = cursor.epoch, cursor.segments
        return Checkpoint(*self._order(), *place).to_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Have the next `for` go on from `state`, whose seed replaces the loader's.

        With the same arguments it goes on bit for bit. With another world size, batch size, `last`
        or `memory`, the rest of the epoch still comes exactly once, in another order.

        Args:
            state: What `state_dict` gave, on any rank.

        Raises:
            ConfigError: If the state is damaged, or is from other data or another `shuffle`.
        """
        checkpoint, options = Checkpoint.from_dict(state), self._options
        missing_codecs = checkpoint.match(self._engine.view, options.shuffle)
        for segment in checkpoint.segments:
            self._engine.prepare_to_replay(segment.config, missing_codecs)
        self._iterations.suspend()
        if missing_codecs != options.missing_codecs:
            self._engine.plan_memory(missing_codecs)
        options.seed, options.missing_codecs = checkpoint.seed, missing_codecs
        self._iteration.move(checkpoint.epoch, checkpoint.segments)
        self._iteration.loaded = True

    def replace(self, **arguments: Any) -> Self:
        """A loader with these arguments changed, which goes on from where this one is.

        As after `load_state_dict`, its first `for` gives what is left of the present epoch.
        This loader stays as it was, and holds its memory until it is closed or dropped.

        Args:
            **arguments: Any arguments of `Loader`, such as another `batch_size` or `transform`.

        Raises:
            ConfigError: If `source`, `shuffle` or `seed` changes while an epoch is under way.
        """
        if unknown := arguments.keys() - _ARGUMENTS:
            raise ConfigError(f"a loader has no argument {min(unknown)!r}")
        other, now = object.__new__(type(self)), self._iteration
        stale = {"source", "batch_size", *arguments}
        vars(other).update({k: x for k, x in vars(self).items() if k not in stale})
        source, options = arguments.pop("source", self._source), replace(self._options, **arguments)
        if source is not self._source:
            options.missing_codecs = frozenset()
        epoch, segments = now.place()
        place = Iteration(epoch, segments, pinned=now.pinned and not now.used)
        other.__setstate__((source, options, place))
        if segments and other._order() != self._order():
            if Cursor(self._engine.total, segments[-1].config, epoch, segments).count:
                raise ConfigError(
                    f"epoch {epoch} is under way, and its rest would not come exactly once with "
                    "another source, shuffle or seed; call reset() or set_epoch() first"
                )
            place.move(epoch + 1, [])
        return other

    def as_keras(
        self,
        x: str | Sequence[str] | None = None,
        y: str | Sequence[str] | None = None,
        sample_weight: str | None = None,
    ) -> Any:
        """This loader as the dataset that Keras's `fit`, `evaluate` and `predict` take.

        Of two fields that are not named, the first is the input and the second the target.
        Masked samples get the weight 0, and so does padding where it cannot be cut off again.

        Args:
            x: The field that is the input, or a list of them, which gives a dict. By default,
                those that the other arguments leave.
            y: The field that is the target, or a list of them, which gives a dict.
            sample_weight: The field that holds each sample's weight.
        """
        import_framework("keras", "as_keras()")
        from stoker.frameworks.keras import KerasBatches

        return KerasBatches(self, x, y, sample_weight)

    def stats(self) -> Stats:
        """Who waited for whom since the loader was made. Printed, it ends with what to change."""
        return self._engine.stats()

    def close(self) -> None:
        """Stop the threads and free the memory. Batches that you hold stay valid.

        A closed loader gives no more batches, but `state_dict` and `stats` still answer.
        """
        self._iterations.close()

    @property
    def _iteration(self) -> Iteration:
        return self._iterations.current

    def _order(self) -> tuple[str, int, bool, int]:
        """What a place in an epoch refers to."""
        return self._engine.digest, self._engine.total, self._options.shuffle, self._options.seed


_ARGUMENTS = frozenset(inspect.signature(Loader).parameters)
