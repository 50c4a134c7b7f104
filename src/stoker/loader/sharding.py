"""This rank's share of each epoch, and of its machine."""

import os
from typing import Any, Literal, TypeAlias

from stoker.errors import ConfigError, warn
from stoker.launchers import find_ranks, stated_local_ranks
from stoker.loader.order.checkpoint import MAX_WORLD_SIZE
from stoker.prefetch.limits import cpu_quota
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


def resolve_shard(shard: Shard) -> tuple[int, int]:
    if isinstance(shard, tuple):
        return shard
    rank, world_size, *_ = find_ranks()
    if rank is not None and rank >= world_size:
        raise ConfigError(f"the environment has RANK={rank} but WORLD_SIZE={world_size}")
    if shard is None:
        if world_size > 1:
            warn(
                f"this loader has no shard inside a job of {world_size} processes, so each gets "
                'the same batches; pass shard="auto", or shard=(0, 1) if that is intended'
            )
        return 0, 1
    if rank is None:
        raise ConfigError(
            f'shard="auto" finds a job of {world_size} processes, but not which one this is; '
            "start torch.distributed or JAX before the first batch, set the variable RANK, or "
            "pass shard=(rank, world_size)"
        )
    return rank, world_size


def default_threads() -> int:
    """This rank's share of the machine's cores."""
    ranks, usable = find_ranks(), usable_cores()
    shared = min(ranks.cores, cpu_quota() or ranks.cores) if ranks.cores else usable
    return max(min(shared // ranks.local_ranks, usable), 1)


def local_ranks() -> int:
    """The ranks that share this machine."""
    return find_ranks().local_ranks


def may_share_memory(world_size: int) -> bool:
    """Whether other ranks may be on this machine. Many launchers do not tell."""
    if os.environ.get("STOKER_SHARE_MEMORY") == "0":
        return False
    return local_ranks() > 1 or (world_size > 1 and not stated_local_ranks())
