"""Images on more threads than `memory` holds batches for."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stoker
from stoker import transforms as T
from stoker.loader.host.concurrency import Concurrency, JobCosts
from stoker.loader.host.image_threads import ImageThreads
from stoker.units import parse_bytes
from tests.sources.formats.members.support import png, write_tar

CROP = {"image": [T.RandomResizedCrop(224), T.RandomHorizontalFlip(), T.ToFloat()]}


@pytest.fixture(params=["folder", "tar"])
def photos(request, tmp_path):
    """Many samples, of which the tests take only the first."""
    files = {f"{number}.png": png(number) for number in range(16)}
    if request.param == "tar":
        write_tar(tmp_path / "0.tar", files)
        source = stoker.Tar(tmp_path / "0.tar", {"image": "png"})
    else:
        (tmp_path / "class").mkdir()
        for name, data in files.items():
            (tmp_path / "class" / name).write_bytes(data)
        source = stoker.ImageFolder(tmp_path).select("image")
    return source.subset(np.arange(20_000) % len(files))


def busy_threads(source, batch_size, **options):
    """Nothing is filled, so the batches take no pages."""
    with stoker.Loader(source, batch_size, **options) as loader:
        return loader._engine._open_pipeline({}).concurrency.busy


@pytest.mark.parametrize("batch_size", [64, 256])
def test_the_default_memory_gives_64_threads_work(photos, batch_size):
    assert busy_threads(photos, batch_size, transform=CROP, threads=64) == 64


def test_batches_are_those_of_one_thread(photos):
    options = {"transform": CROP, "shuffle": True, "memory": "200MB"}
    source = photos.subset(range(75))
    one, many = (stoker.Loader(source, 30, threads=x, **options) for x in (1, 12))
    for expected, batch in zip(one, many, strict=True):
        assert np.array_equal(batch["image"], expected["image"])
    assert many._engine._pipeline.concurrency.busy == 12


def test_idle_cores_are_told_with_a_memory_that_uses_them(photos):
    options = {"transform": [CROP, T.MapBatch(dict)], "threads": 32}
    with pytest.warns(stoker.StokerWarning, match="2 GB leaves most cores idle") as caught:
        assert busy_threads(photos, 256, **options) < 16
    (memory,) = re.findall('raise memory to "(.*)"', str(caught[0].message))
    assert busy_threads(photos, 256, memory=memory, **options) == 32
    assert busy_threads(photos, 256, memory=parse_bytes(memory, "") * 3 // 4, **options) < 32


def test_prefetch_and_a_short_epoch_give_no_warning(photos):
    options = {"transform": [CROP, T.MapBatch(dict)], "threads": 32}
    assert busy_threads(photos, 256, prefetch=2, **options) == 2
    assert busy_threads(photos.subset(range(600)), 256, **options) < 16


@given(
    batch_size=st.integers(1, 600),
    threads=st.integers(2, 200),
    room=st.integers(1 << 20, 4 << 30),
    can_share=st.booleans(),
)
def test_more_threads_stay_within_their_room(batch_size, threads, room, can_share):
    sample, decoding, usual = 600_000, 8 << 20, Concurrency(1, 1, 1)
    costs = JobCosts(batch_size, sample, 0, lambda samples: decoding + 1000 * samples)
    way = ImageThreads(costs, threads, decoding, can_share, None).widened(usual, room)
    held = batch_size * ((way.jobs + 2) * sample + way.jobs * 1000) + way.threads * decoding
    assert way == usual or held <= room
    assert 1 <= way.busy <= threads and way.pieces <= (batch_size if can_share else 1)
