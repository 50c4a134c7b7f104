"""Learn from warped 3D patches and predict a whole volume, on generated subjects."""

import tempfile
from pathlib import Path

import h5py
import numpy as np

import stoker
from stoker import transforms as T

SIDE = 96
# The label of padding, and of the corners that a warp turns in.
OUTSIDE = 255


def write_subjects(folder: Path) -> None:
    """Volumes of different shapes, each with a bright ball in noise. The first is thin."""
    random = np.random.default_rng(0)
    for number in range(4):
        shape = random.integers(SIDE, 128, 3) - [0 if number else 16, 0, 0]
        z, y, x = (axis - random.integers(40, 60) for axis in np.indices(shape, sparse=True))
        mask = (z**2 + y**2 + x**2 < 30**2).astype(np.uint8)
        image = random.integers(0, 100, (1, *shape), np.int16) + 98 * mask
        with h5py.File(folder / f"subject_{number}.h5", "w") as file:
            file.create_dataset("image", data=image, chunks=(1, 32, 32, 32), compression="lzf")
            file.create_dataset("mask", data=mask, chunks=(32, 32, 32), compression="lzf")


def learn_threshold(subjects: stoker.Source, normalise: list) -> float:
    """Halfway between the mean brightness outside and inside the masks."""
    fill = {"image": 0, "mask": OUTSIDE}
    patches = subjects.patches((SIDE, SIDE, SIDE), per_sample=4, pad=fill, around="mask", p=1 / 3)
    geometry = [
        T.RandomAffine3D(30, scale=(0.7, 1.4), fill=fill, p=0.5),  # These three resample once.
        T.RandomElastic3D(p=0.5),
        T.RandomQuarterTurn3D(),
        *(T.RandomFlip(axis) for axis in (-3, -2, -1)),
    ]
    transform = {("image", T.Mask("mask")): geometry, "image": normalise}
    sums, counts = np.zeros((2, 2))
    for batch in stoker.Loader(patches, 2, shuffle=True, transform=transform):
        is_known = batch["mask"] != OUTSIDE
        sums += np.bincount(batch["mask"][is_known], batch["image"][:, 0][is_known], 2)
        counts += np.bincount(batch["mask"][is_known], minlength=2)
    return (sums / counts).mean()


def predict(subject: stoker.Source, normalise: list, threshold: float) -> np.ndarray:
    """Stitch the predictions for a grid of patches that covers one subject."""
    grid = subject.select("image").patches((SIDE, SIDE, SIDE), stride=64)
    found = np.zeros(grid.column("_origin").max(axis=0) + SIDE, bool)
    for batch in stoker.Loader(grid, 2, transform={"image": normalise}):
        for image, (z, y, x) in zip(batch["image"], batch["_origin"], strict=True):
            found[z : z + SIDE, y : y + SIDE, x : x + SIDE] = image[0] > threshold
    return found


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_subjects(Path(folder))
        subjects = stoker.HDF5(folder, ["image", "mask"], sample_axis=None)
        train, test = subjects.subset(range(3)), subjects.subset([3])
        normalise = [T.ToFloat(), T.Normalize(*train.moments("image"))]
        found = predict(test, normalise, learn_threshold(train, normalise))
        mask = test[0]["mask"] > 0
    wrong, blank = np.mean(found != mask), mask.mean()
    print(f"wrong voxels in a held-out subject: {wrong:.3f}; marking none gives {blank:.3f}")


if __name__ == "__main__":
    main()
