"""The recipes for PyTorch's trainers learn. Those for Keras and JAX run with their other checks."""

import numpy as np
import pytest

import stoker
from tests.sources.real_jobs.support import run

torch = pytest.importorskip("torch")

POINTS = np.random.default_rng(0).normal(size=(1501, 4)).astype(np.float32)
LABELS = POINTS.argmax(axis=1)


def loss_of(model, batch):
    return torch.nn.functional.cross_entropy(model(batch["x"]), batch["label"])


def train_step(model, optimizer, batch):
    optimizer.zero_grad()
    loss_of(model, batch).backward()
    optimizer.step()


@pytest.fixture
def own(tmp_path, monkeypatch):
    """What the recipes leave to their user."""
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    train, validation = stoker.Arrays({"x": POINTS, "label": LABELS}).split([1200, 301])
    model = torch.nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=1.0)
    names = {"train": train, "validation": validation, "model": model, "optimizer": optimizer}
    return names | {"train_step": train_step}


def accuracy(model):
    return np.mean(model.cpu()(torch.from_numpy(POINTS)).argmax(dim=1).numpy() == LABELS)


def test_lightning(own):
    lightning = pytest.importorskip("lightning")
    steps = []

    class Classifier(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = own["model"]

        def training_step(self, batch):
            steps.append(len(batch["x"]))
            return loss_of(self.layer, batch)

        def validation_step(self, batch):
            return loss_of(self.layer, batch)

        def configure_optimizers(self):
            return own["optimizer"]

    for _ in range(2):  # The second run resumes, and has nothing left to do.
        run("Lightning", **own | {"model": Classifier()})
    assert sum(steps) == 2 * 1200 and accuracy(own["model"]) > 0.9


def test_fabric(own):
    pytest.importorskip("lightning")
    names = run("Fabric", **own)
    assert accuracy(own["model"]) > 0.9
    assert torch.load("last.ckpt")["loader"] == names["training"].state_dict()


def test_accelerate(own):
    pytest.importorskip("accelerate")
    assert 0.9 * 301 < run("Accelerate", **own)["right"] <= 301


def test_hugging_faces_trainer(own):
    transformers = pytest.importorskip("transformers")
    seen = []

    class Classifier(torch.nn.Linear):
        def forward(self, x, label):
            seen.append(len(x))
            return {"loss": torch.nn.functional.cross_entropy(super().forward(x), label)}

    model = Classifier(4, 4)
    before = model.weight.detach().clone()
    run("Hugging Face's Trainer", **own | {"model": model, "transformers": transformers})
    assert sum(seen) == 3 * 1200 and not torch.equal(model.weight.cpu(), before)
