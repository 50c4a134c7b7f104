"""Which epoch a `for` loop gets."""

import itertools
import pickle

import pytest

import stoker
from tests.loader.support import checked_ids, counting, order_of, workers


def make(**options):
    return stoker.Loader(counting(20), 4, shuffle=True, **options)


@pytest.fixture(scope="module")
def epochs():
    loader = make()
    found = [order_of(loader) for _ in range(4)]
    assert len({str(epoch) for epoch in found}) == 4
    return found


def test_only_a_loop_that_takes_a_batch_starts_an_epoch(epochs):
    loader = make()
    iter(loader), iter(loader)
    assert checked_ids(next(iter(loader))) == epochs[0][0]
    iter(loader)
    assert order_of(loader) == epochs[1]


def test_set_epoch_overrides_and_counting_goes_on_from_it(epochs):
    loader = make()
    for _ in range(2):
        loader.set_epoch(2)
        assert order_of(loader) == epochs[2]
    assert order_of(loader) == epochs[3]


def test_reset_restarts_the_epoch_for_a_new_loop_and_for_a_running_one(epochs):
    loader = make()
    order_of(loader)
    running = iter(loader)
    next(running), next(running)
    assert loader.remaining == 12
    loader.reset()
    assert loader.remaining == 20
    assert order_of(running) == epochs[1]
    loader.reset()
    assert order_of(loader) == epochs[1]


def test_a_peek_from_inside_a_loop_leaves_that_loop_whole(epochs):
    loader, seen = make(threads=2), []
    for batch in loader:
        seen.append(checked_ids(batch))
        peek = iter(loader)
        next(peek)
        assert len(workers()) <= 2
    assert seen == epochs[0]


def test_an_ended_iterator_stays_ended():
    loader = make()
    ended = iter(loader)
    assert len(list(ended)) == 5
    loader.reset()
    assert list(ended) == []


def test_a_new_loop_after_an_unfinished_one_warns_only_when_sharded():
    loader = make(shard=(0, 2))
    next(iter(loader))
    with pytest.warns(stoker.StokerWarning, match="unfinished"):
        next(iter(loader))
    loader.set_epoch(5)
    assert len(list(loader)) == 3


def test_a_pickled_loader_does_what_the_original_does_next(epochs):
    loader = make()
    assert order_of(pickle.loads(pickle.dumps(loader))) == epochs[0]
    list(itertools.islice(loader, 2))
    copy = pickle.loads(pickle.dumps(loader))
    assert copy.state_dict() == loader.state_dict()
    assert order_of(copy) == order_of(loader) == epochs[1]


def test_tuples_are_in_field_order():
    (x, y, ids), *_ = stoker.Loader(counting(6), 3, as_tuple=True, ids=True)
    assert (x.shape, y.tolist(), ids.tolist()) == ((3, 64), [0, 1, 2], [0, 1, 2])


def test_text_is_not_taken_for_a_flag():
    with pytest.raises(stoker.ConfigError, match="shuffle must be True or False"):
        stoker.Loader(counting(4), 2, shuffle="false")
