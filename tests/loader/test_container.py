"""A loader's defaults under a container's limits."""

import os
import pickle

import numpy as np
import pytest

import stoker
from stoker.loader.sharding import default_threads
from tests.loader.support import counting, order_of, write_counting
from tests.prefetch.fake_groups import enter_container

pytestmark = pytest.mark.filterwarnings("ignore:only .* row groups")


@pytest.fixture
def limit_to(tmp_path, monkeypatch):
    def limit_to(memory, ranks=1):
        monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
        files = {"memory.max": memory, "cpu.max": "800000 100000"}
        enter_container(monkeypatch, tmp_path / f"root_{memory}", files)

    return limit_to


def test_ranks_share_the_quota(limit_to, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    limit_to("max", ranks=4)
    assert default_threads() == 2


@pytest.mark.parametrize(("memory", "ranks"), [("max", 8), (3 << 30, 1), (10 << 30, 4)])
def test_the_default_stays_where_it_might_fit(limit_to, memory, ranks):
    limit_to(memory, ranks)
    assert stoker.Loader(counting(10), 2)._options.memory == 2 * 10**9


@pytest.mark.parametrize(
    ("memory", "ranks", "figure", "count"),
    [(2 << 30, 1, "1.07 GB", 1070 * 10**6), (4 << 30, 8, "268 MB", 268 * 10**6)],
)
def test_the_default_is_lowered_to_the_named_figure(limit_to, memory, ranks, figure, count):
    limit_to(memory, ranks)
    with pytest.warns(stoker.StokerWarning, match=f'takes memory="{figure}"') as seen:
        assert stoker.Loader(counting(10), 2)._options.memory == count
    assert len(seen) == 1


def test_the_named_figure_and_a_copy_give_the_same_order(limit_to, tmp_path):
    source = stoker.HDF5(write_counting(tmp_path, [2000]))
    unlimited = order_of(stoker.Loader(source, 16, shuffle=True))
    limit_to(400_000)
    with pytest.warns(stoker.StokerWarning, match='memory="200 KB"'):
        loader = stoker.Loader(source, 16, shuffle=True)
    pickled, order = pickle.dumps(loader), order_of(loader)
    limit_to("max")
    assert order == order_of(stoker.Loader(source, 16, shuffle=True, memory="200 KB")) != unlimited
    assert order == order_of(pickle.loads(pickled))


def test_the_default_is_not_lowered_until_batches_no_longer_fit(limit_to):
    limit_to(10**7)
    with pytest.warns(stoker.StokerWarning, match='takes memory="6'):
        loader = stoker.Loader(stoker.Arrays({"x": np.ones((4, 10**6), "u1")}), 2)
    assert len(list(loader)) == 2


def test_a_users_figure_is_kept(limit_to):
    limit_to(10**9)
    stoker.Loader(counting(10), 2, memory="1GB")
    with pytest.warns(stoker.StokerWarning, match="memory=2 GB does not fit .* limit of 1 GB"):
        assert stoker.Loader(counting(10), 2, memory="2GB")._options.memory == 2 * 10**9
