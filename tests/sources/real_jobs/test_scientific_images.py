"""Each reference does what a Dataset around tifffile does."""

from pathlib import Path

import numpy as np
import tifffile

from tests.sources.real_jobs import files, image_files
from tests.sources.real_jobs.support import cook, ids_of, samples_of


def test_satellite_bands():
    files.eurosat()
    paths = sorted(Path("eurosat").glob("*/*.tif"))
    scenes = np.array([tifffile.imread(path) for path in paths], float).transpose(0, 3, 1, 2)
    mean, std = (x(scenes, (0, 2, 3), keepdims=True) for x in (np.mean, np.std))
    expected, loader = (scenes - mean) / std, cook("Satellite bands", batch_size=4)["loader"]
    for batches in (list(loader), list(loader)):
        assert sorted(ids_of(batches)) == list(range(len(paths)))
        for sample in samples_of(batches):
            scene, found = expected[sample["_id"]], sample["image"]
            assert min(abs(found - x).max() for x in (scene, scene[..., ::-1])) < 1e-5
            assert ["Forest", "River"][sample["label"]] == paths[sample["_id"]].parent.name
    assert loader.stats().kept_images == len(paths)


def test_microscopy_stacks():
    files.microscopy()
    stacks = [tifffile.imread(path) for path in sorted(Path("cells").iterdir())]
    batches = list(cook("Microscopy stacks", batch_size=2)["loader"])
    assert sorted(ids_of(batches)) == list(range(len(stacks)))
    for sample in samples_of(batches):
        stack, found = stacks[sample["_id"]], sample["image"]
        pages = stack.reshape(-1, *stack.shape[-2:])
        top, left = np.argwhere((pages == found[:, :1, :1]).all(axis=0))[0]
        np.testing.assert_array_equal(found, pages[:, top:, left:][:, :64, :64], strict=True)


def test_bands_with_masks():
    image_files.floods()
    names = cook("Bands with masks")
    (batch,) = names["loader"]
    mask, (mean, std) = batch["mask"], (names[x][:, None, None] for x in ("mean", "std"))
    expected = np.where(mask == 255, 0, 1000.0 * mask + np.arange(1, 14)[:, None, None])
    np.testing.assert_allclose(batch["image"] * std + mean, expected, atol=0.01)
    assert np.unique(mask).tolist() == [0, 1, 2, 255] and mask.shape == (4, 1, 64, 64)
