"""Parquet through the loader: kept and streamed, local and remote, under every source method."""

import pickle
import time
import tracemalloc

import numpy as np
import pyarrow.parquet as pq
import pytest

import stoker
from stoker import transforms as T
from tests.sources.formats.parquet.support import (
    KEPT_AND_STREAMED,
    ROWS,
    TEXT,
    TOKENS,
    X,
    checked_epoch,
    loader_of,
    png,
    write,
    write_shards,
)
from tests.sources.formats.remote_copies import assert_same, bytes_sent

pytestmark = pytest.mark.filterwarnings("ignore:.*poorly mixed")
both_routes = pytest.mark.parametrize("memory", KEPT_AND_STREAMED)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_shards(tmp_path_factory.mktemp("shards"))


@pytest.fixture(scope="module")
def source(folder):
    return stoker.Parquet(folder)


def row_groups(folder):
    files = [pq.read_metadata(path) for path in folder.iterdir()]
    return sum(x.row_group(k).num_rows > 0 for x in files for k in range(x.num_row_groups))


@both_routes
def test_each_sample_comes_once_in_equal_steps_and_resumes(source, memory):
    loaders = [loader_of(source, memory, shard=(rank, 3), threads=rank + 1) for rank in range(3)]
    ranks = list(map(checked_epoch, loaders))
    assert sorted(np.concatenate(ranks)) == list(range(ROWS))
    assert len({loader.stats().batches for loader in loaders}) == 1

    stopped, resumed = (loader_of(source, memory, shard=(1, 3)) for _ in range(2))
    next(iter(stopped))
    assert bool(stopped.state_dict()["segments"][0]["window"]) == (memory != "2GB")
    resumed.load_state_dict(stopped.state_dict())
    assert checked_epoch(pickle.loads(pickle.dumps(resumed))) == ranks[1][16:]


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize(("memory", "passes"), [("2GB", 1), ("800kB", 2)])
@pytest.mark.parametrize("field", ["x", "text"])
def test_a_row_group_is_decoded_once_or_once_an_epoch(folder, field, memory, passes, shuffle):
    loader = loader_of(stoker.Parquet(folder, field), memory, shuffle=shuffle, threads=3)
    for _ in range(2):
        assert sum(len(batch[field]) for batch in loader) == ROWS
    assert loader.stats().decoded_chunks == passes * row_groups(folder)


def test_a_state_of_other_values_is_refused(source, tmp_path):
    for path in write_shards(tmp_path).iterdir():
        table = pq.read_table(path)
        pq.write_table(table.take(np.arange(len(table))[::-1].copy()), path)
    with pytest.raises(stoker.ConfigError, match="data"):
        loader_of(stoker.Parquet(tmp_path)).load_state_dict(loader_of(source).state_dict())


def test_reading_outside_a_loader(source, folder):
    np.testing.assert_array_equal(source.column("x"), X)
    assert source.column("text").tolist() == TEXT
    assert [source[row]["tokens"].tolist() for row in (5, 6, 1499)] == [
        TOKENS[row].tolist() for row in (5, 6, 1499)
    ]
    assert source.moments("x")[1] == pytest.approx(X.std(dtype=np.float64))
    assert source.name(701) == f"{folder}/part2.parquet, row 1"
    assert np.bincount(source.group_ids()).tolist() == [700, 50, 750]


@both_routes
def test_subsets_and_draws(source, memory):
    picked = np.random.default_rng(0).integers(0, ROWS, 1400)
    assert sorted(checked_epoch(loader_of(source.subset(picked), memory))) == sorted(picked)
    assert checked_epoch(loader_of(source.subset(picked[:99]), memory, shuffle=False)) == [
        *picked[:99]
    ]
    drawn = checked_epoch(loader_of(source.sample(weights=np.arange(ROWS) % 2), memory))
    assert sorted(drawn) == sorted([*range(1, ROWS, 2)] * 2)


@both_routes
def test_windows_patches_and_slices(source, memory):
    windows = source.select(["x", "text"]).slice({"x": np.s_[[5, 0, 1], 3:]}).windows(3)
    for batch in loader_of(windows.subset(slice(600)).patches((2, 30)), memory):
        for x, text, first, (top, left) in zip(
            *map(batch.get, ["x", "text", "_id", "_origin"]), strict=True
        ):
            sliced = X[first : first + 3, [5, 0, 1], 3:]
            np.testing.assert_array_equal(x, sliced[:, top : top + 2, left : left + 30])
            assert text.tolist() == TEXT[first : first + 3]


@pytest.mark.parametrize("memory", ["2GB", "4.5MB"])
def test_it_is_joined_and_concatenated_with_other_sources(source, memory):
    arrays = {"x": X, "row": np.arange(ROWS), "text": np.array(TEXT, object)}
    tokens = np.fromiter(TOKENS, object, ROWS)
    both = stoker.concat([source, stoker.Arrays(arrays | {"tokens": tokens}), source])
    assert sorted(checked_epoch(loader_of(both, memory))) == sorted([*range(ROWS)] * 3)
    backwards = source.subset(slice(None, None, -1))
    beside = stoker.Arrays({"row": np.arange(ROWS)[::-1]})
    joined = stoker.join([backwards.select(["x", "text", "tokens"]), beside])
    assert sorted(checked_epoch(loader_of(joined, KEPT_AND_STREAMED[memory != "2GB"]))) == list(
        range(ROWS)
    )


def test_ragged_rows_are_padded_in_buckets(source):
    options = {"transform": {"tokens": [T.PadTo("longest")]}, "bucket_by": "tokens"}
    padding = 0
    for batch in loader_of(source.select("tokens"), **options):
        for row, tokens in zip(batch["_id"], batch["tokens"], strict=True):
            assert tokens.tolist() == [*TOKENS[row], *[0] * (len(tokens) - len(TOKENS[row]))]
            padding += len(tokens) - len(TOKENS[row])
    assert padding < ROWS // 4


@pytest.mark.parametrize(("memory", "passes"), [("2GB", 1), ("2.5MB", 2)])
def test_at_a_url_each_byte_is_fetched_once_or_once_an_epoch(http_server, tmp_path, memory, passes):
    total = sum(path.stat().st_size for path in write_shards(tmp_path).iterdir())
    source = stoker.open(http_server.s3_url(), storage_options=http_server.storage_options)
    http_server.clear()
    loader = loader_of(source, memory)
    for _ in range(2):
        assert sorted(checked_epoch(loader)) == list(range(ROWS))
    assert loader.stats().fetched_bytes == bytes_sent(http_server)  # None behind its back.
    assert 0.8 * passes * total < bytes_sent(http_server) < passes * total


def test_a_remote_copy_is_the_same_data_and_is_cached(http_server, tmp_path, tmp_path_factory):
    local = stoker.Parquet(write_shards(tmp_path), ["x", "row", "text"])
    urls = [http_server.url(path.name) for path in sorted(tmp_path.iterdir())]
    access = {"storage_options": http_server.storage_options, "cache": tmp_path_factory.mktemp("c")}
    assert_same(stoker.open(urls, fields=list(local.fields), **access), local)
    http_server.clear()
    assert stoker.Parquet(urls, "text", **access).column("text").tolist() == TEXT
    assert bytes_sent(http_server) == 0


@pytest.mark.parametrize("memory", ["2GB", "1.2MB"])
@pytest.mark.parametrize("field", ["x", "text"])
def test_a_failed_request_is_named_and_tried_again(http_server, tmp_path, field, memory):
    write_shards(tmp_path)
    source = stoker.Parquet(
        http_server.s3_url(), field, storage_options=http_server.storage_options
    )
    loader = loader_of(source, memory)
    http_server.misbehave("*part2*", method="GET", status=403, code="AccessDenied")
    with pytest.raises(stoker.DataError, match=rf"part2.parquet, row \d+, field '{field}': .*403"):
        list(loader)
    http_server.behave()
    expected = X if field == "x" else np.array(TEXT, object)
    for batch in loader:
        np.testing.assert_array_equal(batch[field], expected[batch["_id"]])


def test_a_delta_table_warns_that_its_log_is_not_read(tmp_path):
    write(tmp_path / "a.parquet", {"x": [1]})
    (tmp_path / "_delta_log").mkdir()
    with pytest.warns(stoker.StokerWarning, match="Delta table"):
        stoker.Parquet(tmp_path)


def test_a_folder_with_the_same_classes_can_be_concatenated(tmp_path):
    image = png(np.zeros((4, 4, 3), "u1"))
    for name in ("cat", "dog"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "1.png").write_bytes(image)
    columns = {"image": [{"bytes": image, "path": None}], "label": [1]}
    label = {"_type": "ClassLabel", "names": ["cat", "dog"]}
    write(tmp_path / "a.parquet", columns, {"image": {"_type": "Image"}, "label": label})
    both = stoker.concat([stoker.ImageFolder(tmp_path), stoker.Parquet(tmp_path / "a.parquet")])
    assert [both.categories["label"][x] for x in both.column("label")] == ["cat", "dog", "dog"]


def test_streamed_columns_do_not_each_take_8_bytes_a_sample(tmp_path):
    values = np.arange(100_000, dtype="i2")
    columns = {f"c{k}": values for k in range(24)}
    write(tmp_path / "a.parquet", columns, row_group_size=5000)
    with loader_of(stoker.Parquet(tmp_path / "a.parquet"), "4MB", 64) as loader:
        next(iter(loader))  # Kernels are loaded.
    tracemalloc.start()
    try:
        with loader_of(loader.source, "4MB", 64) as again:
            next(iter(again))
        assert tracemalloc.get_traced_memory()[1] < 22e6  # It is 17 MB, and would be 27.
    finally:
        tracemalloc.stop()


def test_repeated_text_is_not_planned_by_its_first_rows_alone(tmp_path):
    """Its row groups decode to 10 MB, although the file is tiny."""
    write(tmp_path / "a.parquet", {"x": ["a"] * 100 + ["b" * 10**5] * 200}, row_group_size=100)
    with pytest.raises(stoker.ConfigError, match="too small"):
        loader_of(stoker.Parquet(tmp_path / "a.parquet"), "4MB")


@pytest.mark.parametrize("field", ["x", "text"])
def test_a_failure_that_no_batch_came_to_is_forgotten(http_server, tmp_path, field):
    write_shards(tmp_path)
    options = {"storage_options": http_server.storage_options}
    source = stoker.Parquet(http_server.s3_url(), field, **options)
    with stoker.Loader(source, 2, threads=1, prefetch=1) as loader:
        http_server.misbehave("*part2*", method="GET", status=403, code="AccessDenied")
        for _ in zip(range(20), loader, strict=False):
            time.sleep(0.01)  # The refusals arrive meanwhile, long before they are needed.
        http_server.behave()
        assert sum(len(batch[field]) for batch in loader) == len(source)
