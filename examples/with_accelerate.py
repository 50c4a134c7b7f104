"""Train with accumulation, validate exactly, and resume with Accelerate.

    accelerate launch examples/with_accelerate.py

It keeps its place in `accelerate_state/`, in the working folder. Delete that to start again.
"""

from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator

import stoker

CHECKPOINT = Path("accelerate_state")

points = np.random.default_rng(0).normal(size=(3001, 16)).astype(np.float32)
source = stoker.Arrays({"x": points, "label": points[:, :4].argmax(axis=1)})
training = stoker.Loader(source.subset(slice(2500)), 32, shuffle=True).as_dataloader()
validation = stoker.Loader(source.subset(slice(2500, None)), 32).as_dataloader()

accelerator, model = Accelerator(gradient_accumulation_steps=2), torch.nn.Linear(16, 4)
optimizer = torch.optim.SGD(model.parameters(), lr=1.0)
model, optimizer, training, validation = accelerator.prepare(model, optimizer, training, validation)
if CHECKPOINT.exists():
    accelerator.load_state(CHECKPOINT)

for epoch in range(training.state_dict()["epoch"], 2):
    training.set_epoch(epoch)  # A restored place in this epoch is kept.
    for step, batch in enumerate(training):
        with accelerator.accumulate(model):
            loss = torch.nn.functional.cross_entropy(model(batch["x"]), batch["label"])
            accelerator.backward(loss)
            optimizer.step()
            optimizer.zero_grad()
        if step % 30 == 29:
            accelerator.save_state(CHECKPOINT)

    right = []
    with torch.no_grad():
        for batch in validation:
            hits = model(batch["x"]).argmax(dim=1) == batch["label"]
            right += accelerator.gather_for_metrics(hits).tolist()
    accelerator.print(f"epoch {epoch}: right on {np.mean(right):.1%} of {len(right)}")

accelerator.end_training()
