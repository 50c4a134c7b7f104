"""DistributedDataParallel on uneven data: three ranks are killed, and two finish their work."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.loader.distributed.support import torchrun

pytest.importorskip("torch")

from tests.loader.distributed import train

EXAMPLE = Path(__file__).parents[3] / "examples" / "distributed.py"


def test_a_killed_job_is_finished_by_fewer_ranks(tmp_path):
    """It is one test, since pytest's workers would each launch a shared fixture's jobs."""
    killed = torchrun(3, train.__file__, cwd=tmp_path)
    assert killed.returncode and "SIGKILL" in killed.stderr, killed.stderr
    resumed = torchrun(2, train.__file__, cwd=tmp_path)
    assert resumed.returncode == 0, resumed.stderr

    def logs(world_size, key):
        """Each rank's entries that have `key`."""
        texts = [(tmp_path / f"{world_size}-{k}.jsonl").read_text() for k in range(world_size)]
        return [[x for x in map(json.loads, text.splitlines()) if key in x] for text in texts]

    for world_size, whole_epoch in [(3, 0), (2, 2)]:
        check_an_epoch_holds_each_sample_once_in_equal_steps(logs, world_size, whole_epoch)
        check_all_ranks_have_the_same_state(logs, world_size)
        check_validation_metrics_are_exact(logs, world_size)
    check_the_killed_epoch_is_completed_at_another_world_size(logs)
    check_a_loader_without_a_shard_warns(logs)


def ids_of(ranks, epoch, steps=np.inf):
    entries = (x for rank in ranks for x in rank if x["epoch"] == epoch and x["step"] <= steps)
    return [sample for entry in entries for sample in entry["ids"]]


def check_an_epoch_holds_each_sample_once_in_equal_steps(logs, world_size, epoch):
    ranks = logs(world_size, "ids")
    assert sorted(ids_of(ranks, epoch)) == list(range(train.TRAINING))
    steps = {sum(x["epoch"] == epoch and bool(x["ids"]) for x in rank) for rank in ranks}
    assert steps == {-(-train.TRAINING // (world_size * train.BATCH))}


def check_the_killed_epoch_is_completed_at_another_world_size(logs):
    epoch, steps = train.SAVED_AT
    before, after = ids_of(logs(3, "ids"), epoch, steps), ids_of(logs(2, "ids"), epoch)
    assert len(before) == 3 * steps * train.BATCH < len(ids_of(logs(3, "ids"), epoch))
    assert sorted(before + after) == list(range(train.TRAINING))


def check_all_ranks_have_the_same_state(logs, world_size):
    steps = list(zip(*logs(world_size, "state"), strict=False))
    assert len(steps) > 10
    assert all(entry["state"] == step[0]["state"] for step in steps for entry in step)


def check_validation_metrics_are_exact(logs, world_size):
    source = train.source(train.VALIDATION)
    for entries in logs(world_size, "error"):
        weight, bias = entries[-1]["weights"]
        errors = source.column("x") @ np.transpose(weight) + bias - source.column("y")
        assert entries[-1]["count"] == train.VALIDATION
        assert entries[-1]["error"] == pytest.approx(np.square(errors).sum(), rel=1e-3)


def check_a_loader_without_a_shard_warns(logs):
    for (entry,) in logs(3, "warnings"):
        (message,) = entry["warnings"]
        assert "job of 3 processes" in message and 'shard="auto"' in message


def test_the_example_learns(tmp_path):
    done = torchrun(2, "-m", "tests.loader.distributed.leaving", EXAMPLE, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    *_, correct, _, total = done.stdout.split()
    assert int(total) == 1001 and int(correct) > 900
