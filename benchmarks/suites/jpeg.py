"""2,000 JPEGs: shuffle, RandomResizedCrop 224, flip, normalise to float32, batch 64.

First photos of 500 x 375 at quality 90, as files and as ragged rows of one HDF5 file. Then
the real photos in ../shared/data as they are.
"""

import itertools
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

import h5py
import imagecodecs
import numpy as np
from PIL import Image, ImageOps

import stoker
from benchmarks import measure
from benchmarks.datasets import CLASSES
from benchmarks.peers import harness
from benchmarks.peers import workloads as w
from benchmarks.threads import epochs, on_all_cores
from stoker import transforms as T

LIMIT = "Limit: whole-image decode"
REAL_PHOTOS = Path(__file__).resolve().parents[3] / "shared" / "data" / "images" / "photos"

_COUNT, _SIZE, QUALITY = 2000, (500, 375), 90
_TIMES, _MEMORY = 10, "1GB"
_LEADS = {"DataLoader": 2, "DALI on CPU": 2, "tf.data": 1.5}
_CROP = T.RandomResizedCrop(w.JPEG_SIDE, w.SCALE, w.RATIO)
TRANSFORMS = [_CROP, T.RandomHorizontalFlip(), T.ToFloat(), T.Normalize(w.MEAN, w.STD)]


def make_loader(data: Path, **options: object) -> stoker.Loader:
    source = stoker.open(data)
    steps = TRANSFORMS if data.is_dir() else [T.Decode(), *TRANSFORMS]
    return stoker.Loader(source, w.JPEG_BATCH, shuffle=True, transform={"image": steps}, **options)


def run(folder: Path) -> None:
    real = sorted(REAL_PHOTOS.glob("*/*"))
    rates = race("jpeg", write_workload(folder / "jpeg", real))
    for name in _LEADS.keys() & rates.keys():
        measure.verdict(f"times {name}", rates["Stoker"] / rates[name], at_least=_LEADS[name])
    _race_rows(folder / "jpeg" / "classes", folder / "rows.h5")
    if not real:
        print(f"{REAL_PHOTOS} is missing, so those photos were generated, and no real ones follow")
        return
    race("real photos", repeat(real, folder / "real"))
    _report_quality(real)


def race(title: str, data: Path, peers: Iterable[str] = tuple(harness.PEERS)) -> dict[str, float]:
    with harness.contenders("jpeg", data, peers) as others, make_loader(data) as loader:
        contenders = {"Stoker": epochs(loader), **others, LIMIT: _limit(data)}
        rates = measure.race(title, contenders, seconds=1)
    measure.verdict("share of the limit", rates["Stoker"] / rates[LIMIT], at_least=0.7)
    if others:
        best = max(rates[name] for name in others)
        measure.verdict("times the best peer", rates["Stoker"] / best, at_least=1.25)
    return rates


def _race_rows(data: Path, path: Path) -> None:
    """The same photos as rows. Ten times as many do not fit `memory`, and so are never kept."""
    files, labels = w.list_photos(data)
    for target, times in ((path, 1), (larger := path.with_stem("more_rows"), _TIMES)):
        with h5py.File(target, "w") as file:
            rows = file.create_dataset("image", (times * len(files),), h5py.vlen_dtype(np.uint8))
            for row in range(len(rows)):
                rows[row] = np.fromfile(files[row % len(files)], np.uint8)
            file["label"] = np.tile(labels, times)
    endless = iter(make_loader(larger, memory=_MEMORY, loop=True))
    contenders = {
        "Stoker, a folder": epochs(make_loader(data)),
        "Stoker, rows that are kept": epochs(make_loader(path)),
        "Stoker, rows beyond memory": lambda: sum(
            len(batch["label"]) for batch in itertools.islice(endless, _COUNT // w.JPEG_BATCH)
        ),
    }
    folder, kept, direct = measure.race("jpeg rows in HDF5", contenders, seconds=1).values()
    measure.verdict("kept, share of the folder's rate", kept / folder, at_least=0.9)
    measure.verdict("beyond memory, share of the folder's rate", direct / folder, at_least=0.9)


def workload_photos(real: Sequence[Path]) -> Iterable[Image.Image]:
    photos = (Image.open(path).convert("RGB") for path in real) if real else generated_photos(100)
    return (ImageOps.fit(photo, _SIZE) for photo in photos)


def write_workload(folder: Path, real: Sequence[Path]) -> Path:
    folder.mkdir()
    files = []
    for number, photo in enumerate(workload_photos(real)):
        files.append(folder / f"{number}.jpg")
        photo.save(files[-1], quality=QUALITY)
    return repeat(files, folder / "classes")


def generated_photos(count: int) -> Iterable[Image.Image]:
    """Detail at every scale, in amounts that give a photo's file size."""
    random = np.random.default_rng(0)
    for _ in range(count):
        pixels = np.full((*_SIZE[::-1], 3), 120.0)
        for cell, strength in ((64, 36), (16, 20), (4, 12), (2, 7), (1, 2)):
            shape = (_SIZE[1] // cell, _SIZE[0] // cell)
            noise = random.normal(0, 1, (*shape, 1)) + random.normal(0, 0.3, (*shape, 3))
            layer = Image.fromarray((128 + strength * noise).clip(0, 255).astype(np.uint8))
            pixels += np.asarray(layer.resize(_SIZE)) - 128.0
        yield Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def repeat(files: Sequence[Path], folder: Path) -> Path:
    for number, file in zip(range(_COUNT), itertools.cycle(files)):
        (folder / str(number % CLASSES)).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / str(number % CLASSES) / f"{number}.jpg")
    return folder


def _limit(data: Path) -> measure.Contender:
    """libjpeg-turbo alone, on files that are in memory already."""
    encoded = [Path(file).read_bytes() for file in w.list_photos(data)[0]]

    def decode(files: Sequence[bytes]) -> int:
        for file in files:
            imagecodecs.jpeg8_decode(file)
        return len(files)

    return on_all_cores(decode, lambda: encoded)


def _report_quality(real: Sequence[Path]) -> None:
    """Against Pillow's decoding and resizing. Small sizes bring in reduced-scale decoding."""
    source, photos = stoker.ImageFolder(REAL_PHOTOS), [Image.open(x).convert("RGB") for x in real]
    for side in (w.JPEG_SIDE, 56, 28):
        (batch,) = stoker.Loader(source, len(source), transform={"image": T.Resize((side, side))})
        expected = np.array(
            [x.resize((side, side), Image.Resampling.BILINEAR) for x in photos], "f8"
        )
        errors = np.square(batch["image"].transpose(0, 2, 3, 1) - expected).mean(axis=(1, 2, 3))
        lowest = 10 * np.log10(255**2 / errors.max())
        measure.verdict(f"lowest PSNR in dB, resized to {side}", lowest, at_least=40)
