"""Learn to find objects from augmented JPEGs and their boxes, on generated photos."""

import json
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import stoker
from stoker import transforms as T

SIDE = 96
COLOURS = [(200, 60, 50), (60, 190, 70), (50, 80, 210)]  # Of the classes 1, 2 and 3.
KEY = ("image", T.BoundingBoxes("boxes", "XYWH", labels="classes"))
AUGMENT = [
    T.RandomZoomOut(fill=128, side_range=(1, 2)),
    T.RandomIoUCrop(),
    T.RandomHorizontalFlip(),
    T.Resize((SIDE, SIDE)),
    T.ToFloat(),
]


def write_photos(folder: Path) -> None:
    """Photos of different sizes with up to three objects, and annotations as COCO has them."""
    random, images, annotations = np.random.default_rng(0), [], []
    for number in range(80):
        height, width = random.integers(100, 160, 2)
        pixels = random.integers(100, 156, (height, width, 3), np.uint8)
        for place, kind in enumerate(random.permutation(3)[: number % 4].tolist()):
            across, down = random.integers(20, 32), random.integers(20, 60)
            left, top = place * width // 3, random.integers(height - down)
            pixels[top : top + down, left : left + across] = COLOURS[kind]
            box = [float(x) for x in (left, top, across, down)]
            annotations.append({"image_id": number, "bbox": box, "category_id": kind + 1})
        images.append({"id": number, "file_name": f"{number}.jpg"})
        Image.fromarray(pixels).save(folder / f"{number}.jpg", quality=95)
    (folder / "instances.json").write_text(
        json.dumps({"images": images, "annotations": annotations})
    )


def open_coco(folder: Path) -> stoker.Source:
    coco = json.loads((folder / "instances.json").read_text())
    objects = {image["id"]: [] for image in coco["images"]}
    for annotation in coco["annotations"]:
        objects[annotation["image_id"]].append(annotation)
    boxes = [np.array([x["bbox"] for x in xs], "f4").reshape(-1, 4) for xs in objects.values()]
    classes = [np.array([x["category_id"] for x in xs], int) for xs in objects.values()]
    photos = stoker.Files({"image": [folder / image["file_name"] for image in coco["images"]]})
    return stoker.join([photos, stoker.Arrays({"boxes": boxes, "classes": classes})])


def inside(box: np.ndarray) -> np.ndarray:
    """Whether each pixel's centre is in an XYWH box."""
    x, y = (abs(np.arange(SIDE) + 0.5 - box[k] - box[k + 2] / 2) < box[k + 2] / 2 for k in (0, 1))
    return y[:, None] & x


def samples(loader: stoker.Loader):
    """Each image with its objects. `boxes_size` tells them from the zeros that follow."""
    for batch in loader:
        fields = (batch[name] for name in ("image", "boxes", "classes", "boxes_size"))
        for image, boxes, classes, size in zip(*fields, strict=True):
            yield image, zip(boxes[:size], classes[:size], strict=True)


def learn_colours(train: stoker.Source) -> np.ndarray:
    """The mean colour of the background, and of each class's boxes."""
    loader = stoker.Loader(train, 16, shuffle=True, transform={KEY: AUGMENT})
    sums, counts = np.zeros((4, 3)), np.zeros((4, 1))
    for image, objects in samples(loader):
        truth = np.zeros((SIDE, SIDE), int)
        for box, kind in objects:
            truth[inside(box)] = kind
        for kind in range(4):
            sums[kind] += image[:, truth == kind].sum(axis=1)
            counts[kind] += (truth == kind).sum()
    return sums / counts


def detect(image: np.ndarray, colours: np.ndarray, kind: int) -> np.ndarray:
    """The XYWH box around the pixels that are nearest to the colour of one class."""
    nearest = np.square(image - colours[:, :, None, None]).sum(axis=1).argmin(axis=0)
    places = np.argwhere(nearest == kind)[:, ::-1]
    return np.r_[places.min(axis=0), np.ptp(places, axis=0) + 1] if len(places) else np.zeros(4)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_photos(Path(folder))
        train, test = open_coco(Path(folder)).split([0.8, 0.2])
        colours, overlaps = learn_colours(train), []
        for image, objects in samples(stoker.Loader(test, 16, transform={KEY: AUGMENT[-2:]})):
            for box, kind in objects:
                truth, found = inside(box), inside(detect(image, colours, kind))
                overlaps.append([(truth & found).sum() / (truth | found).sum(), truth.mean()])
    error, whole = 1 - np.mean(overlaps, axis=0)
    print(f"one less the overlap with held-out boxes: {error:.3f}; whole images give {whole:.3f}")


if __name__ == "__main__":
    main()
