"""Lightning calls `iter()` during set-up, and restores a loader's state only inside an epoch."""

import numpy as np
import pytest

import stoker

lightning = pytest.importorskip("lightning")
torch = pytest.importorskip("torch")

SAMPLES, BATCH, STEPS, EPOCHS = 18, 4, 5, 3


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.seen, self.validated = [], []

    def training_step(self, batch):
        self.seen.append((self.current_epoch, batch["x"].tolist()))
        return (self.weight - batch["x"]).square().mean()

    def validation_step(self, batch):
        self.validated += batch["x"][batch["_valid"]].tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


def loader(**options):
    source = stoker.Arrays({"x": np.arange(SAMPLES)})
    return stoker.Loader(source, BATCH, **{"shard": "auto", "output": "torch"} | options)


def fit(callbacks=(), checkpoint=None, training=None, validation=None, **options):
    model = Recorder()
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=EPOCHS,
        callbacks=list(callbacks),
        enable_checkpointing=bool(callbacks),
        enable_progress_bar=False,
        enable_model_summary=False,
        logger=False,
        **options,
    )
    loaders = training or loader(shuffle=True), validation or loader(last="pad")
    trainer.fit(model, *loaders, ckpt_path=checkpoint)
    return model


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("checkpoints")


@pytest.fixture(scope="module")
def unbroken(folder):
    save = lightning.pytorch.callbacks.ModelCheckpoint
    each_step = save(folder, "{step}", every_n_train_steps=1, save_top_k=-1)
    return fit([each_step, save(folder, "{epoch}", save_top_k=-1)])


def test_fit_sees_the_epochs_of_a_plain_loop(unbroken):
    plain = loader(shuffle=True)
    assert unbroken.seen == [(n, batch["x"].tolist()) for n in range(EPOCHS) for batch in plain]
    sanity_check = list(range(2 * BATCH))
    assert unbroken.validated == sanity_check + EPOCHS * list(range(SAMPLES))


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        *((f"step={n}", n) for n in (1, 3, 4, 5, 6, 8, 10)),
        ("epoch=0", STEPS),
        ("epoch=1", 2 * STEPS),
    ],
)
def test_a_resumed_fit_goes_on_as_if_unbroken(unbroken, folder, name, steps):
    resumed = fit(checkpoint=folder / f"{name}.ckpt")
    assert resumed.seen == unbroken.seen[steps:]
    assert resumed.weight == unbroken.weight


def test_a_rank_that_is_cut_short_by_the_trainer_does_not_warn():
    loaders = {name: loader(shard=(0, 2), last="pad") for name in ("training", "validation")}
    model = fit(limit_train_batches=2, **loaders)
    assert [epoch for epoch, _ in model.seen] == [0, 0, 1, 1, 2, 2]


def test_a_restored_loop_stays_ahead_of_the_trainers_epoch():
    endless, restored = (loader(shuffle=True, loop=True) for _ in range(2))
    batches = iter(endless)
    for _ in range(3 * STEPS):
        next(batches)
    restored.load_state_dict(endless.state_dict())
    assert fit(training=restored, max_steps=1).seen == [(0, next(batches)["x"].tolist())]
