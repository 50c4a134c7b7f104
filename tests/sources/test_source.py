"""What every source offers, and sources of the user's own."""

import numpy as np
import pytest

import stoker
from tests.loader.support import Slow, counting, flat, order_of


@pytest.fixture(params=[counting, Slow])
def source(request):
    return request.param(20)


def test_indexing(source):
    assert [sample["y"] for sample in source] == list(range(20))
    assert source[-2]["y"] == 18
    assert source.name(3).endswith("row 3")
    with pytest.raises(stoker.StokerError, match="out of range"):
        source[20]


def test_a_repeated_index_is_a_sample_of_its_own(source):
    subset = source.subset([7, 2, 7, -1])
    (batch,) = stoker.Loader(subset, 4, ids=True)
    assert (batch["y"].tolist(), batch["_id"].tolist()) == ([7, 2, 7, 19], [0, 1, 2, 3])
    assert subset.name(2) == source.name(7)


def test_splits_are_disjoint_complete_and_seeded(source):
    def split(*arguments, **options):
        return [flat(order_of(stoker.Loader(x, 8))) for x in source.split(*arguments, **options)]

    parts = split([0.7, 0.2, 0.1], seed=1)
    assert [len(part) for part in parts] == [14, 4, 2]
    assert sorted(flat(parts)) == list(range(20))
    assert parts == split([0.7, 0.2, 0.1], seed=1) != split([0.7, 0.2, 0.1], seed=2)
    assert split([0.5, 0.5], shuffle=False) == [list(range(10)), list(range(10, 20))]
    with pytest.raises(stoker.ConfigError, match="sum to 1"):
        source.split([0.5, 0.6])


def test_a_built_in_source_whose_read_is_overridden_is_read_through_it():
    class Doubled(stoker.Arrays):
        def read(self, ids, out):
            super().read(ids, out)
            out["x"] *= 2

    source = Doubled({"x": np.arange(4)})
    assert next(iter(stoker.Loader(source, 4)))["x"].tolist() == [0, 2, 4, 6]
    assert source[3]["x"] == 6


def test_a_read_that_replaces_its_target_is_an_error_not_a_batch_of_garbage():
    class Careless(Slow):
        def read(self, ids, out):
            out["y"] = ids

    with pytest.raises(stoker.DataError, match=r"must fill out\['y'\]"):
        next(iter(stoker.Loader(Careless(4), 4)))


def test_open_names_an_option_that_the_source_does_not_take(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(3))
    with pytest.raises(stoker.ConfigError, match="split"):
        stoker.open(tmp_path / "x.npy", split="test")
