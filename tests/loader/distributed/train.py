"""One rank of a DistributedDataParallel job, which logs what it sees to the working folder.

It resumes `checkpoint.pt` if that exists. Otherwise it writes it, and rank 1 is killed soon after.
"""

import json
import os
import signal
import warnings
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

import stoker
from tests.loader.distributed.leaving import leave_group

TRAINING, VALIDATION, BATCH, EPOCHS = 101, 23, 4, 3
SAVED_AT, KILLED_AT = (1, 3), (1, 5)  # An epoch, and the steps taken in it.
CHECKPOINT = Path("checkpoint.pt")


def source(count):
    x = np.random.default_rng(count).normal(size=(count, 3)).astype(np.float32)
    return stoker.Arrays({"x": x, "y": x @ np.float32([[1], [-2], [3]])})


def log(**entry):
    with Path(f"{dist.get_world_size()}-{dist.get_rank()}.jsonl").open("a") as file:
        print(json.dumps(entry), file=file)


def validate(model, loader):
    totals = torch.zeros(2, dtype=torch.float64)
    for batch in loader:
        errors = (model(batch["x"]) - batch["y"]).square()[batch["_valid"]]
        step = torch.tensor([errors.double().sum(), len(errors)])
        dist.all_reduce(step)  # This hangs unless all ranks take the same number of steps.
        totals += step
    weights = [parameter.tolist() for parameter in model.parameters()]
    log(error=totals[0].item(), count=totals[1].item(), weights=weights)


def main():
    # Made before the process group, as "auto" allows.
    options = {"shard": "auto", "output": "torch"}
    training = stoker.Loader(source(TRAINING), BATCH, shuffle=True, ids=True, **options)
    validation = stoker.Loader(source(VALIDATION), BATCH, last="pad", **options)
    dist.init_process_group("gloo")
    del os.environ["RANK"], os.environ["WORLD_SIZE"]  # So that only the group can tell them.

    with warnings.catch_warnings(record=True) as caught:
        next(iter(stoker.Loader(source(TRAINING), BATCH)))
    log(warnings=[str(warning.message) for warning in caught])

    model, first_epoch, resumed = torch.nn.Linear(3, 1), 0, CHECKPOINT.exists()
    if resumed:
        saved = torch.load(CHECKPOINT)
        model.load_state_dict(saved["model"])
        training.load_state_dict(saved["loader"])
        first_epoch = saved["epoch"]
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    for epoch in range(first_epoch, EPOCHS):
        for step, batch in enumerate(training, start=1):
            (parallel(batch["x"]) - batch["y"]).square().mean().backward()
            with torch.no_grad():
                for parameter in model.parameters():
                    parameter -= 0.05 * parameter.grad
            model.zero_grad()
            state = training.state_dict()
            log(epoch=epoch, step=step, ids=batch["_id"].tolist(), state=state)
            if not resumed and (epoch, step) == SAVED_AT and dist.get_rank() == 0:
                torch.save(
                    {"model": model.state_dict(), "loader": state, "epoch": epoch}, CHECKPOINT
                )
            if not resumed and (epoch, step) == KILLED_AT and dist.get_rank() == 1:
                os.kill(os.getpid(), signal.SIGKILL)
        with torch.no_grad():
            validate(model, validation)
    leave_group()


if __name__ == "__main__":
    main()
