"""512 photos of 500 x 375 as PNG, and then as JPEG with a PNG mask of 21 classes each.

Shuffle, RandomResizedCrop 224, flip, normalise to float32, batch 64. A mask follows its photo.
"""

import itertools
from pathlib import Path

from PIL import ImageFilter

import stoker
from benchmarks import measure
from benchmarks.peers import harness
from benchmarks.peers import workloads as w
from benchmarks.suites import jpeg
from benchmarks.threads import epochs
from stoker import transforms as T

_COUNT, _PHOTOS, _CLASSES = 512, 64, 21


def run(folder: Path) -> None:
    write_workloads(folder)
    _race("png", folder / "png", jpeg.make_loader(folder / "png"))
    _race("segmentation", folder, _pairs(folder))


def write_workloads(folder: Path) -> None:
    photos = list(
        itertools.islice(jpeg.workload_photos(sorted(jpeg.REAL_PHOTOS.glob("*/*"))), _PHOTOS)
    )
    for name in ("png/0", "images", "masks"):
        (folder / name).mkdir(parents=True)
    for number, photo in enumerate(photos):
        # Regions of like colour stand for objects.
        mask = photo.filter(ImageFilter.GaussianBlur(12)).quantize(_CLASSES)
        files = {"png/0/{}.png": photo, "images/{}.jpg": photo, "masks/{}.png": mask}
        for pattern, image in files.items():
            image.save(first := folder / pattern.format(number), quality=jpeg.QUALITY, bits=8)
            for copy in range(number + len(photos), _COUNT, len(photos)):
                (folder / pattern.format(copy)).write_bytes(first.read_bytes())


def _pairs(folder: Path) -> stoker.Loader:
    masks = stoker.ImageFolder(folder / "masks", mode="MASK").select({"mask": "image"})
    source = stoker.join([stoker.ImageFolder(folder / "images"), masks])
    crop = T.RandomResizedCrop(w.JPEG_SIDE, w.SCALE, w.RATIO)
    transform = {
        ("image", "mask"): [crop, T.RandomHorizontalFlip()],
        "image": [T.ToFloat(), T.Normalize(w.MEAN, w.STD)],
    }
    return stoker.Loader(source, w.JPEG_BATCH, shuffle=True, transform=transform)


def _race(workload: str, data: Path, loader: stoker.Loader) -> None:
    with harness.contenders(workload, data, ["torch"]) as others, loader:
        rates = measure.race(workload, {"Stoker": epochs(loader, "image"), **others}, seconds=1)
    for name in others:
        measure.verdict(f"times {name}", rates["Stoker"] / rates[name], at_least=1.3)
