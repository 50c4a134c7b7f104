"""A loader's arguments, checked."""

import numbers
from dataclasses import dataclass, field
from typing import Any

from stoker.errors import ConfigError
from stoker.loader.order.epoch import ENDINGS, LOOP
from stoker.loader.outputs import OUTPUTS
from stoker.loader.sharding import Shard, parse_shard
from stoker.transforms.compiler.entries import Entries
from stoker.units import parse_bytes, parse_count, parse_flag

MAX_THREADS = 1024


@dataclass
class Options:
    """The arguments of a `Loader`, checked and in one form each."""

    batch_size: int
    shuffle: bool
    seed: int
    transform: Entries | None
    last: str
    loop: bool
    shard: Shard
    output: str | None
    device: Any
    ids: bool
    as_tuple: bool
    memory: Any
    device_memory: Any
    threads: int | None
    prefetch: int | None
    on_error: str
    bucket_by: str | None = None
    memory_is_default: bool = False  # If so, it is yet to be fitted to the container.
    # A restored state brings these, as it does the seed: see `order.digest`.
    missing_codecs: frozenset[str] = frozenset()
    # What follows from the arguments.
    ending: str = field(init=False)  # `last`, or LOOP.
    masks_errors: bool = field(init=False)
    marks_valid: bool = field(init=False)

    def __post_init__(self) -> None:
        self.batch_size = parse_count(self.batch_size, "batch_size")
        self.seed = parse_count(self.seed, "seed", minimum=0)
        for name in ("shuffle", "loop", "ids", "as_tuple"):
            setattr(self, name, parse_flag(getattr(self, name), name))
        self.shard = parse_shard(self.shard)
        self.memory = parse_bytes(self.memory, "memory")
        is_zero = isinstance(self.device_memory, numbers.Real) and not self.device_memory
        if self.device_memory is not None and not is_zero:
            self.device_memory = parse_bytes(self.device_memory, "device_memory")
        _require_one_of(ENDINGS, "last", self.last)
        _require_one_of((None, *OUTPUTS), "output", self.output)
        _require_one_of(("raise", "mask"), "on_error", self.on_error)
        if not isinstance(self.bucket_by, str | None):
            raise ConfigError(f"bucket_by must be a field's name, not {self.bucket_by!r}")
        if self.prefetch is not None:
            self.prefetch = parse_count(self.prefetch, "prefetch")
        if self.threads is not None:
            self.threads = min(parse_count(self.threads, "threads"), MAX_THREADS)
        self.ending = LOOP if self.loop else self.last
        self.masks_errors = self.on_error == "mask"
        self.marks_valid = self.masks_errors or self.ending == "pad"


def _require_one_of(choices: tuple[str | None, ...], name: str, value: Any) -> None:
    if not isinstance(value, str | None) or value not in choices:
        listed = ", ".join(f'"{choice}"' for choice in choices if choice)
        raise ConfigError(f"{name} must be one of {listed}, not {value!r}")
