import numpy as np
import pytest

import stoker
from stoker import transforms as T
from tests.transforms.targets.painted import BOXES, batches, encoded, paint, painted_source

CROP = T.RandomIoUCrop(sampler_options=[0.0, 0.3])
WHOLE = T.PadTo((72, 72))


def windows(batch):
    """Each sample with its padding cut off."""
    for k, (height, width) in enumerate(batch["image_size"]):
        size = batch["boxes_size"][k]
        yield batch["image"][k, :, :height, :width], batch["boxes"][k, :size], batch["classes"][k]


@pytest.mark.parametrize("kind", ["dense", "mixed"])
@pytest.mark.parametrize(
    "steps",
    [
        [CROP],
        [T.RandomHorizontalFlip(), CROP, T.RandomVerticalFlip()],
        [T.RandomApply([CROP])],
        [T.RandomChoice([CROP, T.RandomHorizontalFlip(1)])],
        [T.RandomIoUCrop(0.8), T.RandomIoUCrop(0.7)],
    ],
)
def test_boxes_frame_their_objects_in_the_crop(kind, steps):
    source, start = painted_source(kind, 24)
    (batch,) = batches(source, {("image", BOXES): [*start, *steps, WHOLE]}, 24)
    (whole,) = batches(source, {("image", BOXES): [*start, WHOLE]}, 24)
    is_cropped = (batch["image_size"] != whole["image_size"]).any(axis=1)
    assert is_cropped.sum() > 4 and not is_cropped[::4].any()
    assert ((batch["boxes_size"] > 0) == (whole["boxes_size"] > 0)).all()
    for image, boxes, classes in windows(batch):
        for (left, top, right, bottom), number in zip(boxes.astype(int), classes, strict=False):
            expected = np.zeros(image.shape[1:], bool)
            expected[top:bottom, left:right] = True
            np.testing.assert_array_equal(image[number - 1] > 127, expected)


def test_a_crop_overlaps_a_box_and_keeps_those_centred_in_it():
    count, stored = 64, np.array([[10, 10, 40, 36], [30, 30, 58, 48], [0, 40, 8, 48]], "f4")
    places = np.indices((50, 60), np.uint8)
    source = stoker.Arrays(
        {
            "image": np.tile(places, (count, 1, 1, 1)),
            "mask": np.tile(places[1], (count, 1, 1)),
            "boxes": np.tile(stored, (count, 1, 1)),
            "classes": np.tile([1, 2, 3], (count, 1)),
            "points": np.zeros((count, 2)),
        }
    )
    key = (T.KeyPoints("points"), T.Mask("mask"), "image", BOXES)
    (batch,) = batches(source, {key: [T.RandomIoUCrop(sampler_options=[0.4]), WHOLE]}, count)
    np.testing.assert_array_equal(batch["mask"], batch["image"][:, 1])
    np.testing.assert_array_equal(-batch["points"], batch["image"][:, ::-1, 0, 0])
    for image, boxes, classes in windows(batch):
        start, end = image[::-1, 0, 0].astype(int), image[::-1, -1, -1].astype(int) + 1
        centres = (stored[:, :2] + stored[:, 2:]) / 2
        is_kept = ((start < centres) & (centres < end)).all(axis=1)
        assert classes[: len(boxes)].tolist() == (np.flatnonzero(is_kept) + 1).tolist()
        shared = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
        areas = (stored[:, 2:] - stored[:, :2]).prod(axis=1)[is_kept] + (end - start).prod()
        assert (shared / (areas - shared)).max() >= 0.4
        assert 0.5 <= image.shape[2] / image.shape[1] <= 2


def test_an_encoded_mask_gets_the_crop_of_its_photo():
    masks = [encoded(x, "PNG") for x in paint(12)[0]]
    source, _ = painted_source("JPEG", mask=np.array(masks, object))
    steps = [T.Decode("STORED"), CROP, T.CenterCrop(72)]
    (batch,) = batches(source, {(T.Mask("mask"), "image", BOXES): steps}, 12)
    np.testing.assert_array_equal(batch["image"] > 127, batch["mask"] > 127)
    (whole,) = batches(source, {"image": [T.Decode(), T.CenterCrop(72)]}, 12)
    assert (batch["image"] > 127).sum() < (whole["image"] > 127).sum()


@pytest.mark.parametrize("size", [1, 12])
def test_a_device_gets_the_same_crops(compute_device, size):
    """Alone in its batch, the first sample gives boxes of (1, 0, 4)."""
    source, _ = painted_source("fixed")
    transform = {("image", BOXES): [CROP, T.CenterCrop(32), T.RandomHorizontalFlip()]}
    found, expected = (batches(source, transform, size, device=x) for x in (compute_device, "cpu"))
    for ours, host in zip(found, expected, strict=True):
        np.testing.assert_equal({name: x.get() for name, x in ours.items()}, dict(host))


def test_an_overlap_that_cannot_be_reached_leaves_the_image_whole():
    source, _ = painted_source("dense")
    crop = T.RandomIoUCrop(0.9, sampler_options=[0.99])
    (batch,) = batches(source, {("image", BOXES): [crop, WHOLE]}, 12)
    assert (batch["image_size"] == (48, 56)).all()


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        ({"image": [CROP, WHOLE]}, "needs one field of boxes"),
        ({("image", BOXES): [CROP]}, "get random sizes"),
        ({("image", BOXES): [T.RandomApply([CROP, T.Resize((48, 56))])]}, "must come after"),
    ],
)
def test_what_cannot_work_is_refused(transform, message):
    with pytest.raises(stoker.ConfigError, match=message):
        batches(painted_source("dense")[0], transform)
