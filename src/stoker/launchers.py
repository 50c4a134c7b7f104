"""Where this process stands in a distributed job, as its framework and its launcher tell."""

import os
import re
import sys
from typing import NamedTuple

from stoker.units import parse_count


class Ranks(NamedTuple):
    """This process among those of its job. None stands for what nothing tells yet."""

    rank: int | None
    world_size: int
    local_rank: int | None = None
    local_ranks: int = 1  # Those on this machine. For some launchers it is an estimate.
    # What they share, if the launcher may have bound each to a part of it.
    cores: int | None = None


# Each MPI's names for the first four of those. Accelerate starts CPU jobs with `mpirun`.
_MPI_VARIABLES = (
    [f"OMPI_COMM_WORLD_{x}" for x in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")],
    [f"MV2_COMM_WORLD_{x}" for x in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")],
    ["PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"],
)


def find_ranks() -> Ranks:
    """As things stand now: Lightning starts a job from inside what becomes its first process."""
    rank, world_size = _of_framework() or _of_variables()
    # `mpirun` starts its own daemons with `srun`, and either may start a torchrun on each machine.
    outer = _of_mpirun() or _of_srun(world_size)
    if outer and world_size in (None, outer.world_size):
        found = outer if rank is None else outer._replace(rank=rank)
    else:
        found = _on_this_machine(rank, world_size or 1)
    return found._replace(local_ranks=stated_local_ranks() or found.local_ranks)


def stated_local_ranks() -> int | None:
    """What torchrun tells each process from its start."""
    return _size("LOCAL_WORLD_SIZE")


def _of_framework() -> tuple[int, int] | None:
    # Only frameworks that the program has imported are asked, so that asking starts none.
    torch = sys.modules.get("torch.distributed")
    if torch and torch.is_available() and torch.is_initialized():
        return torch.get_rank(), torch.get_world_size()
    jax = sys.modules.get("jax")
    if jax and jax.distributed.is_initialized():
        return jax.process_index(), jax.process_count()
    return None


def _of_variables() -> tuple[int | None, int | None]:
    """Those of torchrun and Accelerate, or Lightning's, among which is no RANK."""
    rank, world_size = _variable("RANK"), _size("WORLD_SIZE")
    node, local_rank = _variable("NODE_RANK"), _variable("LOCAL_RANK")
    if rank is None and world_size and node is not None and local_rank is not None:
        each = stated_local_ranks()
        if each or not node:
            rank = node * (each or 0) + local_rank
    return rank, world_size


def _of_mpirun() -> Ranks | None:
    for rank, size, local_rank, local_size in _MPI_VARIABLES:
        if (here := _variable(local_size)) and (world_size := _variable(size)):
            return Ranks(_variable(rank), world_size, _variable(local_rank), here, os.cpu_count())
    return None


def _of_srun(known_size: int | None) -> Ranks | None:
    """Only a step counts. SLURM_NTASKS is also set for a batch script, which runs once."""
    world_size, rank = _variable("SLURM_STEP_NUM_TASKS"), _variable("SLURM_PROCID")
    if not world_size:
        return None
    if "SLURM_PTY_PORT" in os.environ and known_size != world_size:
        # In `srun --pty bash` only task 0 runs what is typed. A step that is started from such a
        # shell inherits the variable, so its other tasks cannot count on task 0 to take part.
        return Ranks(None, world_size) if rank else None
    # "4(x2),3" stands for three machines.
    listed = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    counts = [int(tasks) for tasks, times in listed for _ in range(int(times or 1))]
    node = _variable("SLURM_NODEID") or 0
    here = counts[node] if node < len(counts) else 1
    cores = _variable("SLURM_CPUS_ON_NODE") or os.cpu_count()
    return Ranks(rank, world_size, _variable("SLURM_LOCALID"), here, cores)


def _on_this_machine(rank: int | None, world_size: int) -> Ranks:
    """Lightning's launchers and `torch.multiprocessing` do not say how many ranks are here."""
    node, local_rank = _variable("NODE_RANK"), _variable("LOCAL_RANK")
    if world_size == 1:
        return Ranks(rank or 0, 1, local_rank)
    if node and rank and local_rank is not None:
        return Ranks(rank, world_size, local_rank, max((rank - local_rank) // node, 1))
    if os.environ.get("MASTER_ADDR") in ("127.0.0.1", "localhost", "::1"):
        local_rank = rank if local_rank is None else local_rank
        return Ranks(local_rank if rank is None else rank, world_size, local_rank, world_size)
    if local_rank is None:
        return Ranks(rank, world_size)
    torch = sys.modules.get("torch")
    gpus = torch.cuda.device_count() if torch else 0
    return Ranks(rank, world_size, local_rank, min(max(gpus, local_rank + 1), world_size))


def _variable(name: str) -> int | None:
    """None also for the -1 by which some programs say "not distributed"."""
    text = os.environ.get(name, "").strip()
    return int(text) if text.isdecimal() else None


def _size(name: str) -> int | None:
    """To pass over a faulty size would give each process all the data."""
    text = os.environ.get(name, "").strip()
    return parse_count(_variable(name) or text, f"the variable {name}") if text else None
