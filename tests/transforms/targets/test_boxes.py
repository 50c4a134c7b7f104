import io

import h5py
import numpy as np
import pytest
from PIL import Image

import stoker
from stoker import transforms as T
from tests.transforms.targets.painted import (
    BOXES,
    assert_shown,
    batches,
    encoded,
    padded,
    paint,
    painted_source,
)

FLIPS = [T.RandomHorizontalFlip(), T.RandomVerticalFlip()]
CENTRE = T.CenterCrop(32)
SHORTEST = T.RandomShortestSize([36, 40])
# The box around a warped one that is partly outside is larger than what the image shows.
ROOM, WHOLE = T.Pad(30), T.CenterCrop(132)
# Each with how far a box may be from what the image shows.
PIPELINES = {
    "crop": ([*FLIPS, T.RandomCrop((30, 26), padding=(1, 2, 3, 4)), T.RandomFlip(2)], 0),
    "grown": ([T.RandomCrop(60, pad_if_needed=True), T.CenterCrop((33, 70))], 0),
    "centre": ([T.CenterCrop(31), T.PadTo((40, 44)), *FLIPS], 0),
    "resize": ([*FLIPS, T.Resize(36, max_size=50), T.CenterCrop(32), T.Resize((40, 20))], 1.2),
    "box": ([FLIPS[0], T.RandomResizedCrop(32, (0.3, 1)), FLIPS[1]], 1),
    "choice": ([T.RandomChoice(FLIPS), T.RandomApply(FLIPS), T.CenterCrop(40)], 0),
    "border": ([T.Pad((1, 2, 3, 4)), T.RandomZoomOut(0, (1, 1.5)), T.CenterCrop(70)], 0),
    "jitter": ([T.ScaleJitter((40, 40), (0.8, 1.3)), FLIPS[0], T.PadTo(56)], 1),
    "sizes": ([T.RandomChoice([T.RandomResize(30, 40), T.RandomShortestSize([36])]), CENTRE], 1),
    "detr": ([T.RandomChoice([SHORTEST, [T.Resize(50), T.RandomCrop(40), SHORTEST]]), CENTRE], 1.5),
    "crops": ([T.RandomChoice([T.RandomResizedCrop(32, (0.5, 1)), [T.Resize(36), CENTRE]])], 1),
    "turn": ([ROOM, T.RandomAffine(90, (0.1, 0.1), shear=10), WHOLE], 1.5),
    "expand": ([T.RandomApply([T.RandomRotation(40, expand=True)]), WHOLE], 1.5),
    "perspective": ([ROOM, T.RandomChoice([T.RandomPerspective(0.3), FLIPS[0]]), WHOLE], 1.5),
    "apply": ([T.CenterCrop(40), T.RandomApply([T.RandomCrop(20), T.Resize(40), FLIPS[0]])], 0),
}
IMAGE = np.zeros((2, 3, 10, 20), np.uint8)
FLIP = T.RandomHorizontalFlip(1)


def first(fields, transform, **options):
    source = stoker.Arrays({"image": IMAGE, **fields})
    return batches(source, transform, 2, **options)[0]


@pytest.mark.parametrize("kind", ["dense", "mixed"])
@pytest.mark.parametrize("name", PIPELINES)
def test_boxes_stay_on_what_they_frame(name, kind):
    (source, start), (transforms, tolerance) = painted_source(kind, 24), PIPELINES[name]
    found = batches(source, {("image", BOXES): [*start, *transforms]}, 12)
    assert 12 < sum(assert_shown(batch, tolerance) for batch in found) <= 36


@pytest.mark.parametrize("resident", [False, True])
def test_boxes_follow_images_on_a_device(compute_device, resident):
    source, _ = painted_source("fixed")
    transform = {("image", BOXES): PIPELINES["box"][0]}
    options = {"device": compute_device, "device_memory": "1MB" if resident else 0}
    for ours, host in zip(*(batches(source, transform, **x) for x in (options, {})), strict=True):
        ours = {name: x.get() for name, x in ours.items()}
        assert assert_shown(ours, 1)
        np.testing.assert_array_equal(ours["boxes"], host["boxes"])


def test_a_key_draws_as_its_names_do():
    source = stoker.Arrays({"a": np.arange(640).reshape(32, 4, 5), "b": np.ones((32, 4, 5), "u1")})
    plain, marked = (batches(source, {("a", b): FLIPS}, 32)[0] for b in ("b", T.Mask("b")))
    np.testing.assert_array_equal(plain["a"], marked["a"])


def test_colour_leaves_targets_alone():
    fields = {"mask": np.full((2, 10, 20), 7, np.uint8), "points": np.full((2, 1, 2), 3)}
    fields["boxes"] = np.tile([1, 2, 5, 6], (2, 1, 1))
    key = ("image", T.Mask("mask"), T.BoundingBoxes("boxes"), T.KeyPoints("points"))
    noise = T.RandomChoice([T.GaussianNoise(), [T.RandomFlip(-2, 0), T.GaussianNoise()]])
    batch = first(fields, {key: [T.ToFloat(), T.Normalize(1, 2), noise]})
    assert batch["image"].dtype == np.float32
    for name, values in fields.items():
        np.testing.assert_array_equal(batch[name], values, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
@pytest.mark.parametrize(
    ("format", "stored", "expected"),
    [
        ("XYXY", [2, 0, 8, 4], [7, 0, 11, 4]),
        ("XYWH", [2, 0, 6, 4], [7, 0, 4, 4]),
        ("CXCYWH", [5, 2, 6, 4], [9, 2, 4, 4]),
    ],
)
def test_formats_and_types_are_kept(format, stored, expected, dtype):
    key = ("image", T.BoundingBoxes("boxes", format))
    batch = first({"boxes": np.array([[stored]] * 2, dtype)}, {key: [T.CenterCrop((10, 11)), FLIP]})
    np.testing.assert_array_equal(batch["boxes"][0, 0], np.array(expected, dtype), strict=True)


def test_dropped_boxes_take_all_their_labels_with_them():
    boxes = [np.array([[0, 0, 4, 9], [8, 1, 12, 3], [15, 0, 18, 2], [14, 2, 19, 5]], "f4"), []]
    fields = {
        "boxes": [np.reshape(x, (-1, 4)).astype("f4") for x in boxes],
        "classes": [np.array([1, 2, 3, 4]), np.zeros(0, int)],
        "points": [np.arange(16.0).reshape(4, 2, 2), np.zeros((0, 2, 2))],
        "masks": np.arange(1, 5, dtype="u1").reshape(4, 1, 1) + np.zeros((2, 4, 10, 20), "u1"),
    }
    labelled = T.BoundingBoxes("boxes", labels=["classes", "points", "masks"])
    key = ("image", labelled, T.KeyPoints("points"), T.Mask("masks"))
    batch = first(fields, {key: [T.CenterCrop(10)]})
    assert list(batch) == ["image", *fields, "boxes_size"]
    assert batch["boxes_size"].tolist() == [2, 0]
    assert batch["boxes"].tolist() == [[[3, 1, 7, 3], [9, 2, 10, 5]], [[0] * 4] * 2]
    assert batch["classes"].tolist() == [[2, 4], [0, 0]]
    assert batch["points"][0].tolist() == [[[-1, 5], [1, 7]], [[7, 13], [9, 15]]]
    assert batch["masks"].shape == (2, 4, 10, 10)
    assert batch["masks"][:, :, 0, 0].tolist() == [[2, 4, 0, 0], [0] * 4]


def test_one_box_for_each_sample():
    fields = {"boxes": np.array([[0, 0, 4, 9], [8, 1, 12, 3]]), "classes": np.array([5, 6])}
    batch = first(fields, {("image", BOXES): [T.CenterCrop(10)]})
    assert batch["boxes"].tolist() == [[0] * 4, [3, 1, 7, 3]]
    assert (batch["classes"].tolist(), batch["boxes_size"].tolist()) == ([0, 6], [0, 1])


@pytest.mark.parametrize("fill", [0, -1, np.nan])
def test_common_padding_is_no_box(fill):
    boxes = padded([np.ones((1, 4), "f4") * 2, np.ones((2, 4), "f4") * 3], fill=fill)
    batch = first({"boxes": boxes}, {("image", T.BoundingBoxes("boxes", "XYWH")): [FLIP]})
    assert batch["boxes_size"].tolist() == [1, 2]
    assert batch["boxes"][0].tolist() == [[16, 2, 2, 2], [0] * 4, [0] * 4]


def test_a_stored_count_is_obeyed_and_brought_up_to_date():
    boxes = np.array([[[0, 0, 4, 9], [8, 1, 12, 3], [9, 9, 1, 1]], [[8, 1, 12, 3]] * 3], "f4")
    fields = {"boxes_size": np.array([2, 2], "i2"), "boxes": boxes, "classes": np.ones((2, 3), int)}
    batch = first(fields, {("image", BOXES): [T.CenterCrop(10)]})
    np.testing.assert_array_equal(batch["boxes_size"], np.array([1, 2], "i2"), strict=True)
    assert batch["classes"].tolist() == [[1, 0, 0], [1, 1, 0]]


@pytest.mark.parametrize(
    ("before", "after", "width"),
    [
        ([], [{"boxes": T.PadTo(5)}], 5),
        ([], [{("boxes", "classes"): T.PadTo("longest", multiple=4)}], 4),
        ([{("boxes", "classes"): T.PadTo(5, fill=9)}], [], 5),
        ([{"boxes": T.ToFloat()}], [{"classes": T.Map(lambda x: x)}, T.MapBatch(dict)], None),
        ([{("boxes", "classes"): T.PadTo("longest")}, T.MapBatch(dict)], [], 3),
        ([T.MapBatch(dict)], [], None),
    ],
)
def test_other_steps_come_before_and_after(before, after, width):
    source, _ = painted_source("fixed")
    steps = [*before, {("image", BOXES): FLIPS}, {("image", BOXES): T.RandomCrop(30)}, *after]
    for batch in batches(source, steps):
        assert assert_shown(batch, 0)
        assert batch["boxes"].shape[1] == (width or batch["boxes_size"].max())
        assert batch["classes"].shape == batch["boxes"].shape[:2]


def test_images_as_arrays_of_many_sizes():
    dataset = list(zip(*paint(), strict=True))
    source = stoker.from_dataset(dataset, ["image", "boxes", "classes"])
    for batch in batches(source, {("image", BOXES): [*FLIPS, T.PadTo("longest")]}):
        assert assert_shown(batch, 0)


@pytest.mark.parametrize("layout", ["offsets", "a file each", "npy"])
def test_ragged_boxes_as_files_hold_them(tmp_path, layout):
    images, boxes, classes = (x[1:] for x in paint(4, (48, 56)))
    if layout == "offsets":
        with h5py.File(tmp_path / "all.h5", "w") as file:
            file["image"], file["starts"] = images, np.cumsum([0, *map(len, boxes)])
            file["boxes"], file["classes"] = np.concatenate(boxes), np.concatenate(classes)
        offsets = {"boxes": "starts", "classes": "starts"}
        source = stoker.HDF5(tmp_path / "all.h5", ["image", *offsets], offsets=offsets)
    else:
        fields = {"image": images, "boxes": boxes, "classes": classes}
        for name, arrays in fields.items():
            for k, values in enumerate(arrays):
                np.save(tmp_path / f"{k}.{name}.npy", values)
                with h5py.File(tmp_path / f"{k}.h5", "a") as file:
                    file[name] = values
        source = (
            stoker.Files({name: str(tmp_path / f"*.{name}.npy") for name in fields})
            if layout == "npy"
            else stoker.HDF5(str(tmp_path / "*.h5"), list(fields), sample_axis=None)
        )
    found = batches(source, {("image", BOXES): [*FLIPS, T.CenterCrop(60)]}, 2)
    assert sum(assert_shown(batch, 0) for batch in found) == 6


def test_boxes_for_each_frame_of_a_window():
    source, _ = painted_source("fixed")
    for batch in batches(source.windows(3), {("image", BOXES): PIPELINES["crop"][0][:3]}, 5):
        assert batch["boxes_size"].shape == (5, 3)
        assert assert_shown({name: np.concatenate(x) for name, x in batch.items()}, 0)


def test_threads_and_batch_size_change_nothing():
    source, start = painted_source("JPEG")
    transform = {("image", BOXES): [*start, *PIPELINES["box"][0]], "boxes": T.PadTo(3)}
    one, many = batches(source, transform, 1, threads=1), batches(source, transform, 12, threads=4)
    for name in ("boxes", "classes", "boxes_size"):
        np.testing.assert_array_equal(np.concatenate([x[name] for x in one]), many[0][name])


def test_boxes_lie_on_the_upright_photo():
    images, boxes, classes = paint(4)
    files = []
    for image in images:
        exif, stream = Image.Exif(), io.BytesIO()
        exif[0x0112] = 6
        lying = Image.fromarray(image.transpose(1, 2, 0)).transpose(Image.Transpose.ROTATE_90)
        lying.save(stream, "JPEG", quality=100, subsampling=0, exif=exif)
        files.append(stream.getvalue())
    source = stoker.Arrays({"image": np.array(files, object), "boxes": boxes, "classes": classes})
    (batch,) = batches(source, {("image", BOXES): [T.Decode(), FLIP, T.CenterCrop(72)]}, 4)
    assert assert_shown(batch, 0) == 6


def test_key_points_show_the_same_pixels():
    random = np.random.default_rng(0)
    images = random.integers(1, 255, (8, 1, 20, 24), np.uint8)
    points = [random.integers(0, 20, (k, 2)).astype("f4") for k in range(8)]
    points[7][0] = np.nan
    source = stoker.Arrays({"image": images, "points": points})
    transform = {("image", T.KeyPoints("points")): [*FLIPS, T.RandomCrop((26, 30), padding=6)]}
    (batch,) = batches(source, transform, 8)
    assert batch["points_size"].tolist() == list(range(8))
    assert np.isnan(batch["points"][7, 0]).all()
    for k in range(7):
        (x, y), (new_x, new_y) = points[k].astype(int).T, batch["points"][k, :k].astype(int).T
        np.testing.assert_array_equal(batch["image"][k, 0, new_y, new_x], images[k, 0, y, x])
        assert not batch["points"][k, k:].any()


def test_key_points_follow_an_elastic_warp():
    places = np.indices((40, 48), np.float32)[::-1] + 0.5
    points = np.random.default_rng(0).uniform(10, 30, (4, 8, 2))
    source = stoker.Arrays({"image": np.stack([places] * 4), "points": points})
    (batch,) = batches(source, {("image", T.KeyPoints("points")): T.ElasticTransform(100, 6)}, 4)
    assert np.abs(batch["points"] - points).mean() > 1
    for image, moved, before in zip(batch["image"], batch["points"], points, strict=True):
        x, y = moved.astype(int).T
        assert np.abs(image[:, y, x].T - before).mean() < 0.6


def test_the_padding_of_counted_key_points_stays_zero():
    fields = {"points": np.full((2, 2, 2), 4.0), "points_size": np.array([1, 2])}
    batch = first(fields, {("image", T.KeyPoints("points")): [FLIP]})
    assert batch["points"].tolist() == [[[15, 4], [0, 0]], [[15, 4], [15, 4]]]


def test_damage_fails_only_its_own_sample():
    images, boxes, classes = paint(8)
    files = [encoded(x, "JPEG") for x in images]
    files[3], classes[5], boxes[6][1, 2] = files[3][:40], classes[7], -5
    source = stoker.Arrays({"image": np.array(files, object), "boxes": boxes, "classes": classes})
    transform = {("image", BOXES): [T.Decode(), T.Resize(40), T.CenterCrop(40)]}
    (batch,) = batches(source, transform, 8, on_error="mask")
    assert np.flatnonzero(~batch["_valid"]).tolist() == [3, 5, 6]
    assert assert_shown(batch, 1)
    with pytest.raises(stoker.DataError, match="'classes': it has 3 rows for 1 boxes"):
        batches(source.subset([0, 1, 5]), transform, 3)
    with pytest.raises(stoker.DataError, match="is no box of format 'XYXY'"):
        batches(source.subset([0, 1, 6]), transform, 3)


SOUND = {"boxes": np.tile([1, 2, 5, 6], (2, 3, 1)), "classes": np.ones((2, 3), int)}


@pytest.mark.parametrize(
    ("fields", "transform", "message"),
    [
        ({}, {("image", BOXES): T.Map(np.flip)}, "cannot tell where it moves"),
        ({}, {("image", BOXES): T.RandomApply([FLIP, T.Map(np.flip)])}, "cannot tell where"),
        ({}, {("image", BOXES): T.RandomChoice([FLIP, T.Map(np.flip)])}, "cannot tell where"),
        ({}, {("image", BOXES): [T.ChannelsLast(), T.RandomFlip(1)]}, "cannot tell where"),
        ({}, {("image", BOXES): T.RandomQuarterTurn3D()}, "cannot tell where"),
        ({}, {("image", BOXES): T.RandAugment()}, "cannot tell where"),
        ({}, {BOXES: FLIP}, "needs its image in the key"),
        ({}, {("image", T.KeyPoints("boxes")): FLIP}, r"shape \(points, 2\)"),
        ({}, {("image", T.BoundingBoxes("boxes", labels="x")): FLIP}, "transform names 'x'"),
        ({"classes": np.ones((2, 2))}, {("image", BOXES): FLIP}, "a row of one shape for each"),
        ({"boxes_size": np.ones((2, 2))}, {("image", BOXES): FLIP}, "must count the rows"),
        ({"boxes": SOUND["boxes"].astype("u1")}, {("image", BOXES): T.Resize(999)}, "cannot hold"),
        (
            {},
            [{("image", BOXES): FLIP, "boxes": T.ToFloat()}, {("image", BOXES): FLIP}],
            "before or after",
        ),
    ],
)
def test_what_cannot_work_is_refused(fields, transform, message):
    with pytest.raises(stoker.ConfigError, match=message):
        first(SOUND | fields, transform)


@pytest.mark.parametrize(
    ("fields", "transform", "message"),
    [
        ({}, {("image", BOXES): FLIP, "image": T.Resize(5)}, "moves 'image', but not Bounding"),
        ({"boxes": SOUND["boxes"] / 10}, {("image", BOXES): FLIP}, "it takes pixels"),
        ({}, {T.Mask("classes"): T.ToFloat()}, "leaves masks alone"),
        ({}, {("image", "boxes"): T.Resize((8, 8))}, "treats 'boxes' as an image"),
    ],
)
def test_likely_mistakes_get_a_warning(fields, transform, message):
    with pytest.warns(UserWarning, match=message):
        first(SOUND | fields, transform)


@pytest.mark.parametrize(
    "alone",
    [
        T.RandomVerticalFlip(),
        T.RandomCrop(8),
        T.RandomResizedCrop(8),
        T.RandomApply([T.RandomRotation(9)]),
        T.RandomChoice([T.RandomInvert(), T.RandAugment()]),
        [T.RandomAffine3D(9), T.RandomElastic3D()],
    ],
    ids=repr,
)
@pytest.mark.parametrize("target", [T.Mask("mask"), BOXES], ids=["mask", "boxes"])
def test_an_image_that_moves_without_its_target_gets_a_warning(alone, target):
    source = stoker.Arrays({"image": IMAGE, "mask": IMAGE[:, 0], **SOUND})
    with pytest.warns(UserWarning, match="moves 'image', but not"):
        stoker.Loader(source, 2, transform={("image", target): FLIP, "image": alone})


def test_a_mask_may_have_another_size_and_no_colour():
    alone = [T.RandomFlip(0), T.RandomErasing(), T.CenterCrop((10, 10))]
    batch = first({"mask": IMAGE[:, 0]}, {("image", T.Mask("mask")): FLIP, "image": alone})
    assert batch["image"].shape[-1] == 10 and batch["mask"].shape[-1] == 20


@pytest.mark.parametrize("kind", ["dense", "fixed"])
def test_labels_that_the_key_does_not_name_get_a_warning(kind):
    others = {"tokens": [np.arange(k % 3 + 1) for k in range(12)], "size": np.ones((12, 2))}
    source, _ = painted_source(kind, **others)
    with pytest.warns(UserWarning, match=r"'classes' has a row for each box.*labels=\['classes'"):
        stoker.Loader(source, 2, transform={("image", T.BoundingBoxes("boxes")): FLIP})
    stoker.Loader(source, 2, transform={("image", BOXES): FLIP})


@pytest.mark.parametrize(
    ("target", "shape"), [(T.Mask("more"), (3, 10, 20)), (T.KeyPoints("more"), (3, 17, 2))]
)
def test_each_objects_mask_or_points_must_be_labels_too(target, shape):
    with pytest.warns(UserWarning, match=r"labels=\['classes', 'more'\]"):
        first(SOUND | {"more": np.full((2, *shape), 2)}, {("image", BOXES, target): FLIP})


@pytest.mark.parametrize("output", ["numpy", "torch"])
def test_a_whole_batch_may_have_no_boxes(output):
    source, _ = painted_source("fixed")
    transform = {("image", BOXES): [T.RandomIoUCrop(), T.CenterCrop(32)]}
    (batch,) = batches(source.subset([0, 4, 8]), transform, 3, output=output)
    assert batch["boxes"].shape == (3, 0, 4) and batch["classes"].shape == (3, 0)
    assert batch["boxes_size"].tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    "arguments", [(1,), ("b", "XYXYXYXY"), ("b", 3), ("b", "XYXY", "b"), ("b", "XYXY", [1])]
)
def test_bad_arguments(arguments):
    with pytest.raises(stoker.ConfigError):
        T.BoundingBoxes(*arguments)


def test_boxes_and_labels_may_be_lists_as_json_gives_them():
    boxes, classes = [[[1, 2, 5.5, 6], [0, 0, 1, 1]], []], [[7, 9], []]
    source = stoker.Arrays({"image": np.ones((2, 3, 8, 8)), "boxes": boxes, "classes": classes})
    (batch,) = batches(source, {("image", BOXES): T.RandomHorizontalFlip(1)}, 2)
    assert batch["boxes"][0].tolist() == [[2.5, 2, 7, 6], [7, 0, 8, 1]]
    np.testing.assert_array_equal(batch["classes"], np.array([[7, 9], [0, 0]]), strict=True)
    assert batch["boxes_size"].tolist() == [2, 0]


def test_sizes_that_are_taken_for_corners_name_their_format():
    with pytest.raises(stoker.DataError, match="give BoundingBoxes 'XYWH'"):
        first(SOUND | {"boxes": SOUND["boxes"][..., ::-1]}, {("image", BOXES): FLIP})
