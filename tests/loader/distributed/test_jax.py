import json
import socket

import numpy as np
import pytest

import stoker
from tests.loader.distributed.support import LOOPBACK, finish, start

jax = pytest.importorskip("jax")

PROCESS = """
import json, sys, jax, numpy as np, stoker
loader = stoker.Loader(stoker.Arrays({"x": np.arange(21)}), 4, shuffle=True, shard="auto")
address, rank = sys.argv[1], int(sys.argv[2])
jax.config.update("jax_cpu_collectives_implementation", None)
jax.distributed.initialize(
    address, 2, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
)
print(json.dumps([batch["x"].tolist() for batch in loader]))
"""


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


def test_jax_processes_share_an_epoch():
    with socket.create_server((LOOPBACK, 0)) as server:
        address = f"{LOOPBACK}:{server.getsockname()[1]}"
    with start("-c", PROCESS, address, 0) as first:
        try:
            done = [finish(start("-c", PROCESS, address, 1)), finish(first)]
        finally:
            first.kill()
    assert [x.returncode for x in done] == [0, 0], [x.stderr for x in done]
    ranks = [json.loads(x.stdout.splitlines()[-1]) for x in done]
    assert [len(batches) for batches in ranks] == [3, 3]
    assert sorted(x for batches in ranks for batch in batches for x in batch) == list(range(21))
