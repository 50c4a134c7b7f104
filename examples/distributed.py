"""Train on several processes, validate exactly, and resume at any number of processes.

    torchrun --standalone --nproc-per-node 2 examples/distributed.py

It keeps its place in `checkpoint.pt`, in the working folder. Delete that to start again.
"""

from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

import stoker

CHECKPOINT = Path("checkpoint.pt")

points = np.random.default_rng(0).normal(size=(10_001, 16)).astype(np.float32)
source = stoker.Arrays({"x": points, "label": points[:, :4].argmax(axis=1)})
options = {"batch_size": 64, "shard": "auto", "output": "torch"}
training = stoker.Loader(source.subset(slice(9000)), shuffle=True, **options)
validation = stoker.Loader(source.subset(slice(9000, None)), last="pad", **options)

dist.init_process_group("gloo")
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
parts = {"model": model, "optimizer": optimizer, "loader": training}
saved = torch.load(CHECKPOINT) if CHECKPOINT.exists() else {"epoch": 0}
for name in parts.keys() & saved.keys():
    parts[name].load_state_dict(saved[name])

for epoch in range(saved["epoch"], 3):
    training.set_epoch(epoch)  # A restored place in this epoch is kept.
    for step, batch in enumerate(training):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(batch["x"]), batch["label"]).backward()
        optimizer.step()
        if step % 25 == 24 and dist.get_rank() == 0:
            states = {name: part.state_dict() for name, part in parts.items()}
            torch.save(states | {"epoch": epoch}, CHECKPOINT.with_suffix(".new"))
            CHECKPOINT.with_suffix(".new").replace(CHECKPOINT)

    totals = torch.zeros(2, dtype=torch.int64)
    with torch.no_grad():
        for batch in validation:
            right = model(batch["x"]).argmax(dim=1) == batch["label"]
            totals += torch.stack([right[batch["_valid"]].sum(), batch["_valid"].sum()])
    dist.all_reduce(totals)
    if dist.get_rank() == 0:
        print(f"epoch {epoch}: right on {totals[0]} of {totals[1]}")

dist.destroy_process_group()
