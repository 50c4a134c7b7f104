"""The loader's contract on every back end. The host's batches are the reference."""

import copy
import itertools
import logging
import pickle

import h5py
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import stoker
from stoker import transforms as T
from stoker.devices.protocol import ComputeQueue
from tests.loader.device.on_device import (
    AUGMENT,
    IMAGES,
    LABELS,
    Counted,
    assert_same,
    fetch,
    pictures,
)


@pytest.fixture(params=[None, "1GB"], ids=["streamed", "resident"])
def placed(request, compute_device):
    return {"device": compute_device, "device_memory": request.param}


def assert_like_the_host(source, batch_size, placed, epochs=1, **options):
    on_host, on_device = (stoker.Loader(source, batch_size, **options, **x) for x in ({}, placed))
    for _ in range(epochs):
        assert_same(fetch(on_device), fetch(on_host))
    return on_device


def test_untransformed_batches_are_the_stored_rows(placed, compute_device):
    batches = list(stoker.Loader(pictures(), 32, shuffle=True, ids=True, **placed))
    library = {"opencl": "pyopencl", "cuda": "cupy"}[compute_device.kind]
    assert {type(x).__module__.split(".")[0] for b in batches for x in b.values()} == {library}
    ids = np.concatenate([batch["_id"].get() for batch in batches])
    assert sorted(ids) == list(range(len(IMAGES))) != ids.tolist()
    assert np.array_equal(np.concatenate([x["image"].get() for x in batches]), IMAGES[ids])
    assert np.array_equal(np.concatenate([x["label"].get() for x in batches]), LABELS[ids])


@given(
    batch_size=st.sampled_from([1, 7, 16, 32, 100, 1000]),
    last=st.sampled_from(["partial", "pad"]),
    shard=st.sampled_from([None, (0, 2), (2, 3)]),
    threads=st.integers(1, 3),
    prefetch=st.sampled_from([None, 1, 9]),
    device_memory=st.sampled_from([None, "1GB"]),
    seed=st.integers(0, 5),
)
def test_order_and_draws_are_the_hosts(compute_device, batch_size, last, shard, seed, **others):
    options = {"last": "pad" if batch_size == 1 else last, "shard": shard, "seed": seed}
    options |= {"shuffle": True, "ids": True, "transform": {"image": AUGMENT}}
    placed = {"device": compute_device, **others}
    assert_like_the_host(pictures(), batch_size, placed, epochs=2, **options)


def test_a_rank_that_holds_a_sample_back_has_two_short_batches(placed):
    source = pictures().subset(range(2 * 32 * 6 + 1))
    options = {"shard": (1, 2), "threads": 1, "transform": {"image": AUGMENT}}
    loader = assert_like_the_host(source, 32, placed, **options)
    assert [len(batch["label"]) for batch in loader][-3:] == [32, 31, 1]


@pytest.mark.parametrize("batch_size", [7, 32])
def test_a_job_takes_one_launch_for_each_field_whatever_its_gaps(placed, batch_size, monkeypatch):
    launched, launch = [], ComputeQueue.launch
    monkeypatch.setattr(ComputeQueue, "launch", lambda *x, **y: launched.append(launch(*x, **y)))
    options = {"threads": 1, "transform": {"image": AUGMENT}}
    loader = assert_like_the_host(pictures(), batch_size, placed, **options)
    jobs = -(-len(loader) // loader._engine._pipeline.concurrency.batches)
    assert len(launched) == jobs * (2 if placed["device_memory"] else 1) < len(loader)


def test_samples_of_no_bytes(placed):
    assert_like_the_host(pictures(), 50, placed, transform={"image": T.Map(lambda x: x[:, :0])})


def test_geometry_is_exact_and_fields_share_draws(placed):
    source = pictures().select({"a": "image", "b": "image", "c": "image"})
    transform = {("a", "b"): AUGMENT[:2], "c": AUGMENT[:2]}
    batch = fetch(assert_like_the_host(source, 64, placed, transform=transform))[0]
    assert np.array_equal(batch["a"], batch["b"]) and not np.array_equal(batch["a"], batch["c"])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_16_bit_floats(placed, dtype):
    loader = stoker.Loader(pictures(), 50, transform={"image": [T.ToFloat(dtype)]}, **placed)
    image = fetch(loader)[0]["image"]
    assert image.dtype == dtype
    assert np.array_equal(image, (IMAGES[:50] / np.float32(255)).astype(dtype))


def test_text_and_dates_stay_on_the_host(placed):
    names = np.array([f"né {k}" for k in range(len(IMAGES))], object)
    days = np.arange(len(IMAGES)).astype("datetime64[D]")
    source = stoker.Arrays({"name": names, "image": IMAGES, "day": days})
    loader = assert_like_the_host(source, 24, placed, shuffle=True, last="pad", as_tuple=True)
    name, image, day, valid = next(iter(loader))
    assert [isinstance(x, np.ndarray) for x in (name, image, day, valid)] == [1, 0, 1, 0]


def test_a_source_of_text_alone(placed):
    assert_like_the_host(stoker.Arrays({"name": np.array(list("abcde"), object)}), 2, placed)


@pytest.mark.parametrize("field", ["image", "label"])
def test_map_runs_on_the_host_before_the_device_stages(placed, field):
    def scramble(values, seeds):
        assert isinstance(values, np.ndarray)
        return (values.T ^ seeds.astype(values.dtype)).T

    transform = {"image": AUGMENT, "label": []}
    transform[field] = [T.Map(scramble), *transform[field]]
    assert_like_the_host(pictures(), 48, placed, epochs=2, shuffle=True, transform=transform)


def test_stages_before_a_map_run_on_the_host_too(placed):
    transform = {"image": [*AUGMENT, T.Map(np.negative)]}
    assert_like_the_host(pictures(), 48, placed, transform=transform)


@pytest.mark.parametrize(
    "derive",
    [
        lambda source: source.subset([300, 5, 5, 77, 2, 399, 140]),
        lambda source: source.windows(3, stride=2),
        lambda source: source.patches((4, 5), per_sample=2),
    ],
    ids=["subset", "windows", "patches"],
)
def test_derived_sources(placed, derive):
    assert_like_the_host(derive(pictures()), 5, placed, epochs=2, shuffle=True)


def test_padded_samples_come_with_their_sizes(placed):
    transform = {"image": [T.PadTo((12, 12))]}
    loader = assert_like_the_host(pictures(), 50, placed, transform=transform, ids=True)
    assert fetch(loader)[0]["image_size"].tolist() == [[8, 10]] * 50


def test_image_files_are_decoded_on_the_host(placed, tmp_path):
    (tmp_path / "cats").mkdir()
    for k in range(9):
        Image.fromarray(np.vstack(IMAGES[k : 2 * k + 1, :].transpose(0, 2, 3, 1))).save(
            tmp_path / "cats" / f"{k}.png"
        )
    (tmp_path / "cats" / "4.png").write_bytes(b"not an image")
    transform = {"image": [T.Resize((8, 10)), *AUGMENT]}
    source, options = stoker.ImageFolder(tmp_path), {"on_error": "mask", "shuffle": True}
    assert_like_the_host(source, 4, placed, transform=transform, **options)


def test_a_loop_runs_across_epochs(placed):
    options = {"shuffle": True, "loop": True, "transform": {"image": AUGMENT}}
    loaders = (stoker.Loader(pictures(), 96, **options, **x) for x in (placed, {}))
    assert_same(*(fetch(itertools.islice(loader, 20)) for loader in loaders))


def test_data_beyond_memory_comes_in_the_hosts_order(placed, tmp_path):
    rows = np.random.default_rng(0).integers(50, size=(6000, 256), dtype=np.int32)
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        file.create_dataset("x", data=rows, chunks=(8, 256), compression="gzip")
    source, options = stoker.HDF5(tmp_path / "rows.h5"), {"shuffle": True, "memory": "3MB"}
    loader = assert_like_the_host(source, 32, placed, epochs=2, ids=True, **options)
    assert loader.state_dict()["segments"][0]["window"]
    decoded = loader.stats().decoded_per_delivered
    assert decoded == pytest.approx(0.5 if placed["device_memory"] else 1, rel=0.1)


def test_small_crops_of_samples_too_large_for_the_ring(compute_device):
    source = stoker.Arrays({"image": np.tile(IMAGES[:64], (1, 1, 16, 16))})
    options = {"transform": {"image": [T.RandomCrop(4)]}, "memory": "1MB"}
    loader = assert_like_the_host(source, 32, {"device": compute_device}, **options)
    assert loader._engine._placement.transfers["image"].field.shape == (3, 4, 4)


def test_data_is_uploaded_once_if_it_fits_device_memory(compute_device):
    exact = IMAGES.nbytes + LABELS.nbytes
    for device_memory, passes in ((exact, 1), (exact - 1, 3), (None, 3)):
        source = Counted()
        loader = stoker.Loader(source, 64, device=compute_device, device_memory=device_memory)
        assert [len(list(loader)) for _ in range(3)] == [len(loader)] * 3
        assert len(source.read_ids) == passes * len(IMAGES)


def test_a_repeated_field_takes_device_memory_once(compute_device):
    source = Counted()
    twice = source.select({"a": "image", "b": "image"})
    loader = stoker.Loader(twice, 64, device=compute_device, device_memory=IMAGES.nbytes)
    assert_same(fetch(loader), fetch(loader))
    assert len(source.read_ids) == len(IMAGES)


def test_damaged_samples_are_masked_and_zero(placed, caplog):
    source, transform = Counted(damaged={3, 64, 402}), {"image": AUGMENT}
    options = {"on_error": "mask", "last": "pad", "shuffle": True, "ids": True}
    loader = assert_like_the_host(source, 30, placed, transform=transform, **options)
    caplog.clear()
    with caplog.at_level(logging.WARNING, "stoker"):
        batches = fetch(loader)
    ids, valid, image = (
        np.concatenate([x[n] for x in batches]) for n in ("_id", "_valid", "image")
    )
    assert set(ids[~valid]) == {3, 64, 402, -1}
    assert not image[~valid & (ids >= 0)].any()
    assert len(caplog.records) == 3


def test_an_error_comes_after_the_batches_before_it(placed):
    loader, labels = stoker.Loader(Counted(damaged={170}), 20, **placed), []
    with pytest.raises(stoker.DataError, match="170"):
        labels.extend(batch["label"].get() for batch in loader)
    assert np.array_equal(np.concatenate(labels), LABELS[:160])


def test_a_checkpoint_moves_between_the_host_and_a_device(placed):
    options = {"shuffle": True, "transform": {"image": AUGMENT}}
    whole, batches, state = fetch(stoker.Loader(pictures(), 32, **options)), [], None
    for where, steps in ((placed, 3), ({}, 2), (placed, None)):
        loader = stoker.Loader(pictures(), 32, **options, **where)
        if state:
            loader.load_state_dict(state)
        batches += fetch(itertools.islice(loader, steps))
        state = loader.state_dict()
    assert_same(batches, whole)


def test_a_copy_finds_its_device_by_name(placed):
    loader = stoker.Loader(pictures(), 32, shuffle=True, transform={"image": AUGMENT}, **placed)
    next(iter(loader))
    copies = [pickle.loads(pickle.dumps(loader)), copy.deepcopy(loader)]
    expected = fetch(loader)
    for other in copies:
        batches = list(other)
        assert not isinstance(batches[0]["image"], np.ndarray)
        assert_same(fetch(batches), expected)


def test_numpy_output_is_a_copy_on_the_host(placed):
    options = {"shuffle": True, "last": "pad", "transform": {"image": AUGMENT}}
    batches = list(stoker.Loader(pictures(), 30, output="numpy", **options, **placed))
    assert all(isinstance(values, np.ndarray) for batch in batches for values in batch.values())
    assert_same(batches, fetch(stoker.Loader(pictures(), 30, **options)))


def test_stats_count_the_devices_time(placed):
    loader = stoker.Loader(pictures(), 32, transform={"image": AUGMENT}, **placed)
    fetch(loader)
    stats = loader.stats()
    assert stats.batches == len(loader) and stats.transfer > 0 and stats.transform > 0


def test_the_host_ignores_device_memory():
    assert_like_the_host(pictures(), 64, {"device_memory": "1GB"})
    with pytest.raises(stoker.ConfigError, match="device_memory must be a number of bytes"):
        stoker.Loader(pictures(), 64, device_memory="plenty")
