"""Small loaders whose batches are their samples' numbers."""

import numpy as np

import stoker

SAMPLES, BATCH, STEPS = 11, 4, 3


def loader(samples=SAMPLES, batch_size=BATCH, **options):
    source = stoker.Arrays({"x": np.arange(samples)})
    return stoker.Loader(source, batch_size, **{"shuffle": True, "output": "torch"} | options)


def numbers(batches):
    return [batch["x"].tolist() for batch in batches]


def epochs(count, *arguments, **options):
    """The batches that a plain loop gets."""
    plain = loader(*arguments, **options)
    return [batch for _ in range(count) for batch in numbers(plain)]
