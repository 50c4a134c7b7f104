import time
from types import SimpleNamespace

import numpy as np

import stoker
from stoker import transforms as T
from stoker.loader import engine
from tests.loader.support import Slow, counting


def after_an_epoch(loader, step=lambda: None):
    for _ in loader:
        step()
    return loader.stats()


def test_a_slow_source_is_named():
    stats = after_an_epoch(stoker.Loader(Slow(40, delay=0.05), 4))
    assert (stats.batches, stats.limit) == (10, "read")
    assert 0.05 < stats.waited <= stats.elapsed
    assert stats.advice in str(stats)


def test_a_slow_function_is_named():
    transform = {"x": [T.Map(lambda x: time.sleep(0.03) or x)]}
    stats = after_an_epoch(stoker.Loader(counting(40), 4, transform=transform))
    assert stats.limit == "transform"
    assert stats.transform >= 0.3
    assert "Map" in stats.advice


def test_a_slow_consumer_is_named(monkeypatch):
    """By the loader's clock each step takes an hour, which no busy machine makes up for."""
    steps = []
    clock = SimpleNamespace(perf_counter=lambda: time.perf_counter() + sum(steps))
    monkeypatch.setattr(engine, "time", clock)
    stats = after_an_epoch(stoker.Loader(counting(40), 4), lambda: steps.append(3600))
    assert stats.limit == "consumer"


def test_streaming_reports_its_decoding_and_the_memory_that_would_end_it(compressed):
    stats = after_an_epoch(stoker.Loader(compressed.select("x"), 64, memory="300kB"))
    assert stats.decoded_bytes == 377 * 8 * 256
    assert np.isclose(stats.decoded_per_delivered, 377 * 8 / 3000)
    assert stats.decode > 0
