"""Each environment is what its launcher's source sets. tests/frameworks/ runs the real ones."""

import os

import pytest

import stoker
from stoker.launchers import find_ranks
from stoker.loader.sharding import default_threads
from tests.loader.support import counting, order_of
from tests.prefetch.fake_groups import enter_container

SBATCH = "SLURM_NTASKS=11 SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NODEID=0 SLURM_TASKS_PER_NODE=11"
STEP = f"{SBATCH} SLURM_STEP_NUM_TASKS=11 SLURM_STEP_TASKS_PER_NODE=4(x2),3"
SRUN = f"{STEP} SLURM_PROCID=9 SLURM_LOCALID=1 SLURM_NODEID=2"
ONE_EACH = f"{SBATCH} SLURM_STEP_NUM_TASKS=2 SLURM_STEP_TASKS_PER_NODE=1(x2)"
TORCHRUN = "RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 LOCAL_WORLD_SIZE=4 MASTER_ADDR=node0"
LIGHTNING = "WORLD_SIZE=4 NODE_RANK=0 LOCAL_RANK=3 MASTER_ADDR=127.0.0.1"
OPEN_MPI = " ".join(
    f"OMPI_COMM_WORLD_{x}" for x in ("RANK=4", "SIZE=6", "LOCAL_RANK=1", "LOCAL_SIZE=3")
)


@pytest.fixture
def launch(monkeypatch):
    def launch(variables):
        for variable in variables.split():
            monkeypatch.setenv(*variable.split("="))

    return launch


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("", (0, 1, None, 1)),
        ("LOCAL_RANK=-1", (0, 1, None, 1)),
        (TORCHRUN, (5, 8, 1, 4)),
        (LIGHTNING, (3, 4, 3, 4)),
        ("WORLD_SIZE=8 NODE_RANK=1 LOCAL_RANK=2 LOCAL_WORLD_SIZE=4", (6, 8, 2, 4)),
        ("WORLD_SIZE=12 RANK=9 NODE_RANK=2 LOCAL_RANK=1", (9, 12, 1, 4)),
        ("WORLD_SIZE=3 RANK=2 MASTER_ADDR=localhost", (2, 3, 2, 3)),
        ("WORLD_SIZE=3 RANK=2 MASTER_ADDR=node0", (2, 3, None, 1)),
        (SBATCH, (0, 1, None, 1)),
        (f"{STEP} SLURM_PTY_PORT=4000", (0, 1, None, 1)),
        (SRUN, (9, 11, 1, 3)),
        (f"{SRUN} WORLD_SIZE=11", (9, 11, 1, 3)),
        (f"{SRUN} WORLD_SIZE=11 SLURM_PTY_PORT=4000", (9, 11, 1, 3)),
        (f"{SRUN} WORLD_SIZE=1 RANK=0", (0, 1, None, 1)),
        (f"{ONE_EACH} {TORCHRUN}", (5, 8, 1, 4)),
        (f"{SBATCH} {LIGHTNING}", (3, 4, 3, 4)),
        (f"{ONE_EACH} {OPEN_MPI}", (4, 6, 1, 3)),
        ("PMI_RANK=3 PMI_SIZE=4 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2", (3, 4, 1, 2)),
    ],
)
def test_ranks_are_found(launch, variables, expected):
    launch(variables)
    assert find_ranks()[:4] == expected
    rank, world_size = expected[:2]
    loader = stoker.Loader(counting(24), 24, shard="auto")
    assert order_of(loader) == [list(range(rank, 24, world_size))]


@pytest.mark.parametrize(
    "variables",
    [
        "WORLD_SIZE=2",
        "WORLD_SIZE=8 NODE_RANK=1 LOCAL_RANK=0 MASTER_ADDR=node0",
        f"{SBATCH} WORLD_SIZE=11",
        f"{SRUN} SLURM_PTY_PORT=4000",
    ],
)
def test_an_unknown_rank_is_never_taken_for_rank_0(launch, variables):
    launch(variables)
    with pytest.raises(stoker.ConfigError, match="not which one"):
        order_of(stoker.Loader(counting(24), 24, shard="auto"))
    assert order_of(stoker.Loader(counting(4), 4, shard=(1, 2))) == [[1, 3]]


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("variables", [TORCHRUN, LIGHTNING, SRUN, "WORLD_SIZE=2"])
def test_a_loader_without_a_shard_warns_inside_a_job(launch, variables, shuffle):
    launch(variables)
    with pytest.warns(stoker.StokerWarning, match="no shard"):
        (batch,) = order_of(stoker.Loader(counting(4), 4, shuffle=shuffle))
    assert sorted(batch) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("variables", "bound_to", "threads"),
    [
        (LIGHTNING, 48, 12),
        (f"{SRUN} SLURM_CPUS_ON_NODE=48", 48, 16),
        (f"{SRUN} SLURM_CPUS_ON_NODE=48", 16, 16),
        (f"{SBATCH} SLURM_CPUS_ON_NODE=48", 48, 48),
    ],
)
def test_cores_are_divided_once(launch, monkeypatch, tmp_path, variables, bound_to, threads):
    enter_container(monkeypatch, tmp_path, {})
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(bound_to))
    launch(variables)
    assert default_threads() == threads


def test_lightnings_first_process_and_its_children_take_one_memory(launch, monkeypatch, tmp_path):
    enter_container(monkeypatch, tmp_path, {"memory.max": 3 << 30})
    first = stoker.Loader(counting(4), 4)
    launch(LIGHTNING)
    assert stoker.Loader(counting(4), 4)._options.memory == first._options.memory
