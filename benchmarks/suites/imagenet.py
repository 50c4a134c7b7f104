"""The ImageNet recipes on the jpeg suite's photos, and the wait for their first batch.

Shuffle, bicubic RandomResizedCrop 224, flip, RandAugment or TrivialAugmentWide, normalise to
float32, erasing, MixUp over 1,000 classes, batch 64. The DataLoader runs twice: on tensors, and on
Pillow's images.
"""

import contextlib
import inspect
from pathlib import Path

import stoker
from benchmarks import measure
from benchmarks.peers import harness
from benchmarks.peers import workloads as w
from benchmarks.suites import jpeg
from benchmarks.threads import epochs
from stoker import transforms as T

# Each workload's policy, and its target as a multiple of the best peer's rate.
_WORKLOADS = {"rand_augment": ("RandAugment", 3), "trivial_augment": ("TrivialAugmentWide", 2.3)}


def make_loader(data: Path, policy: str) -> stoker.Loader:
    crop = T.RandomResizedCrop(w.JPEG_SIDE, w.SCALE, w.RATIO, "bicubic")
    values = [T.ToFloat(), T.Normalize(w.MEAN, w.STD), T.RandomErasing(w.ERASED)]
    steps = [
        {"image": [crop, T.RandomHorizontalFlip(), getattr(T, policy)(), *values]},
        T.MixUp(alpha=w.MIXUP_ALPHA, num_classes=w.IMAGENET_CLASSES),
    ]
    return stoker.Loader(stoker.ImageFolder(data), w.JPEG_BATCH, shuffle=True, transform=steps)


# It leaves out this module's other imports, which a user would not wait for.
_FIRST_BATCH = f"""
import sys, stoker
from pathlib import Path
from stoker import transforms as T
from benchmarks.peers import workloads as w
{inspect.getsource(make_loader)}
next(iter(make_loader(sys.argv[1], "RandAugment")))
print(flush=True)
"""


def run(folder: Path) -> None:
    data = jpeg.write_workload(folder / "jpeg", sorted(jpeg.REAL_PHOTOS.glob("*/*")))
    for workload, (policy, lead) in _WORKLOADS.items():
        with contextlib.ExitStack() as stack:
            others = stack.enter_context(harness.contenders(workload, data, ["torch", "dali"]))
            pillow = stack.enter_context(harness.contenders(f"{workload}_pillow", data, ["torch"]))
            others |= {f"{name}, with Pillow": epoch for name, epoch in pillow.items()}
            loader = stack.enter_context(make_loader(data, policy))
            contenders = {"Stoker": epochs(loader, "image"), **others}
            rates = measure.race(policy, contenders, rounds=3, seconds=1)
        if others:
            best = max(rates[name] for name in others)
            measure.verdict("times the best peer", rates["Stoker"] / best, at_least=lead)
    print("\nSeconds from the start of the process to the first batch with RandAugment")
    measure.first_batch(_FIRST_BATCH, data, folder / "kernels", limits=(12, 2))
