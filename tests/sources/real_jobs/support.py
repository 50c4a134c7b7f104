"""Runs the recipes of docs/recipes.md as they are printed. A `StokerWarning` fails a test."""

import re
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import stoker
from tests.sources.ops.support import tolerating

PAGE = Path(__file__).resolve().parents[3] / "docs" / "recipes.md"
_BLOCK = r"```py(?:thon)?\n(.*?)```"
RECIPES = dict(re.findall(rf"^### ([^\n]*).*?{_BLOCK}", PAGE.read_text(), re.DOTALL | re.MULTILINE))
IMPORTS = "".join(
    x for x in re.findall(_BLOCK, PAGE.read_text(), re.DOTALL) if x not in RECIPES.values()
)
AMPLE = "1GB"


def kept_and_streamed(small):
    return pytest.mark.parametrize("memory", [AMPLE, small], ids=["kept", "streamed"])


def kept_in_place_and_streamed(small):
    """For projects that do not compress. Only a compressed copy of their data is streamed."""
    cases = [(None, AMPLE), (None, small), ("gzip", small)]
    ids = ["kept", "in place", "streamed"]
    return pytest.mark.parametrize(("compression", "memory"), cases, ids=ids)


def run(title, **names):
    """The variables of the recipe as it is printed. `names` are those left to its user."""
    exec(IMPORTS + RECIPES[title], names)
    return names


def cook(title, memory=AMPLE, batch_size=None):
    """The recipe's variables. Its loader gets `memory` and ids, and batches that fit small data."""
    make_loader = stoker.Loader

    def loader(source, printed_size, **options):
        return make_loader(source, batch_size or printed_size, memory=memory, ids=True, **options)

    # Data that is small enough for a test has few row groups.
    with mock.patch.object(stoker, "Loader", loader), tolerating("poorly mixed"):
        return run(title)


def two_epochs(loader, memory, compressed=True):
    """Each epoch's batches. They are shuffled, read the tuned way, and held as `memory` says."""
    with loader:
        first, decoded = list(loader), loader.stats().decoded_bytes
        second, stats = list(loader), loader.stats()
    assert stats.fallbacks == ()
    assert not np.array_equal(ids_of(first), ids_of(second))
    if compressed:
        decodes_again = stats.decoded_bytes > 1.5 * decoded
        assert decoded > 0 and decodes_again == (memory != AMPLE)
    return first, second


def ids_of(batches):
    return np.concatenate([batch["_id"] for batch in batches])


def samples_of(batches):
    return [
        dict(zip(x, row, strict=True)) for x in batches for row in zip(*x.values(), strict=True)
    ]


def assert_each_once(epochs, expected, atol=0):
    """Each epoch holds every sample of `expected`, a list of dicts, once. Types count too."""
    wanted = {name: np.array([sample[name] for sample in expected]) for name in expected[0]}
    for batches in epochs:
        ids = ids_of(batches)
        assert sorted(ids) == list(range(len(expected)))
        for name, values in wanted.items():
            got = np.concatenate([batch[name] for batch in batches])
            if atol and values.dtype.kind == "f":
                np.testing.assert_allclose(got, values[ids], 0, atol, err_msg=name, strict=True)
            else:
                np.testing.assert_array_equal(got, values[ids], name, strict=True)


def padded(values, shape, fill=0):
    widths = [(0, side - own) for side, own in zip(shape, values.shape, strict=True)]
    return np.pad(values, widths, constant_values=fill)
