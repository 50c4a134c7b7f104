"""Boxes and key points beside torchvision's."""

import numpy as np
import pytest
import torch
from scipy import stats
from torchvision import tv_tensors
from torchvision.transforms import v2

import stoker
from stoker import transforms as T
from tests.transforms.targets.painted import BOXES, batches, painted_source

# The points are the boxes' corners, and those of dropped boxes are compared too.
pytestmark = pytest.mark.filterwarnings("ignore:'points' has a row for each box")
SIZE = (50, 60)
STORED = np.array([[10, 10, 40, 36], [30.5, 30, 58, 48], [0, 40, 8, 48], [1, 2, 5, 7.25]], "f4")
POINTS = STORED.reshape(4, 2, 2)
# Each is made by either library, and draws nothing.
PIPELINES = {
    "flips": lambda x: [x.RandomHorizontalFlip(1), x.RandomVerticalFlip(1)],
    "crop": lambda x: [x.CenterCrop((31, 70)), x.Pad((1, 2, 3, 4))],
    "resize": lambda x: [x.Resize(33), x.RandomHorizontalFlip(1), x.CenterCrop(25)],
    "turn": lambda x: [x.RandomRotation((25, 25), center=(20, 30))],
    "expand": lambda x: [x.RandomRotation((-70, -70), expand=True)],
    "affine": lambda x: [x.RandomAffine((10, 10), scale=(1.3, 1.3), shear=(5, 5, -8, -8))],
    "jitter": lambda x: [x.ScaleJitter((80, 80), (0.5, 0.5)), x.CenterCrop(26)],
}


def ours(steps, boxes=STORED, format="XYXY", count=1):
    fields = {"image": np.zeros((1, *SIZE), "u1"), "boxes": boxes, "points": POINTS}
    fields["labels"] = np.arange(len(boxes))
    source = stoker.Arrays({name: np.stack([x] * count) for name, x in fields.items()})
    key = ("image", T.BoundingBoxes("boxes", format, "labels"), T.KeyPoints("points"))
    with stoker.Loader(source, count, transform={key: steps}) as loader:
        return next(iter(loader))


def sample(boxes=STORED, format="XYXY"):
    return {
        "image": tv_tensors.Image(torch.zeros(1, *SIZE, dtype=torch.uint8)),
        "boxes": tv_tensors.BoundingBoxes(boxes, format=format, canvas_size=SIZE),
        "labels": torch.arange(len(boxes)),
    }


@pytest.mark.parametrize("format", ["XYXY", "XYWH", "CXCYWH"])
@pytest.mark.parametrize("name", PIPELINES)
def test_they_land_in_the_same_places(name, format):
    stored = v2.ConvertBoundingBoxFormat(format)(sample())["boxes"].numpy()
    steps = v2.Compose(PIPELINES[name](v2))
    theirs = v2.SanitizeBoundingBoxes()(steps(sample(stored, format)))
    batch = ours(PIPELINES[name](T), stored, tv_tensors.BoundingBoxFormat(format))
    # torchvision centres an expanded image on its canvas, but not its boxes.
    size, tolerance = batch["boxes_size"][0], 0.5 if name == "expand" else 1e-3
    assert batch["labels"][0, :size].tolist() == theirs["labels"].tolist()
    np.testing.assert_allclose(batch["boxes"][0, :size], theirs["boxes"], atol=tolerance)
    _, points = steps(sample()["image"], tv_tensors.KeyPoints(POINTS, canvas_size=SIZE))
    np.testing.assert_allclose(batch["points"][0], points, atol=tolerance)


def test_ssds_pipeline_is_translated_whole():
    fill = {tv_tensors.Image: (123.0, 117.0, 104.0), "others": 0}
    theirs = [v2.ToImage(), v2.RandomZoomOut(fill, (1, 2)), v2.RandomIoUCrop(0.5)]
    theirs += [v2.ClampBoundingBoxes(), v2.SanitizeBoundingBoxes(), v2.CenterCrop(40)]
    source, _ = painted_source("fixed")
    own = [T.RandomZoomOut((123, 117, 104), (1, 2)), T.RandomIoUCrop(0.5), T.CenterCrop(40)]
    found, expected = (
        batches(source, {("image", BOXES): x}, 12)[0]
        for x in (T.from_torchvision(v2.Compose(theirs)), own)
    )
    np.testing.assert_equal(dict(found), dict(expected))
    assert found["boxes_size"].sum() > 6


def test_iou_crops_are_distributed_alike():
    torch.manual_seed(0)
    count, crop, given = 1000, v2.RandomIoUCrop(), list(sample().values())[:2]
    whole = {"left": 0, "top": 0, "height": SIZE[0], "width": SIZE[1]}
    drawn = [whole | crop.make_params(given) for _ in range(count)]
    kept = [int(x.get("is_within_crop_area", torch.ones(4)).sum()) for x in drawn]
    theirs = np.c_[[[x[name] for name in whole] for x in drawn], kept]
    batch = ours([T.RandomIoUCrop(), T.PadTo(SIZE)], count=count)
    found = np.c_[POINTS[0, 0] - batch["points"][:, 0, 0], batch["image_size"], batch["boxes_size"]]
    for a, b in zip(found.T, theirs.T, strict=True):
        assert stats.ks_2samp(a, b).pvalue > 0.01
