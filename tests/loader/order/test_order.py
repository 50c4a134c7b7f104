"""Guarantees 2 and 3: each sample once, in an order that only the arguments decide."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stoker
from stoker import transforms as T
from stoker.native.hashing import permute
from tests.loader.support import Slow, checked_ids, counting, flat, order_of


def test_unshuffled_batches_are_the_rows_in_order():
    loader = stoker.Loader(counting(10), 4)
    assert order_of(loader) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    assert len(loader) == 3


@pytest.mark.parametrize("size", [1, 2, 3, 63, 64, 65, 65_536, 65_537, 262_145])
def test_a_permutation_loses_nothing_at_any_bit_width(size):
    assert np.array_equal(np.sort(permute(np.arange(size), size, 12345)), np.arange(size))


def test_every_small_order_is_about_as_likely():
    loader = stoker.Loader(counting(4), 4, shuffle=True)
    orders = [tuple(next(iter(loader))["y"]) for _ in range(1200)]
    counts = np.array([orders.count(order) for order in itertools.permutations(range(4))])
    assert ((counts - 50) ** 2 / 50).sum() < 49.7  # Chi-squared, 23 degrees, at 0.1%.


@settings(max_examples=150)
@given(
    count=st.integers(1, 90),
    size=st.integers(1, 9),
    world=st.integers(1, 5),
    last=st.sampled_from(["partial", "drop", "pad"]),
    shuffle=st.booleans(),
)
@pytest.mark.filterwarnings("ignore:.*leaves no batch")
def test_ranks_share_an_epoch_in_equal_steps(count, size, world, last, shuffle):
    def make(rank):
        return stoker.Loader(counting(count), size, shuffle=shuffle, last=last, shard=(rank, world))

    steps = count // (size * world) if last == "drop" else -(-count // (size * world))
    if last == "partial" and count < steps * world:
        with pytest.raises(stoker.ConfigError, match='"pad"'):
            make(0)
        return
    seen = []
    for loader in map(make, range(world)):
        due, batches = loader.remaining, list(loader)
        assert len(batches) == len(loader) == steps
        assert all(
            0 < len(x["y"]) <= size if last == "partial" else len(x["y"]) == size for x in batches
        )
        assert all(("_valid" in batch) == (last == "pad") for batch in batches)
        assert (due, loader.remaining) == (len(flat(order_of(batches))), 0)
        seen += flat(order_of(batches))
    assert len(seen) == len(set(seen)) == (steps * size * world if last == "drop" else count)


def test_a_short_rank_saves_a_sample_for_the_last_step():
    loaders = [stoker.Loader(counting(26), 6, shard=(rank, 4)) for rank in range(4)]
    assert [[len(x["y"]) for x in loader] for loader in loaders] == [[6, 1], [6, 1], [5, 1], [5, 1]]


def test_padding_has_no_id():
    (batch,) = stoker.Loader(counting(3), 5, last="pad", ids=True)
    assert batch["_id"].tolist() == [0, 1, 2, -1, -1]
    assert batch["_valid"].tolist() == [True, True, True, False, False]


def test_threads_prefetch_and_timing_change_no_byte():
    def epoch(source, **options):
        transform = {"x": [T.RandomFlip(0), T.Map(lambda x, seeds: x + (seeds % 7)[:, None])]}
        loader = stoker.Loader(source, 7, shuffle=True, seed=3, transform=transform, **options)
        return b"".join(batch["x"].tobytes() + batch["y"].tobytes() for batch in loader)

    expected = epoch(counting(200))
    for threads, prefetch in [(1, 1), (2, None), (8, 3), (8, 40)]:
        assert epoch(Slow(200, delay=0.002), threads=threads, prefetch=prefetch) == expected


def test_a_samples_draws_do_not_depend_on_its_batch_or_rank():
    def flipped(size, shard):
        transform = {"x": [T.RandomFlip(0)]}
        loader = stoker.Loader(counting(60), size, shuffle=True, shard=shard, transform=transform)
        return {y for x in loader for y in x["y"][x["x"][:, 0] > x["x"][:, 1]].tolist()}

    assert flipped(60, None) == flipped(4, (0, 2)) | flipped(4, (1, 2))
    assert 15 < len(flipped(60, None)) < 45


def test_seed_and_epoch_are_not_added():
    def order(seed, epoch):
        loader = stoker.Loader(counting(100), 100, shuffle=True, seed=seed)
        loader.set_epoch(epoch)
        return order_of(loader)

    assert order(1, 1) == order(1, 1)
    assert len({str(order(*pair)) for pair in [(1, 1), (2, 0), (1, 0), (0, 2)]}) == 4


def test_rows_sorted_by_class_are_mixed_as_by_numpy():
    def entropy(batches):
        shares = np.array([np.bincount(batch, minlength=10) for batch in batches]) / 100
        return -(shares * np.log(shares.clip(1e-9))).sum(axis=1).mean()

    labels = np.arange(50_000) // 5000
    ours = [x["label"] for x in stoker.Loader(stoker.Arrays({"label": labels}), 100, shuffle=True)]
    theirs = np.random.default_rng(0).permutation(labels).reshape(-1, 100)
    assert entropy(ours) == pytest.approx(entropy(theirs), rel=0.003)


@pytest.mark.parametrize(("count", "size", "world"), [(10, 4, 1), (10, 4, 3), (2, 3, 5)])
def test_a_loop_deals_the_running_count(count, size, world):
    for rank in range(world):
        loader = stoker.Loader(counting(count), size, loop=True, shard=(rank, world))
        expected = (np.arange(12 * size) * world + rank) % count
        assert order_of(itertools.islice(loader, 12)) == expected.reshape(12, size).tolist()
    with pytest.raises(TypeError, match="loop=True"):
        len(loader)


def test_a_shuffled_loop_joins_whole_epochs():
    plain = stoker.Loader(counting(10), 10, shuffle=True)
    loop = stoker.Loader(counting(10), 4, shuffle=True, loop=True)
    epochs = [checked_ids(next(iter(plain))) for _ in range(4)]
    assert flat(order_of(itertools.islice(loop, 10))) == flat(epochs)


@pytest.mark.parametrize(("shard", "expected"), [("auto", [1, 4, 7]), ((0, 1), list(range(9)))])
def test_auto_reads_the_launchers_variables_on_first_use(monkeypatch, shard, expected):
    loader = stoker.Loader(counting(9), 9, shard=shard)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert order_of(loader) == [expected]
