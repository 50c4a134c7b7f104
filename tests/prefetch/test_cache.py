import collections
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker.prefetch.cache import Cache


def touch(cache, keys, nbytes=1):
    for key in keys:
        cache.pin(key, nbytes, key.upper)
        cache.unpin(key)


def test_the_least_recently_pinned_value_goes_first():
    evicted = []
    cache = Cache(3, lambda key, value: evicted.append((key, value)))
    touch(cache, "abcade")
    assert evicted == [("b", "B"), ("c", "C")]


def test_pinned_values_leave_no_room_unless_overdrawn():
    cache = Cache(10)
    cache.pin("a", 8, list)
    assert cache.pin("b", 3, pytest.fail) is None
    assert cache.pin("b", 3, list, overdraw=True) == []
    assert cache.nbytes == 11
    cache.unpin("b")
    touch(cache, "c")
    assert (cache.nbytes, "a" in cache, "b" in cache) == (9, True, False)


def test_clearing_spares_a_value_until_its_last_pin_goes():
    cache = Cache(10)
    touch(cache, "z", nbytes=0)
    assert cache.pin("a", 1, list) is cache.pin("a", 1, list)
    cache.unpin("a")
    cache.clear()
    assert "a" in cache and "z" not in cache
    cache.unpin("a")
    cache.clear()
    assert "a" not in cache and cache.nbytes == 0


def test_a_failed_write_back_loses_nothing():
    def write_back(key, value):
        raise OSError("disk full")

    cache = Cache(1, write_back)
    touch(cache, "a")
    with pytest.raises(OSError, match="disk full"):
        cache.pin("b", 1, list)
    assert cache.pin("a", 1, pytest.fail) == "A"


def test_a_failed_make_takes_no_room():
    cache = Cache(1)
    with pytest.raises(ZeroDivisionError):
        cache.pin("a", 1, lambda: 1 / 0)
    assert "a" not in cache and cache.nbytes == 0


def test_threads_make_a_value_once():
    cache = Cache(10)
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: cache.pin("a", 1, object), range(200)))) == 1


@given(st.lists(st.tuples(st.integers(1, 6), st.booleans()), max_size=60))
def test_the_budget_and_the_pins_always_hold(steps):
    """Each key is also its size."""
    resident, pins = set(), collections.Counter()
    cache = Cache(10, lambda key, value: resident.remove(key))
    for key, release in steps:
        if release and pins[key]:
            cache.unpin(key)
            pins[key] -= 1
        elif sum({key, *+pins}) <= 10:
            assert cache.pin(key, key, lambda key=key: resident.add(key) or key) == key
            pins[key] += 1
        else:
            assert cache.pin(key, key, pytest.fail) is None
        assert cache.nbytes == sum(resident) <= 10
        assert set(+pins) <= resident == {key for key in range(7) if key in cache}


def test_get_keeps_a_value_beyond_the_budget_until_the_next_one():
    cache = Cache(3)
    assert cache.get("a", 5, list) is cache.get("a", 5, pytest.fail)
    assert cache.get("b", 1, list) == []
    assert "a" not in cache and cache.nbytes == 1
