"""Small files, in the working folder, under the names that a released manual gives them."""

import sqlite3
from contextlib import closing
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from PIL import Image

from stoker import volume


def noise(*shape):
    return np.random.default_rng(shape).integers(256, size=shape, dtype=np.uint8)


def write_hdf5():
    Path("train").mkdir()
    with h5py.File("train/a.h5", "w") as file:
        file["image"], file["label"] = noise(600, 3, 32, 32), np.arange(600) % 10
    for part in range(2):
        with h5py.File(f"part{part}.h5", "w") as file:
            images = noise(100, 3, 8, 8)
            file.create_dataset("scans/images", data=images, chunks=(4, 3, 8, 8), compression=1)
            file["labels"] = np.arange(100) % 10


def write_cifar():
    """An image's class is its brightness."""
    Path("cifar").mkdir()
    labels = np.arange(64, dtype=np.uint8)[:, None] % 10
    for name in [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]:
        np.hstack([labels, 25 * labels + noise(64, 3072) // 16]).tofile(f"cifar/{name}.bin")


def write_series():
    hours = pd.date_range("2024-01-01", periods=1000, freq="h", name="date")
    wave = np.sin(np.arange(1000) * np.pi / 12)[:, None] + noise(1000, 2) / 1000
    frame = pd.DataFrame(wave, hours, ["HUFL", "OT"])
    frame.to_csv("ETTh1.csv")
    with closing(sqlite3.connect("ticks.db")) as database:
        frame.rename_axis("ts").to_sql("ticks", database)
    Path("air.csv").write_text("Date,Time,CO\n10/03/2004,18:00:00,2.6\n10/03/2004,19:00:00,-200\n")


def write_photographs():
    """A grey ball on black, in Middlebury's format."""
    Path("templeRing").mkdir()
    rows, columns = np.indices((48, 64)) + 0.5
    photo = Image.fromarray(np.uint8(180) * (np.hypot(rows - 24, columns - 32) < 12))
    photo.save("today.png")
    lines = ["12"]
    for number, angle in enumerate(np.linspace(0, 2 * np.pi, 12, endpoint=False), 1):
        eye = 4 * np.cos(angle), 4 * np.sin(angle), 0
        camera = volume.Camera.look_at(eye, (0, 0, 0), 64, 48, fov=30)
        name = f"templeR{number:04}.png"
        photo.save(Path("templeRing", name))
        lines.append(" ".join([name, *map(str, [*camera.K.flat, *camera.R.flat, *camera.t])]))
    Path("templeRing/templeR_par.txt").write_text("\n".join(lines) + "\n")
