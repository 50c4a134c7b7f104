"""Forecast the next frame from the last two, on generated yearly files of packed int16."""

import tempfile
from pathlib import Path

import h5py
import numpy as np

import stoker
from stoker import transforms as T

VARIABLES = ["t2m", "u10"]
STEPS_A_YEAR = 365


def write_years(folder: Path) -> None:
    """Waves that drift east, stored with netCDF's attributes."""
    random = np.random.default_rng(0)
    time, lat, lon = np.indices((STEPS_A_YEAR, 16, 32), sparse=True)
    for year in range(4):
        phase = (lon - 2 * (time + year * STEPS_A_YEAR)) * np.pi / 8 + lat / 4
        with h5py.File(folder / f"{2020 + year}.nc", "w") as file:
            for name, offset, wave in (("t2m", 280.0, np.sin(phase)), ("u10", 0.0, np.cos(phase))):
                packed = (10 * wave + random.normal(0, 0.5, wave.shape)) / 0.001
                dataset = file.create_dataset(
                    name, data=packed.astype(np.int16), chunks=(16, 16, 32), compression="gzip"
                )
                dataset.attrs.update(scale_factor=0.001, add_offset=offset, _FillValue=-32767)


def make_loaders(folder: Path) -> list[stoker.Loader]:
    frames = stoker.HDF5(folder / "*.nc", VARIABLES, decode=True).select({"state": VARIABLES})
    train, test = frames.split([0.75, 0.25], by="file", shuffle=False)
    mean, std = train.moments("state", keep_axis=0)
    offsets = {"x": ("state", [-1, 0]), "y": ("state", 1)}
    transform = {("x", "y"): [T.Normalize(mean, std), T.ToFloat()]}
    pairs = (part.windows(offsets, across_files=True) for part in (train, test))
    return [stoker.Loader(source, 32, shuffle=True, transform=transform) for source in pairs]


def forecast(weights: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Each variable as a weighted sum of all variables at both times, in the same place."""
    return np.einsum("vtc,btchw->bvhw", weights, x)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_years(Path(folder))
        train, test = make_loaders(Path(folder))
        weights = np.zeros((len(VARIABLES), 2, len(VARIABLES)), np.float32)
        for _ in range(2):
            for batch in train:
                error = forecast(weights, batch["x"]) - batch["y"]
                weights -= 0.3 * np.einsum("bvhw,btchw->vtc", error, batch["x"]) / error[:, 0].size
        errors = [
            [np.mean((guess - b["y"]) ** 2) for guess in (forecast(weights, b["x"]), b["x"][:, 1])]
            for b in test
        ]
    model, persistence = np.mean(errors, axis=0)
    print(f"error on the last year: {model:.3f}; repeating the last frame gives {persistence:.3f}")


if __name__ == "__main__":
    main()
