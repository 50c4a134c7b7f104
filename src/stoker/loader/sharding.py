"""Which rank this process is, as the engine that launched it sees it."""

import os
import sys
from typing import Any, Literal, TypeAlias

from stoker.errors import ConfigError, warn
from stoker.loader.order.checkpoint import MAX_WORLD_SIZE
from stoker.prefetch.pool import usable_cores
from stoker.units import parse_count

Shard: TypeAlias = tuple[int, int] | Literal["auto"] | None


def parse_shard(shard: Any) -> Shard:
    if shard is None or (isinstance(shard, str) and shard == "auto"):
        return "auto" if shard else None
    if not isinstance(shard, tuple | list) or len(shard) != 2:
        raise ConfigError(f'shard must be (rank, world_size) or "auto", not {shard!r}')
    rank, world_size = parse_count(shard[0], "rank", 0), parse_count(shard[1], "world_size")
    if not rank < world_size <= MAX_WORLD_SIZE:
        raise ConfigError(f"shard needs rank < world_size <= {MAX_WORLD_SIZE}, not {shard!r}")
    return rank, world_size


def resolve_shard(shard: Shard, shuffle: bool) -> tuple[int, int]:
    if isinstance(shard, tuple):
        return shard
    rank, world_size = _detect()
    if shard == "auto":
        return rank, world_size
    if shuffle and world_size > 1:
        warn(
            f"this shuffling loader has no shard inside a job of {world_size} processes, so each "
            'gets the same batches; pass shard="auto", or shard=(0, 1) if that is intended'
        )
    return 0, 1


def default_threads() -> int:
    return max(usable_cores() // local_ranks(), 1)


def local_ranks() -> int:
    """The ranks that share this machine."""
    return _variable("LOCAL_WORLD_SIZE", 1, minimum=1)


def _detect() -> tuple[int, int]:
    # Only engines that the program has imported are asked, so that asking starts none.
    torch = sys.modules.get("torch.distributed")
    if torch and torch.is_available() and torch.is_initialized():
        return torch.get_rank(), torch.get_world_size()
    jax = sys.modules.get("jax")
    if jax and jax.distributed.is_initialized():
        return jax.process_index(), jax.process_count()
    rank, world_size = _variable("RANK", 0, minimum=0), _variable("WORLD_SIZE", 1, minimum=1)
    if rank >= world_size:
        raise ConfigError(f"the environment has RANK={rank} but WORLD_SIZE={world_size}")
    return rank, world_size


def _variable(name: str, default: int, minimum: int) -> int:
    text = os.environ.get(name, "").strip() or str(default)
    return parse_count(int(text) if text.isdecimal() else text, f"the variable {name}", minimum)
