"""The loader's guarantees over shards of unequal length, on a disk and at URLs."""

import itertools

import numpy as np
import pytest

import stoker
from tests.sources.formats.members.support import (
    assert_images,
    batches_of,
    damaged,
    epoch,
    joined,
    npy,
    samples,
    write_tar,
)
from tests.sources.formats.remote_copies import assert_same, bytes_sent

FIELDS = {"image": "png", "label": "cls", "text": "txt"}
BOUNDS, SIDE, WINDOW = (0, 90, 90, 91, 130, 203), 96, "4MB"

pytestmark = pytest.mark.filterwarnings("ignore:only .* row groups fit")


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    for number, rows in enumerate(itertools.pairwise(BOUNDS)):
        write_tar(folder / f"{number}.tar", samples(range(*rows), SIDE))
    return folder


@pytest.fixture
def sources(written, tmp_path, http_server):
    (tmp_path / "shards").mkdir()
    for path in written.iterdir():
        (tmp_path / "shards" / path.name).hardlink_to(path)
    options = {"fields": FIELDS, "storage_options": http_server.storage_options}
    remote = stoker.open(http_server.s3_url("shards"), **options)
    return {"local": stoker.open(tmp_path / "shards", fields=FIELDS), "remote": remote}


def assert_right(got):
    assert got["label"].tolist() == got["_id"].tolist()
    assert got["text"].tolist() == [f"caption {x} \u00e9" for x in got["_id"]]
    assert_images(got["image"], got["_id"], SIDE)


@pytest.mark.parametrize("where", ["local", "remote"])
def test_all_ranks_take_as_many_steps_and_each_sample_comes_once(sources, where):
    options = {"shuffle": True, "memory": WINDOW, "last": "pad"}
    ranks = [batches_of(sources[where], shard=(rank, 3), **options) for rank in range(3)]
    assert [len(batches) for batches in ranks] == [17] * 3
    got = joined([batch for batches in ranks for batch in batches])
    got = {name: values[got["_valid"]] for name, values in got.items()}
    assert sorted(got["_id"]) == list(range(203))
    assert_right(got)


def test_local_shards_are_shuffled_as_an_array_is(sources):
    ids = epoch(sources["local"], shuffle=True, memory=WINDOW)["_id"]
    expected = epoch(stoker.Arrays({"x": np.arange(203)}), shuffle=True)["_id"]
    np.testing.assert_array_equal(ids, expected)


@pytest.mark.parametrize("after", ["local", "remote"])
@pytest.mark.parametrize("before", ["local", "remote"])
def test_an_epoch_goes_on_from_a_checkpoint(sources, before, after):
    options = {"shuffle": True, "memory": WINDOW, "ids": True, "output": "numpy"}
    with stoker.Loader(sources[before], 4, **options) as loader:
        batches = iter(loader)
        start, state, rest = list(itertools.islice(batches, 20)), loader.state_dict(), list(batches)
    with stoker.Loader(sources[after], 4, threads=1, **options) as loader:
        loader.load_state_dict(state)
        resumed = list(loader)
    assert sorted(joined(start + resumed)["_id"]) == list(range(203))
    assert_right(joined(resumed))
    if before == after:
        np.testing.assert_array_equal(joined(resumed)["_id"], joined(rest)["_id"])


@pytest.mark.parametrize(("memory", "times"), [(WINDOW, 2), ("1GB", 1)])
def test_captions_come_in_their_images_requests(sources, written, http_server, memory, times):
    http_server.clear()
    with stoker.Loader(sources["remote"], 4, shuffle=True, memory=memory, ids=True) as loader:
        for _ in range(2):
            assert_right(joined(list(loader)))
    nbytes = sum(path.stat().st_size for path in written.iterdir())
    # The loader may have begun a third epoch.
    assert times - 0.2 < bytes_sent(http_server) / nbytes < 1.6 * times
    assert sum(x.method == "GET" for x in http_server.requests) < 150 * times  # Of 203 samples.


def test_a_url_gives_the_same_and_its_index_is_cached(tmp_path, http_server):
    for k in range(12):
        members = samples([k]) | {f"{k:04}.npy": npy(np.full(3, k))}
        write_tar(tmp_path / f"{k:02}.tar", members, "w:gz" if k == 5 else "w")
    url = http_server.url("") + "{00..11}.tar"
    options = {"storage_options": http_server.storage_options, "cache": tmp_path / "cache"}
    assert_same(stoker.open(url, **options), stoker.open(tmp_path / "*.tar"))
    http_server.clear()
    assert len(stoker.Tar(url, **options)) == 12
    assert {x.method for x in http_server.requests} == {"HEAD"}


def test_remote_shards_are_indexed_at_once_and_large_members_skipped(tmp_path, http_server):
    for k in range(8):
        write_tar(tmp_path / f"{k}.tar", {"0.bin": bytes(2_000_000), "0.cls": b"1"})
    with http_server.round_trips() as trips:
        stoker.Tar(http_server.s3_url("*.tar"), "cls", storage_options=http_server.storage_options)
    assert trips.count <= 5
    assert bytes_sent(http_server) < 8 * 100_000


def test_a_shard_that_goes_away_is_masked(sources, tmp_path):
    (tmp_path / "shards" / "3.tar").unlink()
    assert damaged(sources["remote"], shuffle=True, memory=WINDOW) == list(range(91, 130))
    assert damaged(sources["local"]) == list(range(91, 130))
