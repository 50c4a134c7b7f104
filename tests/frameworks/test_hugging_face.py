"""Hugging Face's Trainer in one process."""

import pytest

import stoker
from tests.frameworks.support import epochs

pytest.importorskip("accelerate")
pytest.importorskip("transformers")

from tests.frameworks.hugging_face_runs import (
    Trainer,
    Unprepared,
    quick_collections,
    trainer,
    weights,
    whole_loss,
)


@pytest.mark.parametrize(
    ("kind", "loop", "accumulated"),
    [(Trainer, False, 4), (Trainer, True, 2), (Unprepared, False, 2)],
)
@quick_collections()
def test_a_resumed_run_ends_as_an_unbroken_one(kind, loop, accumulated, tmp_path):
    options = {"loop": loop, "gradient_accumulation_steps": accumulated, "max_steps": 6}
    unbroken = trainer(tmp_path, kind, save_steps=1, **options)
    unbroken.train()
    if not loop:
        assert unbroken.seen == epochs(accumulated // 2 + 1, 21)
    for step in range(1, 6):
        resumed = trainer(tmp_path, kind, save_strategy="no", **options)
        resumed.train(str(tmp_path / f"checkpoint-{step}"))
        assert resumed.seen == unbroken.seen[-len(resumed.seen) :]
        assert weights(resumed) == weights(unbroken)


@pytest.mark.parametrize("kind", [Trainer, Unprepared])
def test_evaluation_weighs_each_sample_once(kind, tmp_path):
    made = trainer(tmp_path, kind)
    metrics = made.evaluate()
    assert metrics["eval_numbers"] == list(range(21))
    assert metrics["eval_loss"] == pytest.approx(whole_loss(made))


def test_prediction_leaves_out_padding(tmp_path):
    made = trainer(tmp_path, last="pad")
    with pytest.warns(stoker.StokerWarning, match="mean loss includes the padding"):
        assert made.predict(made.eval_dataset).predictions.shape == (21, 2)


def test_a_loss_that_is_weighed_by_another_batch_size_warns(tmp_path):
    made = trainer(tmp_path, per_device_eval_batch_size=8)
    with pytest.warns(stoker.StokerWarning, match="per_device_eval_batch_size=4"):
        assert made.evaluate()["eval_loss"] != pytest.approx(whole_loss(made), abs=1e-7)
    made.evaluate(made.eval_dataset.replace(last="drop"))


@quick_collections()
def test_resuming_needs_no_word_of_the_epoch_and_warns_at_another_batch_size(tmp_path, monkeypatch):
    unbroken = trainer(tmp_path, max_steps=10, save_steps=8)
    unbroken.train()
    # Only some versions of the Trainer look for this behind `skip_first_batches`.
    monkeypatch.delattr("stoker.frameworks.dataloader._BatchSampler.set_epoch")
    resumed, larger = (trainer(tmp_path, max_steps=10, save_strategy="no") for _ in range(2))
    resumed.train(str(tmp_path / "checkpoint-8"))
    assert resumed.seen == unbroken.seen[8:]
    larger.train_dataset = larger.train_dataset.replace(batch_size=8)
    with pytest.warns(stoker.StokerWarning, match="skips 2 of an epoch's 3 batches"):
        larger.train(str(tmp_path / "checkpoint-8"))
