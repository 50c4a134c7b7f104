"""Images that show their boxes: channel `c` is white inside the box of class `c + 1`."""

import io

import numpy as np
from PIL import Image

import stoker
from stoker import transforms as T

BOXES = T.BoundingBoxes("boxes", labels="classes")


def paint(count=12, size=None, seed=0):
    """Lists of images, boxes and classes. Samples have 0 to 3 boxes."""
    random, samples = np.random.default_rng(seed), []
    for index in range(count):
        height, width = size or random.integers(40, 72, 2)
        image, boxes = np.zeros((3, height, width), np.uint8), np.zeros((index % 4, 4), np.float32)
        classes = random.permutation(3)[: len(boxes)] + 1
        for box, number in zip(boxes, classes, strict=True):
            across, down = random.integers(10, 24, 2)
            left, top = random.integers(0, [width - across + 1, height - down + 1])
            image[number - 1, top : top + down, left : left + across] = 255
            box[:] = left, top, left + across, top + down
        samples.append((image, boxes, classes))
    return [list(x) for x in zip(*samples, strict=True)]


def encoded(image, kind):
    stream = io.BytesIO()
    options = {"quality": 100, "subsampling": 0} if kind == "JPEG" else {}
    Image.fromarray(image.transpose(1, 2, 0)).save(stream, kind, **options)
    return stream.getvalue()


def padded(arrays, width=3, fill=0):
    dense = np.full((len(arrays), width, *arrays[0].shape[1:]), fill, arrays[0].dtype)
    for place, values in zip(dense, arrays, strict=True):
        place[: len(values)] = values
    return dense


def painted_source(kind, count=12, **more):
    """A source, and the transforms that must come first."""
    images, boxes, classes = paint(count, (48, 56) if kind in ("fixed", "dense") else None)
    if kind == "dense":
        boxes, classes = padded(boxes), padded(classes)
    if kind in ("fixed", "dense"):
        images = np.stack(images)
    else:
        kinds = ["JPEG", "PNG"] if kind == "mixed" else [kind]
        images = [encoded(x, kinds[k % len(kinds)]) for k, x in enumerate(images)]
        images = np.array(images, object)
    source = stoker.Arrays({"image": images, "boxes": boxes, "classes": classes, **more})
    return source, [T.Decode()] if images.dtype == object else []


def extent(plane):
    """The XYXY box around what is white, or None."""
    rows, columns = np.nonzero(plane > 127)
    return (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1) if len(rows) else None


def assert_shown(batch, tolerance):
    """Each box is where the image shows it, and each that it shows is there. Returns how many."""
    fields = (np.asarray(batch[x]) for x in ("image", "boxes", "classes", "boxes_size"))
    for image, boxes, classes, size in zip(*fields, strict=True):
        assert not boxes[size:].any()
        assert not classes[size:].any()
        assert (boxes[:size, 2:] > boxes[:size, :2]).all()
        assert ((boxes >= 0) & (boxes <= np.tile(image.shape[:0:-1], 2))).all()
        by_class = dict(zip(classes[:size].tolist(), boxes, strict=False))
        for number, plane in enumerate(image, 1):
            shown, box = extent(plane), by_class.get(number)
            if shown is None:
                assert box is None or min(box[2:] - box[:2]) <= tolerance
            elif box is None:
                assert min(np.subtract(shown[2:], shown[:2])) <= tolerance
            else:
                np.testing.assert_allclose(box, shown, rtol=0, atol=tolerance)
    return int(np.asarray(batch["boxes_size"]).sum())


def batches(source, transform, size=6, **options):
    with stoker.Loader(source, size, transform=transform, **options) as loader:
        return list(loader)
