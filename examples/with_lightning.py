"""Train, validate and resume with Lightning's Trainer.

    python examples/with_lightning.py [PROCESSES]

It keeps its place in `checkpoints/`, in the working folder. Delete that to start again.
"""

import sys

import lightning
import numpy as np
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import stoker


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(16, 4)

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self.layer(batch["x"]), batch["label"])

    def validation_step(self, batch):
        right = self.layer(batch["x"]).argmax(dim=1) == batch["label"]
        self.log("accuracy", right.float().mean(), batch_size=len(right), sync_dist=True)

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters())
        steps = self.trainer.estimated_stepping_batches
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1.0, total_steps=steps)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


points = np.random.default_rng(0).normal(size=(3001, 16)).astype(np.float32)
source = stoker.Arrays({"x": points, "label": points[:, :4].argmax(axis=1)})
options = {"batch_size": 64, "shard": "auto", "output": "torch"}
training = stoker.Loader(source.subset(slice(2500)), shuffle=True, **options)
validation = stoker.Loader(source.subset(slice(2500, None)), **options)

trainer = lightning.Trainer(
    devices=int(sys.argv[1]) if sys.argv[1:] else 1,
    max_epochs=2,
    callbacks=ModelCheckpoint("checkpoints", every_n_train_steps=15, save_last=True),
    logger=False,
)
trainer.fit(Classifier(), training, validation, ckpt_path="last")
trainer.print(f"right on {trainer.callback_metrics['accuracy']:.1%}")
