"""Augment images on a device: python examples/devices.py [opencl:0 | cuda:0]

`stoker devices` lists the names that work on this machine.
"""

import sys

import numpy as np

import stoker
from stoker import transforms as T

device = sys.argv[1] if len(sys.argv) > 1 else "opencl:0"
images = np.random.default_rng(0).integers(256, size=(10_000, 3, 32, 32), dtype=np.uint8)
source = stoker.Arrays({"image": images, "label": np.arange(len(images)) % 10})
augment = [T.RandomCrop(32, padding=4), T.RandomHorizontalFlip(), T.ToFloat()]

for title, device_memory in (("Uploaded for each batch", None), ("Uploaded once", "100MB")):
    with stoker.Loader(
        source,
        batch_size=512,
        shuffle=True,
        transform={"image": augment},
        device=device,
        device_memory=device_memory,
    ) as loader:
        for _epoch in range(3):
            for batch in loader:
                image = batch["image"]  # A pyopencl or CuPy array. Your kernels go here.
        print(f"{title}: the last batch has mean {image.get().mean():.4f}\n{loader.stats()}\n")
