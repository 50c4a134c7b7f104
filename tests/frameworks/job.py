"""What each of two processes runs: `job.py PART...`. It writes what they saw to `<rank>.json`."""

import contextlib
import functools
import itertools
import json
import sys
import warnings
from pathlib import Path

import torch

import stoker
from tests.frameworks.support import loader, numbers
from tests.loader.distributed.leaving import leave_group

SAMPLES = 21
FORMS = {
    "plain": lambda **options: loader(SAMPLES, shard="auto", **options),
    "as_dataloader": lambda **options: loader(SAMPLES, **options).as_dataloader(),
}
FITS = {
    "epochs": ({}, {"max_epochs": 2}),
    "endless": ({"loop": True}, {"max_steps": 4}),
    "limited": ({}, {"max_epochs": 2, "limit_train_batches": 2}),
}
# Samples and `last`. Of 17, one rank holds a sample back; of 9, one has only padding.
ENDS = [(21, "partial"), (17, "partial"), (21, "pad"), (9, "pad"), (16, "pad")]


@contextlib.contextmanager
def noting_warnings():
    messages = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", stoker.StokerWarning)
        yield messages
    messages += [str(x.message) for x in caught if x.category is stoker.StokerWarning]


def run_lightning():
    import lightning

    from tests.frameworks.lightning_runs import Recorder, Saver, fit, trainer

    two = {"devices": 2, "strategy": "ddp", "estimates": True}
    early = FORMS["plain"]()
    len(early), next(iter(early))
    with noting_warnings() as warned:
        found = {"early": fit(lambda: early, max_epochs=1, **two).seen, "warned": warned}

    for (form, make), (name, (options, limits)) in itertools.product(FORMS.items(), FITS.items()):
        saver = Saver(Path(form, name), ["on_train_batch_end", "on_train_epoch_end"])
        training = functools.partial(make, **options)
        found[f"{form} {name}"] = {
            "unbroken": fit(training, saver, **two, **limits).seen,
            "resumed": [
                (steps, fit(training, checkpoint=path, **two, **limits).seen)
                for path, steps in saver.saved
            ],
        }
    in_order = FORMS["as_dataloader"](shuffle=False)
    found["predicted"] = trainer(devices=2, strategy="ddp").predict(Recorder(), in_order)

    fabric = lightning.Fabric(accelerator="cpu", devices=2, strategy="ddp")
    fabric.launch()
    first, second = fabric.setup_dataloaders(FORMS["as_dataloader"](), FORMS["as_dataloader"]())
    found["fabric"] = numbers(first) + numbers(itertools.islice(first, 1))
    fabric.save("fabric.ckpt", {"loader": first})
    fabric.load("fabric.ckpt", {"loader": second})
    found["fabric"] += numbers(second) + numbers(second)
    return found


def run_accelerate():
    from accelerate import Accelerator

    accelerator, found = Accelerator(cpu=True, gradient_accumulation_steps=2), {}
    for samples, last in ENDS:
        batches = loader(samples, shuffle=False, last=last).as_dataloader()
        len(batches)
        seen = found[f"{samples} {last}"] = {"tensors": [], "objects": [], "ranks": []}
        for batch in accelerator.prepare(batches):
            seen["tensors"] += accelerator.gather_for_metrics(batch)["x"].tolist()
            seen["objects"] += accelerator.gather_for_metrics(batch["x"].tolist())
            # Four counts, say, are no rows of a batch of four.
            ranks = accelerator.gather(torch.full((4,), accelerator.process_index))
            seen["ranks"].append(ranks.tolist())

    accelerator.free_memory()
    model, batches = accelerator.prepare(torch.nn.Linear(1, 1), FORMS["as_dataloader"]())
    found["seen"], found["synced"] = [], []
    for step, batch in enumerate(itertools.chain(batches, batches)):
        with accelerator.accumulate(model):
            accelerator.backward(model(batch["x"][:, None].float()).sum())
            found["seen"].append(batch["x"].tolist())
            found["synced"].append(accelerator.sync_gradients)
        if step == 3:
            accelerator.save_state("accelerate")
    accelerator.load_state("accelerate")
    found["resumed"] = numbers(accelerator.skip_first_batches(batches, 1))
    return found


def run_hugging_face():
    from tests.frameworks import hugging_face_runs as runs

    with runs.quick_collections():
        unbroken = runs.trainer("trainer", num_train_epochs=2, save_steps=4)
        unbroken.train()
        resumed = runs.trainer("trainer", num_train_epochs=2, save_strategy="no")
        resumed.train("trainer/checkpoint-4")
    with noting_warnings() as warned:
        metrics = [runs.trainer("trainer", last=x).evaluate() for x in ("pad", "partial")]
        resumed.predict(resumed.eval_dataset)
    return {
        "warned": warned,
        "seen": [unbroken.seen, resumed.seen],
        "weights": [runs.weights(unbroken), runs.weights(resumed)],
        "metrics": metrics,
        "loss": runs.whole_loss(runs.trainer("trainer")),
    }


if __name__ == "__main__":
    warnings.simplefilter("error", stoker.StokerWarning)
    results = {part: globals()[f"run_{part}"]() for part in sys.argv[1:]}
    Path(f"{torch.distributed.get_rank()}.json").write_text(json.dumps(results))
    torch.distributed.barrier()
    leave_group()
