"""Each reference does what that project's own Dataset does."""

from pathlib import Path

import h5py
import numpy as np

import stoker
from tests.sources.ops.support import tolerating
from tests.sources.real_jobs import files
from tests.sources.real_jobs.support import (
    cook,
    ids_of,
    kept_and_streamed,
    kept_in_place_and_streamed,
    padded,
    samples_of,
    two_epochs,
)


@kept_in_place_and_streamed("1500kB")
def test_fastmri(compression, memory):
    files.fastmri(compression)
    slices = []
    for path in sorted(Path("multicoil_train").iterdir()):
        with h5py.File(path) as file:
            pairs = zip(file["kspace"][:], file["reconstruction_rss"][:], strict=True)
            slices += [(*pair, file.attrs["max"]) for pair in pairs]

    loader = cook("Slices of scans that differ in shape", memory)["loader"]
    for batches in two_epochs(loader, memory, compression):
        assert sorted(ids_of(batches)) == list(range(len(slices)))
        for batch in batches:
            kspace, target, maximum = zip(*(slices[k] for k in batch["_id"]), strict=True)
            shapes = np.array([x.shape for x in kspace])
            expected = np.array([padded(x, shapes.max(axis=0)) for x in kspace])
            np.testing.assert_array_equal(batch["kspace"], expected, strict=True)
            np.testing.assert_array_equal(batch["kspace_size"], shapes[:, [0, 2]])
            np.testing.assert_array_equal(batch["target"], np.array(target), strict=True)
            np.testing.assert_array_equal(batch["max"], np.array(maximum), strict=True)
        assert sum(x["kspace"].size for x in batches) < 1.1 * sum(x.size for x, *_ in slices)


def crop_and_pad(volume, origin, fill):
    wider = np.pad(volume, [(0, 0), *[(16, 16)] * 3], constant_values=fill)
    return wider[:, *(slice(at + 16, at + 32) for at in origin)]


@kept_and_streamed("19MB")
def test_nnunet(memory):
    files.nnunet()
    cases = []
    for number in range(90):
        with h5py.File(f"cases/case_{number}.h5") as file:
            cases.append((file["data"][:], file["seg"][:]))

    recipe = cook("Patches on foreground", memory)
    with tolerating("poorly mixed"):
        loader = stoker.Loader(recipe["patches"], 2, shuffle=True, memory=memory, ids=True)
    epochs = [list(loader) for _ in range(3)]
    for batches in epochs:
        assert sorted(ids_of(batches)) == list(range(90 * 4))
    assert loader.stats().fallbacks == ()
    for patch in samples_of(epochs[1]):
        data, seg = cases[patch["_id"] // 4]
        origin = patch["_origin"]
        np.testing.assert_array_equal(patch["data"], crop_and_pad(data, origin, 0), strict=True)
        np.testing.assert_array_equal(patch["seg"], crop_and_pad(seg, origin, -1), strict=True)
        assert (patch["seg"] >= 0).sum() == np.minimum(seg.shape, 16).prod()

    # Hardly any uniform patch reaches a corner, and the lesion is a 27th of the organ.
    labels = np.array([x["seg"].max() for batches in epochs for x in samples_of(batches)])
    shares = np.bincount(labels) / len(labels)
    np.testing.assert_allclose(shares, [2 / 3, 1 / 6, 1 / 6], atol=0.04)

    # Flips only reorder the values, so those of a patch that nothing else touched remain.
    pairs = list(zip(samples_of(epochs[0]), samples_of(list(recipe["loader"])), strict=True))
    kept = [np.array_equal(*(np.sort(x["data"], None) for x in pair)) for pair in pairs]
    assert abs(np.mean(kept) - 0.8 * 0.8 * 0.7) < 0.08
    assert all(np.isin(x["seg"], [-1, *np.unique(plain["seg"])]).all() for plain, x in pairs)


def test_stitching():
    files.nnunet()
    with h5py.File("cases/case_0.h5") as file:
        expected = np.tanh(file["data"][:])
    np.testing.assert_allclose(cook("Stitching a grid of patches")["stitched"], expected, 1e-6)
