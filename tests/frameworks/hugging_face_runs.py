"""Hugging Face's Trainer, as the manual subclasses it, on a tiny BERT with dropout."""

import contextlib
import gc

import numpy as np
import torch
import transformers

import stoker


class Trainer(transformers.Trainer):
    def _get_dataloader(self, dataset, *_, **__):
        return self.accelerator.prepare(dataset.as_dataloader())


class Unprepared(transformers.Trainer):
    """The other subclass that users write, with public methods and no `prepare`."""

    def get_train_dataloader(self):
        return self.train_dataset.as_dataloader()

    def get_eval_dataloader(self, *_):
        return self.eval_dataset.as_dataloader()


@contextlib.contextmanager
def quick_collections():
    """Each `train()` collects all garbage, which takes a second among so many modules."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def texts(samples):
    """A sample's first token is its number."""
    number = np.arange(samples)
    return {"input_ids": np.stack([number, number % 3], axis=1), "labels": number % 2}


def trainer(folder, kind=Trainer, loop=False, last="partial", **arguments):
    """Its `seen` has the numbers in each batch that it trains on."""
    transformers.set_seed(0)
    config = transformers.BertConfig(
        vocab_size=32,
        hidden_size=4,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=4,
    )
    model, source = transformers.BertForSequenceClassification(config), stoker.Arrays(texts(21))
    # Left on, this doubles the loss on two processes, with any dataset: BERT counts no tokens.
    arguments["average_tokens_across_devices"] = False
    arguments.setdefault("per_device_eval_batch_size", 4)
    quiet = {"report_to": "none", "disable_tqdm": True, "logging_strategy": "no"}
    made = kind(
        model,
        transformers.TrainingArguments(folder, use_cpu=True, **quiet, **arguments),
        train_dataset=stoker.Loader(source, 4, shuffle=True, loop=loop),
        eval_dataset=stoker.Loader(source, 4, last=last),
        compute_metrics=lambda x: {"numbers": x.inputs[:, 0].tolist()},
    )
    made.args.include_for_metrics, made.seen = ["inputs"], []

    def note(module, _, inputs):
        if module.training:
            made.seen.append(inputs["input_ids"][:, 0].tolist())

    model.register_forward_pre_hook(note, with_kwargs=True)
    return made


def weights(trainer):
    return trainer.model.classifier.weight.tolist()


def whole_loss(trainer):
    """The loss over all samples at once, with no loader."""
    inputs = {name: torch.from_numpy(values) for name, values in texts(21).items()}
    return trainer.model.eval()(**inputs).loss.item()
