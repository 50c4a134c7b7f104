"""Random starts, breaks, resets and restores. STOKER_STRESS makes the run longer."""

import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import stoker
from stoker.loader.host.prefetcher import HostPrefetcher
from tests.loader.support import Slow, checked_ids, order_of, run_python, workers
from tests.stress.caps import SCALE

STEPS = 300 * SCALE


@pytest.mark.parametrize("kind", ["own source", "streamed"])
def test_a_loader_follows_a_plain_model_through_any_abuse(compressed, monkeypatch, kind):
    source = Slow(700) if kind == "own source" else compressed
    dice, delays, submit = random.Random(0), random.Random(1), HostPrefetcher._submit

    def make(**options):
        return stoker.Loader(source, 50, shuffle=True, memory="400kB", **options)

    reference = make()
    epochs = [order_of(reference) for _ in range(4)]

    def after_a_delay(prefetcher, job, request):
        prefetcher._pool.submit(lambda: time.sleep(delays.random() / 1000))
        return submit(prefetcher, job, request)

    monkeypatch.setattr(HostPrefetcher, "_submit", after_a_delay)
    loader, epoch, step, running = make(), 0, 0, None
    saved, descriptors = (loader.state_dict(), 0, 0), psutil.Process().num_fds()
    for done in range(STEPS):
        if done == 100:
            settled = psutil.Process().memory_info().rss
        action = dice.choice(["take", "take", "break", "reset", "save", "restore", "replace"])
        if action == "take":
            running = running or iter(loader)
            for _ in range(min(dice.randint(1, 25), len(epochs[0]) - step)):
                assert checked_ids(next(running)) == epochs[epoch][step]
                step += 1
        elif action == "break":
            epoch, step, running = dice.randrange(4), 0, None
            loader.set_epoch(epoch + 1), loader.set_epoch(epoch)
        elif action == "reset":
            step = 0
            loader.reset()
        elif action == "save":
            saved = loader.state_dict(), epoch, step
        else:
            if action == "replace":
                loader.close()
                loader, running = (
                    make(threads=dice.randint(1, 8), prefetch=dice.randint(1, 9)),
                    None,
                )
            state, epoch, step = saved
            loader.load_state_dict(state)
        assert loader.remaining == sum(map(len, epochs[epoch][step:]))
    loader.close()
    assert not workers()
    assert psutil.Process().num_fds() <= descriptors
    assert psutil.Process().memory_info().rss - settled < 32 << 20


_FLIP = """
    import numpy as np, stoker
    from stoker import transforms as T
    x = np.arange(4 * {width}, dtype="u1").reshape(4, -1)
    flip = {{"x": [T.RandomFlip(0, p=1)]}}
    (batch,) = stoker.Loader(stoker.Arrays({{"x": x}}), 4, transform=flip)
    assert (batch["x"] == x[:, ::-1]).all()
"""


def test_ranks_that_compile_at_once_leave_a_sound_cache(tmp_path):
    def compile_and_check(width):
        run_python(_FLIP.format(width=width), env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)})

    def entries():
        return {(path, path.stat().st_ino) for path in tmp_path.rglob("*.nbc")}

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(compile_and_check, [5, 6, 6]))
        cached = entries()
        list(pool.map(compile_and_check, [5, 6]))
    assert cached
    assert entries() == cached
    compile_and_check(7)
    assert entries() > cached


def test_an_unwritable_kernel_cache_costs_only_time(tmp_path):
    (tmp_path / "file").touch()
    nowhere = {
        "NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache"),
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
    }
    assert (
        run_python(_FLIP.format(width=7) + "    print('right')", env=os.environ | nowhere)
        == "right\n"
    )
