"""A user's program. A release runs it to store its work, and both it and today's code go on.

tests/loader/order/version_1 pins the order of samples. This adds what depends on the machine, and
so cannot be a fixture: decoded JPEG, resizing, random values, a device and a scene's arithmetic.
"""

import itertools
import json
import pickle
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

import stoker
from stoker import transforms as T
from stoker import volume

FINISH = [T.ToFloat(), T.Normalize((0.5, 0.4, 0.3), (0.2, 0.3, 0.4))]
COLOURS = [
    T.RandomApply([T.ColorJitter(0.4, 0.4, 0.4, 0.1)], p=0.8),
    T.RandomGrayscale(0.3),
    T.GaussianBlur(3),
    T.GaussianNoise(),
    T.RandomErasing(),
]
CROP = [T.RandomCrop(16, padding=4, padding_mode="reflect"), T.RandomHorizontalFlip()]


def add_seeds(batch, seeds):
    return batch + (seeds % 7).astype(batch.dtype).reshape(-1, 1, 1, 1)


def rows(transform, **options):
    return stoker.Loader(stoker.HDF5("rows.h5"), 8, shuffle=True, transform=transform, **options)


def photos(*steps):
    source = stoker.ImageFolder("photos")
    return stoker.Loader(source, 4, shuffle=True, seed=3, transform={"image": list(steps)})


LOADERS = {
    "streamed, with a mask": lambda: rows(
        {("image", "mask"): CROP, "image": FINISH}, memory="330KB", shard=(1, 2)
    ),
    "random colours": lambda: rows({"image": [*COLOURS, *FINISH]}, last="pad", seed=5),
    "a function with seeds": lambda: rows({"image": [T.Map(add_seeds), T.RandomVerticalFlip()]}),
    "on a device": lambda: rows({"image": [*CROP, *COLOURS, *FINISH]}, device="opencl"),
    "JPEG for training": lambda: photos(T.RandomResizedCrop(24), T.RandomHorizontalFlip(), *FINISH),
    "JPEG for testing": lambda: photos(T.Resize(32), T.CenterCrop(24)),
    "Caffe": lambda: stoker.Loader.from_caffe("net.prototxt"),
}


def write_inputs():
    random = np.random.default_rng(0)
    with h5py.File("rows.h5", "w") as file:
        for name, shape in (("image", (3, 16, 16)), ("mask", (16, 16))):
            values = random.integers(256, size=(601, *shape), dtype=np.uint8)
            file.create_dataset(name, data=values, chunks=(2, *shape), compression="gzip")
    Path("rows.txt").write_text("rows.h5\n")
    Path("net.prototxt").write_text(
        'layer { type: "HDF5Data" top: "image" '
        'hdf5_data_param { source: "rows.txt" batch_size: 7 shuffle: true } }'
    )
    for number in range(22):
        path = Path("photos", "ab"[number % 2], f"{number}.jpg")
        path.parent.mkdir(parents=True, exist_ok=True)
        picture = Image.fromarray(random.integers(256, size=(12, 12, 3), dtype=np.uint8))
        picture.resize((40 + 13 * number, 200 - 5 * number)).save(path)


def take(loader, count):
    """Up to `count` batches of the current epoch, on the host."""
    return [
        {name: np.array(x.get() if hasattr(x, "get") else x) for name, x in batch.items()}
        for batch in itertools.islice(loader, count)
    ]


def store_checkpoint(name):
    with LOADERS[name]() as loader:
        loader.set_epoch(1)
        take(loader, 2)
        Path(f"{name}.json").write_text(json.dumps(loader.state_dict()))


def resume(name):
    """The rest of the epoch, and the start of the next."""
    with LOADERS[name]() as loader:
        loader.load_state_dict(json.loads(Path(f"{name}.json").read_text()))
        batches = take(loader, 80)
        loader.set_epoch(3)
        return batches + take(loader, 2)


def view(angle):
    down, across = np.indices((30, 40)) + 0.5
    photo = (0.4 + down / 60) * (np.hypot(down - 15, across - 20) < 8)
    eye = 4 * np.cos(angle), 4 * np.sin(angle), 0.5
    return volume.View(str(angle), volume.Camera.look_at(eye, (0, 0, 0), 40, 30, fov=30), photo)


def store_scene():
    scene = volume.Scene.create((-1, -1, -1), (1, 1, 1), cell=0.2, blocks=(2, 1, 2))
    scene.metadata["note"] = "größer"
    with volume.Tracer(scene, background="black") as tracer:
        for _ in range(2):
            tracer.refine()
            for angle in range(12):
                tracer.update(view(angle))
    scene.save("scene")


def reopen_scene():
    """What the scene holds and shows, and what it shows after more work."""
    scene, new = volume.Scene.open("scene"), view(0.5)
    found = {"note": scene.metadata["note"]}
    for name in ("centre", "side", "density", "intensity"):
        found[name] = np.concatenate([getattr(scene.leaves(x), name) for x in scene.blocks])
    with volume.Tracer(scene, background="black") as tracer:
        found |= {"render": tracer.render(new.camera), "depth": tracer.depth(new.camera)}
        found |= {"change": tracer.change(new), "weighted": tracer.change(new, weighted=True)}
        found |= {"variance": tracer.depth_variance(new.camera), "norm": tracer.pre_vis(new).norm}
        found["split"] = tracer.refine()
        tracer.update(new)
        return found | {"joined": tracer.merge(), "next render": tracer.render(new.camera)}


if __name__ == "__main__":
    write_inputs()
    for name in LOADERS:
        store_checkpoint(name)
    store_scene()
    results = {name: resume(name) for name in LOADERS}
    results |= {"scene": reopen_scene(), "package": stoker.__file__}
    Path("results.pickle").write_bytes(pickle.dumps(results))
