"""Train and resume with Lightning's Fabric.

    python examples/with_fabric.py [PROCESSES]

It keeps its place in `fabric.ckpt`, in the working folder. Delete that to start again.
"""

import sys
from pathlib import Path

import lightning
import numpy as np
import torch

import stoker

CHECKPOINT = Path("fabric.ckpt")

fabric = lightning.Fabric(devices=int(sys.argv[1]) if sys.argv[1:] else 1)
fabric.launch()

points = np.random.default_rng(0).normal(size=(3001, 16)).astype(np.float32)
source = stoker.Arrays({"x": points, "label": points[:, :4].argmax(axis=1)})
training = fabric.setup_dataloaders(stoker.Loader(source, 64, shuffle=True).as_dataloader())
layer = torch.nn.Linear(16, 4)
model, optimizer = fabric.setup(layer, torch.optim.SGD(layer.parameters(), lr=1.0))

state = {"model": model, "optimizer": optimizer, "loader": training, "epoch": 0}
if CHECKPOINT.exists():
    fabric.load(CHECKPOINT, state)

for epoch in range(state["epoch"], 2):
    training.set_epoch(epoch)  # A restored place in this epoch is kept.
    for step, batch in enumerate(training):
        optimizer.zero_grad()
        fabric.backward(torch.nn.functional.cross_entropy(model(batch["x"]), batch["label"]))
        optimizer.step()
        if step % 15 == 14:
            fabric.save(CHECKPOINT, state | {"epoch": epoch})

predicted = model(fabric.to_device(torch.from_numpy(points))).argmax(dim=1).cpu().numpy()
fabric.print(f"right on {np.mean(predicted == source.column('label')):.1%}")
