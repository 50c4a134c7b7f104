"""A model that notes what it is given, and runs of it that are saved at every step."""

import lightning
import torch

QUIET = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}


class Recorder(lightning.LightningModule):
    def __init__(self, make_loader=None, estimates=False):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.make_loader, self.estimates = make_loader, estimates
        self.seen, self.validated = [], []

    def train_dataloader(self):
        return self.make_loader()

    def training_step(self, batch):
        values = torch.cat([x["x"] for x in batch]) if isinstance(batch, list) else batch["x"]
        self.seen.append((self.current_epoch, values.tolist()))
        return (self.weight - values).square().mean()

    def validation_step(self, batch):
        self.validated += batch["x"][batch["_valid"]].tolist()

    def predict_step(self, batch):
        return batch["x"].tolist()

    def configure_optimizers(self):
        if self.estimates:
            assert self.trainer.estimated_stepping_batches
        return torch.optim.SGD(self.parameters(), lr=0.01)


class Saver(lightning.Callback):
    """Saves in the given hooks. `saved` has each path, and the batches trained on before it."""

    def __init__(self, folder, hooks):
        self.folder, self.saved = folder, []
        for hook in hooks:
            setattr(self, hook, lambda trainer, model, *_, hook=hook: self.save(trainer, hook))

    def save(self, trainer, name):
        if not trainer.sanity_checking:
            path = self.folder / f"{len(self.saved)}-{name}.ckpt"
            trainer.save_checkpoint(path)
            self.saved.append((path, len(trainer.lightning_module.seen)))


def trainer(*callbacks, **options):
    options = {"accelerator": "cpu", "enable_checkpointing": False} | QUIET | options
    return lightning.Trainer(callbacks=list(callbacks), **options)


def fit(make_loader, *callbacks, checkpoint=None, validation=None, estimates=False, **options):
    model = Recorder(make_loader, estimates)
    validation = validation and validation()
    trainer(*callbacks, **options).fit(model, val_dataloaders=validation, ckpt_path=checkpoint)
    return model
