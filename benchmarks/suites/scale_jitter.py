"""512 JPEG photos of 500 x 375, each with a grey PNG mask of 21 classes. Nothing is kept decoded.

Shuffle, ScaleJitter to 0.5 to 2 times what fits 512 x 512, a crop of that size with 255 as the
mask's padding, flip, normalise to float32, batch 16.
"""

from pathlib import Path

import numpy as np
from PIL import Image

import stoker
from benchmarks import measure
from benchmarks.peers import harness
from benchmarks.peers import workloads as w
from benchmarks.suites import png
from benchmarks.threads import epochs
from stoker import transforms as T


def run(folder: Path) -> None:
    write_workload(folder)
    contenders = harness.contenders("scale_jitter", folder, ["torch", "dali"])
    with contenders as others, make_loader(folder) as loader:
        rates = measure.race("scale jitter", {"Stoker": epochs(loader, "image"), **others})
        assert not loader.stats().reused_images
    for name in others:
        measure.verdict(f"times {name}", rates["Stoker"] / rates[name], at_least=2)


def write_workload(folder: Path) -> None:
    png.write_workloads(folder)
    for path in (folder / "masks").iterdir():  # DALI would turn a palette's indices into colours.
        Image.fromarray(np.asarray(Image.open(path))).save(path)


def make_loader(folder: Path, **options: object) -> stoker.Loader:
    source = stoker.Files(
        {"image": folder / "images", "mask": folder / "masks"}, mode={"mask": "MASK"}
    )
    steps = [
        T.ScaleJitter((w.JITTER_SIDE,) * 2, w.JITTER_SCALES),
        T.RandomCrop(w.JITTER_SIDE, pad_if_needed=True, fill={"mask": w.IGNORED}),
        T.RandomHorizontalFlip(),
        T.ToFloat(),
        T.Normalize(w.MEAN, w.STD),
    ]
    transform = {("image", T.Mask("mask")): steps}
    return stoker.Loader(source, w.JITTER_BATCH, shuffle=True, transform=transform, **options)
