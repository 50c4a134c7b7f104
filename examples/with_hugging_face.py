"""Train, evaluate and resume a small BERT with Hugging Face's Trainer.

    python examples/with_hugging_face.py

It keeps its place in `trainer_output/`, in the working folder. Delete that to start again.
"""

from pathlib import Path

import numpy as np
import transformers

import stoker

OUTPUT = Path("trainer_output")


class Trainer(transformers.Trainer):
    def _get_dataloader(self, dataset, *_, **__):
        return self.accelerator.prepare(dataset.as_dataloader())


def accuracy(result):
    return {"accuracy": np.mean(result.predictions.argmax(axis=1) == result.label_ids)}


# The fields are the model's arguments.
tokens = np.random.default_rng(0).integers(1, 16, size=(1501, 4))
source = stoker.Arrays({"input_ids": tokens, "labels": tokens[:, 0] % 2})
config = transformers.BertConfig(
    vocab_size=16, hidden_size=16, num_hidden_layers=1, num_attention_heads=1, intermediate_size=16
)
arguments = transformers.TrainingArguments(
    OUTPUT, num_train_epochs=2, learning_rate=0.02, save_steps=15, per_device_eval_batch_size=64
)
transformers.set_seed(0)
trainer = Trainer(
    transformers.BertForSequenceClassification(config),
    arguments,
    train_dataset=stoker.Loader(source.subset(slice(1200)), 64, shuffle=True),
    eval_dataset=stoker.Loader(source.subset(slice(1200, None)), 64),
    compute_metrics=accuracy,
)
trainer.train(resume_from_checkpoint=any(OUTPUT.glob("checkpoint-*")))
print(f"right on {trainer.evaluate()['eval_accuracy']:.1%}")
