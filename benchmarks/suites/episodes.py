"""ALOHA's layout: a file for each episode, with three cameras' 480 x 640 JPEGs as padded rows.

A sample is the three frames, the joints, and the next 100 actions with their mask; shuffle, batch
8. Frames are float32, as ACT's Dataset gives them, and then uint8 for a model that converts them
itself. `memory` is a quarter of the stored rows.
"""

import functools
import io
from pathlib import Path

import h5py
import imagecodecs
import numpy as np
from PIL import Image, ImageOps

import stoker
from benchmarks import h5py_peers, measure
from benchmarks.datasets import made
from benchmarks.suites.jpeg import REAL_PHOTOS, generated_photos
from benchmarks.threads import on_all_cores, stretches
from stoker import transforms as T

EPISODES, STEPS, HORIZON, BATCH = 40, 400, 100, 8
CAMERAS = [f"observations/images/cam_{x}" for x in ("high", "left_wrist", "right_wrist")]
PEER, LIMIT = "h5py and libjpeg-turbo under a DataLoader", "Limit: libjpeg-turbo alone"
_SIZE, _QUALITY, _BATCHES_A_TURN = (640, 480), 50, 100


def run(folder: Path) -> None:
    paths = sorted(made(folder / "episodes", _write_episodes).glob("*.hdf5"))
    memory = sum(path.stat().st_size for path in paths) // 4
    steps = stoker.HDF5(paths, [*CAMERAS, "observations/qpos", "action"])
    now = {"images": (CAMERAS, 0), "qpos": ("observations/qpos", 0)}
    source = steps.windows({**now, "actions": ("action", range(HORIZON))}, pad="zero")
    for dtype, finish in (("float32", [T.ToFloat()]), ("uint8", [])):
        options = {"transform": {"images": [T.Decode(), *finish]}, "memory": memory}
        with stoker.Loader(source, BATCH, shuffle=True, loop=True, **options) as loader:
            contenders = {
                "Stoker": stretches(loader, "images", _BATCHES_A_TURN),
                PEER: h5py_peers.random_batches(_Steps(paths, dtype), BATCH, _BATCHES_A_TURN),
                LIMIT: _limit(),
            }
            title = f"Three cameras as {dtype}, memory {memory // 10**6} MB"
            ours, theirs, _ = measure.race(title, contenders, rounds=3).values()
        if finish:
            measure.verdict("times the DataLoader", ours / theirs, at_least=3)
        else:
            measure.figure("times the DataLoader", ours / theirs)


@functools.cache
def _frames() -> list[bytes]:
    real = sorted(REAL_PHOTOS.glob("*/*"))
    if not real:
        print(f"Generated photos stand in for real ones, which are not in {REAL_PHOTOS}")
    frames = []
    for photo in (Image.open(x).convert("RGB") for x in real) if real else generated_photos(100):
        ImageOps.fit(photo, _SIZE).save(encoded := io.BytesIO(), "JPEG", quality=_QUALITY)
        frames.append(encoded.getvalue())
    return frames


def _write_episodes(folder: Path) -> None:
    random, frames = np.random.default_rng(0), _frames()
    for number in range(EPISODES):
        # An episode shows some of the photos, so the padded width differs from file to file.
        shown = np.array([frames[k] for k in random.choice(len(frames), 12)])
        rows = shown.view(np.uint8).reshape(len(shown), -1)
        with h5py.File(folder / f"episode_{number}.hdf5", "w") as file:
            for camera in CAMERAS:
                file.create_dataset(camera, data=random.choice(rows, STEPS), chunks=rows[:1].shape)
            file["observations/qpos"], file["action"] = random.random((2, STEPS, 14), np.float32)


class _Steps:
    """Each worker opens the files once, and keeps the joints and actions in memory."""

    def __init__(self, paths: list[Path], dtype: str) -> None:
        self._paths, self._dtype = paths, dtype

    @functools.cached_property
    def _episodes(self) -> list[tuple]:
        files = map(h5py.File, self._paths)
        return [(x["observations/qpos"][:], x["action"][:], *map(x.get, CAMERAS)) for x in files]

    def __len__(self) -> int:
        return EPISODES * STEPS

    def __getitem__(self, index: int) -> tuple[np.ndarray, ...]:
        episode, step = divmod(index, STEPS)
        qpos, action, *cameras = self._episodes[episode]
        images = np.empty((len(cameras), 3, *_SIZE[::-1]), self._dtype)
        for image, camera in zip(images, cameras, strict=True):
            image[...] = imagecodecs.jpeg8_decode(camera[step]).transpose(2, 0, 1)
        if self._dtype == "float32":
            images *= np.float32(1 / 255)
        valid = np.arange(HORIZON) < STEPS - step
        actions = np.zeros((HORIZON, action.shape[1]), np.float32)
        actions[valid] = action[step : step + HORIZON]
        return images, qpos[step], actions, valid


def _limit() -> measure.Contender:
    def decode(frames: list[bytes]) -> int:
        out = np.empty((*_SIZE[::-1], 3), np.uint8)
        for frame in frames:
            imagecodecs.jpeg8_decode(frame, out=out)
        return len(frames)

    decode_all = on_all_cores(decode, lambda: _frames() * 4)
    return lambda: decode_all() / len(CAMERAS)
