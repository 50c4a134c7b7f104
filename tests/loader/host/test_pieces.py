"""Batches so large that memory allows one job at a time, which the threads then share."""

import h5py
import numpy as np
import pytest
from PIL import Image

import stoker
from stoker import transforms as T
from tests.sources.formats.hdf5.support import damage

pytestmark = pytest.mark.filterwarnings("ignore::stoker.StokerWarning")

ROWS, BATCH, SHAPE = 203, 13, (4, 256, 256)


def values_of(row):
    return np.arange(np.prod(SHAPE), dtype=np.float32).reshape(SHAPE) % 251 + row


@pytest.fixture
def path(tmp_path):
    with h5py.File(tmp_path / "large.h5", "w") as file:
        x = file.create_dataset("x", (ROWS, *SHAPE), "f4", chunks=(1, *SHAPE), compression=1)
        for row in range(ROWS):
            x[row] = values_of(row)
        file["y"] = np.arange(ROWS)
    return tmp_path / "large.h5"


def loader_of(path, threads=4, **options):
    source = stoker.HDF5(path)
    return stoker.Loader(source, BATCH, shuffle=True, memory="90MB", threads=threads, **options)


def pieces_of(loader):
    return loader._engine._pipeline.concurrency.pieces


def test_pieces_are_transformed_as_whole_jobs_are(path):
    transform = {"x": [T.RandomCrop(250), T.RandomHorizontalFlip()]}
    whole, shared = (loader_of(path, threads, transform=transform) for threads in (1, 4))
    for expected, batch in zip(whole, shared, strict=True):
        np.testing.assert_array_equal(batch["y"], expected["y"])
        assert np.array_equal(batch["x"], expected["x"])
    assert pieces_of(whole) == 1 < pieces_of(shared)


def test_kept_data_is_shared_too():
    values = np.stack([values_of(row) for row in range(30)])
    names = np.array([f"row {row}" for row in range(30)], object)
    source = stoker.Arrays({"x": values, "name": names})
    loader = stoker.Loader(source, BATCH, shuffle=True, ids=True, threads=3, prefetch=1)
    for batch in loader:
        assert np.array_equal(batch["x"], values[batch["_id"]])
        assert batch["name"].tolist() == names[batch["_id"]].tolist()
    assert pieces_of(loader) == 3


def test_threads_share_the_decoding_of_one_batch(tmp_path):
    (tmp_path / "a").mkdir()
    images = [np.full((5 + k, 30 - k, 3), 1 + k, np.uint8) for k in range(20)]
    for number, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / "a" / f"{number:02}.png")
    (tmp_path / "a" / "09.png").write_bytes(b"damaged")
    options = {"transform": {"image": T.PadTo(512)}, "on_error": "mask", "ids": True}
    loader = stoker.Loader(stoker.ImageFolder(tmp_path), BATCH, threads=2, prefetch=1, **options)
    for batch in loader:
        assert batch["_valid"].tolist() == (batch["_id"] != 9).tolist()
        for k, number in enumerate(batch["_id"]):
            height, width = images[number].shape[:2] if number != 9 else (0, 0)
            expected = np.zeros((3, 512, 512), np.uint8)
            expected[:, :height, :width] = 1 + number
            assert np.array_equal(batch["image"][k], expected)
            assert batch["image_size"][k].tolist() == [height, width]
    assert pieces_of(loader) == 2


@pytest.mark.parametrize("step", [T.Map, T.MapBatch])
def test_users_functions_see_whole_batches(step):
    sizes = []

    def note(batch):
        sizes.append(len(batch if step is T.Map else batch["x"]))
        return batch

    transform = {"x": step(note)} if step is T.Map else [step(note)]
    source = stoker.Arrays({"x": np.zeros((2 * BATCH, *SHAPE), np.float32)})
    loader = stoker.Loader(source, BATCH, threads=4, prefetch=1, transform=transform)
    sizes.clear()
    assert len(list(loader)) == 2
    assert sizes == [BATCH, BATCH]


def test_damage_in_any_piece_masks_its_own_sample(path):
    damaged = set(range(0, ROWS, 5))
    order = np.concatenate([batch["y"] for batch in loader_of(path)]).tolist()
    for row in damaged:
        damage(path, "x", row)
    loader, rows = loader_of(path, on_error="mask"), iter(order)
    for batch in loader:
        for values, is_valid, row in zip(batch["x"], batch["_valid"], rows, strict=False):
            assert is_valid == (row not in damaged)
            assert np.array_equal(values, values_of(row) * is_valid)
    assert next(rows, None) is None
    assert pieces_of(loader) > 1


def test_remote_images_get_a_second_job_out_of_the_memory_for_fetching(tmp_path, http_server):
    (tmp_path / "a").mkdir()
    for shade in range(40):
        Image.new("RGB", (8, 8), (shade,) * 3).save(tmp_path / "a" / f"{shade}.png")
    url, options = http_server.s3_url(tmp_path / "a"), http_server.storage_options
    source = stoker.ImageFolder(url, storage_options=options)
    steps = {"image": [T.Resize((256, 256)), T.ToFloat()]}
    with stoker.Loader(source, 4, transform=steps, memory="28MB", threads=2) as loader:
        shades = [round(255 * value) for x in loader for value in x["image"][:, 0, 0, 0]]
        assert sorted(shades) == list(range(40))
        pipeline, planned = loader._engine._pipeline, loader._engine._plan
        assert pipeline.concurrency.jobs > 1 and pipeline.plan.fetch_bytes < planned.fetch_bytes
        total = [x.ring_bytes + x.fetch_bytes for x in (pipeline.plan, planned)]
        assert total[0] == total[1]


def test_remote_arrays_keep_all_their_memory_for_fetching(path, http_server):
    source = stoker.HDF5(http_server.url(path.name), storage_options=http_server.storage_options)
    with stoker.Loader(source, 4, shuffle=True, memory="100MB", threads=2) as loader:
        assert sorted(row for x in loader for row in x["x"][:, 0, 0, 0]) == list(range(ROWS))
        pipeline, planned = loader._engine._pipeline, loader._engine._plan
        assert pipeline.concurrency.jobs == 1 and pipeline.plan.fetch_bytes == planned.fetch_bytes


def test_a_ranks_jobs_are_short_enough_to_occupy_its_threads():
    source = stoker.Arrays({"x": np.arange(64_000)})
    loader = stoker.Loader(source, 100, shard=(3, 8), threads=4)
    next(iter(loader))
    way = loader._engine._pipeline.concurrency
    assert way.batches > 1 and way.jobs * way.batches <= len(loader)
