"""`as_dataloader()` with PyTorch alone, and a shard that is not fixed before the launch."""

import multiprocessing
import pickle

import numpy as np
import pytest

import stoker
from tests.frameworks.support import BATCH, SAMPLES, STEPS, epochs, loader, numbers

torch = pytest.importorskip("torch")


def test_it_is_a_dataloader_that_shares_the_loaders_place():
    plain = loader()
    wrapped = plain.as_dataloader()
    assert isinstance(wrapped, torch.utils.data.DataLoader)
    assert (len(wrapped), len(wrapped.dataset), wrapped.batch_size) == (STEPS, SAMPLES, BATCH)
    iter(wrapped)
    assert numbers(wrapped) + numbers(plain) + numbers(wrapped) == epochs(3)
    assert wrapped.state_dict() == plain.state_dict()
    wrapped.sampler.set_epoch(1)
    assert numbers(pickle.loads(pickle.dumps(wrapped))) == numbers(wrapped) == epochs(2)[STEPS:]


@pytest.mark.parametrize("output", [None, "numpy", "torch"])
def test_numbers_become_tensors_on_the_loaders_own_memory(output):
    source = stoker.Arrays({"x": np.arange(8.0), "name": np.array(list("abcdefgh"))})
    plain = stoker.Loader(source, 8, output=output, as_tuple=True)
    ((x, names),) = plain.as_dataloader()
    assert isinstance(x, torch.Tensor) and x.tolist() == list(range(8))
    assert names.tolist() == list("abcdefgh")
    assert not x.untyped_storage().resizable()  # It would be, if PyTorch had made a copy.


def test_it_reaches_a_spawned_process():
    """As under Lightning's "ddp_spawn"."""
    child = multiprocessing.get_context("spawn").Process(
        target=len, args=[loader().as_dataloader()]
    )
    child.start()
    child.join()
    assert child.exitcode == 0


def test_an_endless_one_has_no_length():
    with pytest.raises(TypeError, match="no length"):
        len(loader(loop=True).as_dataloader())


def test_other_frameworks_arrays_are_refused(compute_device):
    with pytest.raises(stoker.ConfigError, match='needs output="torch"'):
        loader(output="native", device=compute_device).as_dataloader()


def test_its_dataset_refuses_to_be_sampled_or_dealt_by_others():
    wrapped = loader().as_dataloader()
    tickets = list(wrapped.batch_sampler)
    for options in ({}, {"batch_size": None}, {"batch_sampler": tickets[::2]}):
        with pytest.raises(stoker.ConfigError, match="only whole batches, in order"):
            list(torch.utils.data.DataLoader(wrapped.dataset, collate_fn=dict, **options))


@pytest.mark.parametrize("ask", [len, lambda x: x.remaining, lambda x: next(iter(x))])
@pytest.mark.parametrize("rank", [0, 1])
def test_nothing_before_the_launch_fixes_the_shard(ask, rank, monkeypatch):
    early = loader(shard="auto")
    ask(early)
    monkeypatch.setenv("RANK", str(rank))
    monkeypatch.setenv("WORLD_SIZE", "2")
    early.set_epoch(0)
    assert (len(early), early.remaining) == (2, 6 - rank)
    assert numbers(early) == epochs(1, shard=(rank, 2))
    monkeypatch.delenv("WORLD_SIZE")
    monkeypatch.delenv("RANK")
    assert numbers(early) == epochs(2, shard=(rank, 2))[2:]
