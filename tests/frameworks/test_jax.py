import importlib.util
import json
import socket
from pathlib import Path

import numpy as np
import pytest

import stoker
from tests.loader.distributed.support import LOOPBACK, finish, start
from tests.loader.support import flat

jax = pytest.importorskip("jax")

HERE = Path(__file__).parent


@pytest.mark.parametrize(("last", "compilations"), [("pad", 1), ("partial", 2)])
def test_a_jitted_step_compiles_once_with_padding(last, compilations):
    traces = []

    @jax.jit
    def step(batch):
        traces.append(None)
        return (batch["x"] * batch.get("_valid", 1)).sum()

    source = stoker.Arrays({"x": np.arange(50)})
    loader = stoker.Loader(source, 8, shuffle=True, last=last, shard="auto", output="jax")
    assert [sum(int(step(batch)) for batch in loader) for _ in range(2)] == [sum(range(50))] * 2
    assert len(traces) == compilations


def test_on_several_local_devices():
    done = finish(start("-m", "pytest", "-q", "-p", "no:cacheprovider", HERE / "jax_checks.py"))
    assert done.returncode == 0, done.stdout


def test_on_two_processes():
    """It is one test, since pytest's workers would each launch a shared fixture's job."""
    if not importlib.util.find_spec("keras"):
        pytest.skip("needs keras")
    with socket.create_server((LOOPBACK, 0)) as server:
        address = f"{LOOPBACK}:{server.getsockname()[1]}"
    with start(HERE / "jax_runs.py", address, 0) as first:
        try:
            done = [finish(start(HERE / "jax_runs.py", address, 1)), finish(first)]
        finally:
            first.kill()
    assert [x.returncode for x in done] == [0, 0], [x.stderr for x in done]
    processes = [json.loads(x.stdout.splitlines()[-1]) for x in done[::-1]]
    check_processes_share_an_epoch_of_bfloat16(processes)
    for name, ranks in [("all", 2), ("interleaved", 2), ("same", 1)]:
        check_a_sharding_over_processes_gives_global_arrays(processes, name, ranks)
    check_what_cannot_be_a_global_array_is_refused_on_every_process(processes)
    check_keras_does_not_divide_a_sharded_loader_again(processes)


def check_processes_share_an_epoch_of_bfloat16(processes):
    assert [len(x["local"]) for x in processes] == [3, 3]
    assert sorted(flat(flat(x["local"] for x in processes))) == list(range(21))


def check_a_sharding_over_processes_gives_global_arrays(processes, name, ranks):
    source, seen = stoker.Arrays({"x": np.arange(21)}), []
    for halves in zip(*(x[name] for x in processes), strict=True):
        assert [(x["shape"], x["dtype"]) for x in halves] == [([4 * ranks], "bfloat16")] * 2
        rows = {}
        for first, values in flat(x["devices"] for x in halves):
            assert rows.setdefault(first, values) == values  # Replicas agree.
        seen.append(sorted(flat(rows.values())))
    plain = stoker.Loader(source, 4 * ranks, shuffle=True, last="drop")
    assert seen == [sorted(batch["x"]) for batch in plain]


def check_what_cannot_be_a_global_array_is_refused_on_every_process(processes):
    for rank, found in enumerate(processes):
        uneven, other_shard, varying = found["refusals"]
        assert 'last="pad"' in uneven and "fixed size" in varying
        assert f"shard ({rank}, 2)" in other_shard


def check_keras_does_not_divide_a_sharded_loader_again(processes):
    steps, batches = zip(*(x["keras"] for x in processes), strict=True)
    assert steps == (3, 3) and sorted(flat(flat(batches))) == list(range(21))
    for rank, found in enumerate(processes):
        assert f"shard=({rank}, 2)" in found["keras, unsharded"]
