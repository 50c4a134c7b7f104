import h5py
import numpy as np
import zarr

from tests.sources.ops.support import joined
from tests.sources.real_jobs import files
from tests.sources.real_jobs.support import (
    AMPLE,
    assert_each_once,
    cook,
    kept_and_streamed,
    samples_of,
    two_epochs,
)


def assert_drawn(ids, expected_counts):
    counts = np.bincount(ids, minlength=len(expected_counts))
    assert len(ids) == round(expected_counts.sum())
    assert ((np.floor(expected_counts) <= counts) & (counts <= np.ceil(expected_counts))).all()


@kept_and_streamed("200kB")
def test_rare_classes(memory):
    files.runs()
    events = np.concatenate([h5py.File(f"run_{number}.h5")["events"][:] for number in range(3)])
    x, y = np.stack([events["pt"], events["eta"]], axis=1), events["signal"]
    loader = cook("Rare classes in a table", memory)["loader"]
    first, second = map(joined, two_epochs(loader, memory))
    for got in (first, second):
        assert_drawn(got["_id"], len(y) / 2 / np.where(y, y.sum(), (~y).sum()))
        np.testing.assert_array_equal(got["x"], x[got["_id"]], strict=True)
        np.testing.assert_array_equal(got["y"], y[got["_id"]], strict=True)
        assert abs(got["y"].mean() - 0.5) < 0.01
    assert set(first["_id"]) != set(second["_id"])


@kept_and_streamed("250kB")
def test_a_mixture(memory):
    files.real_and_simulated()
    real, simulated = h5py.File("real.h5"), zarr.open_group("simulated.zarr", mode="r")
    images = np.concatenate([real["image"][:], simulated["render"][:]])
    labels = np.concatenate([real["label"][:], simulated["class"][:]])
    epochs = two_epochs(cook("A mixture of data sets", memory)["loader"], memory)
    for batches in epochs:
        got = joined(batches)
        assert_drawn(got["_id"], np.repeat([700 / 2000, 300 / 200], [2000, 200]))
        assert (got["_id"] < 2000).sum() == 700
        np.testing.assert_array_equal(got["image"], images[got["_id"]], strict=True)
        np.testing.assert_array_equal(got["label"], labels[got["_id"]], strict=True)
        assert all(0.3 < (batch["_id"] < 2000).mean() < 1 for batch in batches)
    assert set(joined(epochs[0])["_id"]) != set(joined(epochs[1])["_id"])


@kept_and_streamed("300kB")
def test_derived_targets(memory):
    files.station()
    with h5py.File("station.h5") as file:
        state, speed = file["state"][:], np.linalg.norm(file["wind"][:], axis=1)
    expected = [
        {"x": state[t], "change": (state[t + 1] - state[t]) * 10, "speed": speed[t + 1]}
        for t in range(len(state) - 1)
    ]
    epochs = two_epochs(cook("Derived targets", memory)["loader"], memory)
    assert_each_once(epochs, expected, atol=1e-5)
    assert epochs[0][0].keys() == {*expected[0], "_id"}


def test_signals():
    files.ligo()
    with h5py.File("ligo.h5") as file:
        strain = file["strain/Strain"][:]
    scaled = ((strain - strain.mean()) / strain.std()).astype(np.float32)
    expected = [{"strain": scaled[at : at + 4096]} for at in range(0, len(strain) - 4095, 2048)]
    assert_each_once(two_epochs(cook("Signals")["loader"], AMPLE), expected, atol=1e-5)


def test_contrastive_views_are_independent_crops_of_one_image():
    files.real_and_simulated()
    with h5py.File("real.h5") as file:
        images = np.pad(file["image"][:], [(0, 0), (0, 0), (2, 2), (2, 2)])
    with cook("Contrastive learning")["loader"] as loader:
        samples = samples_of([next(iter(loader))])
    for sample in samples:
        crops = np.lib.stride_tricks.sliding_window_view(images[sample["_id"]], (3, 8, 8))
        crops = np.concatenate([crops, crops[..., ::-1]])
        for view in (sample["a"], sample["b"]):
            assert (crops == (view * 255).round()).all(axis=(-3, -2, -1)).any()
    assert sum(np.array_equal(x["a"], x["b"]) for x in samples) < len(samples) / 4
