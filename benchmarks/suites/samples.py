"""Windows and patches of gzip data four times the budget, beside h5py under a DataLoader."""

import warnings
from pathlib import Path

import h5py
import numpy as np

import stoker
from benchmarks import h5py_peers, measure
from benchmarks.datasets import photo_like, write_hdf5
from benchmarks.threads import epochs

WINDOW, WINDOW_BATCH = 16, 64
SIDE, PATCH_BATCH, PER_VOLUME, SUBJECTS = 96, 2, 8, 24
MEMBERS = 20
PEER = "h5py under a DataLoader"


def run(folder: Path) -> None:
    warnings.simplefilter("ignore", stoker.StokerWarning)
    windows(folder, "frames", photo_like(40_000))
    walk = np.random.default_rng(0).normal(size=(400_000, 64)).cumsum(axis=0)
    windows(folder, "sensors", walk.round(1).astype(np.float32))
    patches(folder / "subjects")
    stacked_members(folder / "table.h5")


def windows(folder: Path, name: str, data: np.ndarray) -> None:
    paths = write_hdf5(folder / name, data, chunks=(64, *data.shape[1:]), compression=4)
    source = stoker.HDF5(paths).windows(WINDOW)
    loader = stoker.Loader(source, WINDOW_BATCH, shuffle=True, memory=data.nbytes // 4)
    contenders = {"Stoker": epochs(loader), PEER: _turns(_Windows(paths), WINDOW_BATCH, 32)}
    title = f"Windows of {WINDOW} {name}, {data.dtype} {data.shape[1:]}"
    ours, theirs = measure.race(title, contenders, rounds=3).values()
    measure.verdict("times the DataLoader", ours / theirs, at_least=10)
    stats = loader.stats()
    decoded = stats.decoded_bytes / (stats.batches / len(loader)) / data.nbytes
    measure.verdict("times the data decoded in an epoch", decoded, at_most=1.3)


def patches(folder: Path) -> None:
    paths, nbytes = write_subjects(folder)
    subjects = stoker.HDF5(paths, sample_axis=None)
    contenders = {
        f"Stoker, {count} a volume": epochs(
            stoker.Loader(
                subjects.patches(SIDE, per_sample=count),
                PATCH_BATCH,
                shuffle=True,
                memory=nbytes // 4,
            ),
            "mask",
        )
        for count in (PER_VOLUME, 1)
    }
    # The second reads a volume once for all its patches, which then share a batch.
    contenders[f"{PEER}, by patch"] = _turns(_Patches(paths, 1), PATCH_BATCH, 12)
    contenders[f"{PEER}, by volume"] = _turns(_Patches(paths, PER_VOLUME), 1, 8)
    title = f"Patches of {SIDE}^3, an int16 image and a uint8 mask"
    several, single, by_patch, by_volume = measure.race(title, contenders, rounds=3).values()
    best = max(by_patch, by_volume)
    measure.verdict(
        f"{PER_VOLUME} a volume, times the faster DataLoader", several / best, at_least=3
    )
    measure.figure("1 a volume, times the DataLoader by patch", single / by_patch)


def stacked_members(path: Path) -> None:
    values = np.random.default_rng(0).random((1_000_000, MEMBERS), np.float32)
    with h5py.File(path, "w") as file:
        file["table"] = values.view([(f"m{k}", np.float32) for k in range(MEMBERS)])[:, 0]
        file["plain"] = values
    table = stoker.HDF5(path, "table")
    sources = {
        "Stoker, stacked members": table.select({"x": list(table.fields)}),
        "Stoker, the same values as one array": stoker.HDF5(path, {"x": "plain"}),
    }
    loaders = {name: stoker.Loader(source, 1024, shuffle=True) for name, source in sources.items()}
    contenders = {name: epochs(loader, "x") for name, loader in loaders.items()}
    measure.race(f"A table of {MEMBERS} float32 members, in memory", contenders, rounds=3)


def write_subjects(folder: Path) -> tuple[list[Path], int]:
    """Smooth tissue with grain, and a ball for a mask."""
    folder.mkdir()
    random, nbytes = np.random.default_rng(0), 0
    paths = [folder / f"{number}.h5" for number in range(SUBJECTS)]
    for path in paths:
        shape = random.integers(144, 208, 3)
        z, y, x = (axis.astype(np.float32) - 80 for axis in np.indices(shape, sparse=True))
        tissue = (300 * np.sin(z / 17) * np.cos(y / 23) + x).astype(np.int16)
        arrays = {
            "image": tissue + random.integers(0, 16, shape, np.int16),
            "mask": (z**2 + y**2 + x**2 < 40**2).astype(np.uint8),
        }
        with h5py.File(path, "w") as file:
            for name, values in arrays.items():
                file.create_dataset(name, data=values, chunks=(32, 32, 32), compression=1)
                nbytes += values.nbytes
    return paths, nbytes


class _Files:
    """Each worker opens the files and their datasets once."""

    samples_each = 1

    def __init__(self, paths: list[Path]) -> None:
        self._paths, self._opened = paths, {}

    def datasets(self, number: int) -> list[h5py.Dataset]:
        if number not in self._opened:
            self._opened[number] = list(h5py.File(self._paths[number]).values())
        return self._opened[number]


class _Windows(_Files):
    def __init__(self, paths: list[Path]) -> None:
        super().__init__(paths)
        self._places, self._labels = [], []
        for number, path in enumerate(paths):
            with h5py.File(path) as file:
                self._labels.append(file["label"][...])
                self._places += [(number, row) for row in range(len(file["data"]) - WINDOW + 1)]

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        number, row = self._places[index]
        rows = slice(row, row + WINDOW)
        return self.datasets(number)[0][rows], self._labels[number][rows]


class _Patches(_Files):
    """An item is `count` patches of one volume. It reads the smallest box that holds them."""

    def __init__(self, paths: list[Path], count: int) -> None:
        super().__init__(paths)
        self.samples_each = count

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> list[np.ndarray]:
        datasets = self.datasets(index)
        slack = np.array(datasets[0].shape) - SIDE
        origins = np.random.default_rng().integers(slack + 1, size=(self.samples_each, 3))
        low = origins.min(axis=0)
        boxes = [x[*map(slice, low, origins.max(axis=0) + SIDE)] for x in datasets]
        return [np.stack([x[*map(slice, at, at + SIDE)] for at in origins - low]) for x in boxes]


def _turns(dataset: _Windows | _Patches, batch_size: int, batches: int) -> measure.Contender:
    turn = h5py_peers.random_batches(dataset, batch_size, batches)
    return lambda: turn() * dataset.samples_each
