"""COLMAP's binary models, transforms.json, masks and transparency."""

import dataclasses
import json
import struct

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import stoker
from stoker import volume
from stoker.volume.photos.calibration import read_points
from tests.volume.photos.test_views import CAMERA, GREY, RGB, colmap, middlebury

SHAPE = np.zeros((6, 8), bool)
SHAPE[1:5, 2:6] = True
# At (1, 2, 3), facing along x with z up.
FRAME = {
    "file_path": "./train/a",
    "transform_matrix": [[0, 0, -1, 1], [-1, 0, 0, 2], [0, 1, 0, 3], [0, 0, 0, 1]],
}


def binary(folder, model=4, values=(10, 11, 4, 3, 0.1, 0, 0, 0)):
    """The model that `colmap` writes as text, with two points."""
    path = colmap(folder)
    lens = struct.pack(f"<QIiQQ{len(values)}d", 1, 7, model, 8, 6, *values)
    pose = struct.pack("<QI7dI", 1, 1, 0.5, 0.5, 0.5, 0.5, 1, 2, 3, 7) + b"a b.png\0"
    points = [struct.pack("<Q3d3BdQII", n, n, 5, 6, 0, 0, 0, 0.1, 1, 1, 0) for n in (1, 2)]
    for name, data in {
        "cameras": lens,
        "images": pose + struct.pack("<Qddq", 1, 1.5, 2.5, -1),
        "points3D": struct.pack("<Q", 2) + b"".join(points),
    }.items():
        (path / f"{name}.txt").unlink(missing_ok=True)
        (path / f"{name}.bin").write_bytes(data)
    return path


def transforms(folder, frame=(), name="transforms.json", **settings):
    (folder / "train").mkdir()
    Image.fromarray(RGB).save(folder / "train" / "a.png")
    (folder / name).write_text(json.dumps({**settings, "frames": [FRAME | dict(frame)]}))
    return folder


@pytest.mark.parametrize(
    ("given", "number", "lens"),
    [
        (".", 0, "SIMPLE_PINHOLE 8 6 10 4 3"),
        ("sparse", 1, "PINHOLE 8 6 10 11 4 3"),
        ("sparse/0", 2, "SIMPLE_RADIAL 8 6 10 4 3 0.1"),
        ("sparse/0/cameras.bin", 3, "RADIAL 8 6 10 4 3 0.1 -0.2"),
        (".", 4, "OPENCV 8 6 10 11 4 3 0.1 -0.2 0.01 0.02"),
        (".", 6, "FULL_OPENCV 8 6 10 11 4 3 0.1 -0.2 0.01 0.02 0.3 0.4 0.5 0.6"),
    ],
)
def test_a_binary_model_is_the_same_as_its_text(tmp_path, given, number, lens):
    binary(tmp_path / "b", number, list(map(float, lens.split()[3:])))
    (found,) = volume.read_views(tmp_path / "b" / given)
    (wanted,) = volume.read_views(colmap(tmp_path / "t", f"7 {lens}"))
    assert found.name == wanted.name
    assert np.array_equal(found.image, wanted.image)
    assert all(np.array_equal(getattr(found.camera, x), getattr(wanted.camera, x)) for x in "KRt")
    assert read_points(tmp_path / "b" / given).tolist() == [[1, 5, 6], [2, 5, 6]]


@pytest.mark.parametrize("name", ["cameras.bin", "images.bin", "points3D.bin"])
def test_a_binary_file_of_any_other_length_or_count_is_named(tmp_path, name):
    path = binary(tmp_path) / name
    intact = path.read_bytes()
    cuts = [intact[:length] for length in range(len(intact))]
    for damaged in *cuts, intact + b"\0", b"\xff" * 8 + intact[8:], bytes(8) + intact[8:]:
        path.write_bytes(damaged)
        with pytest.raises(stoker.DataError, match=name):
            read_points(tmp_path), volume.read_views(tmp_path)


@pytest.mark.parametrize(("model", "name"), [(5, "OPENCV_FISHEYE"), (-1, "number -1")])
def test_a_binary_model_with_another_lens(tmp_path, model, name):
    with pytest.raises(stoker.DataError, match=f"{name} is not supported"):
        volume.read_views(binary(tmp_path, model))


def test_the_points_of_colmaps_own_model_have_one_colour_in_all_photographs(shared_data):
    castle = shared_data / "views" / "castle"
    points, views = read_points(castle), volume.read_views(castle, 0.5)[2:6]
    assert (len(points), views[0].name, views[0].image.shape) == (1372, "7102.jpg", (266, 354))
    pixels = [view.camera.project(points).clip(0, (353, 265)).astype(int) for view in views]
    greys = [view.image[at[:, 1], at[:, 0]] for view, at in zip(views, pixels, strict=True)]
    assert np.corrcoef(greys).min() > 0.7


@pytest.mark.parametrize(
    ("frame", "settings"),
    [
        ({}, {"name": "transforms_train.json", "camera_angle_x": 2 * np.arctan(0.4)}),
        ({"file_path": "train\\a.png"}, {"fl_x": 20, "cx": 8, "cy": 6, "w": 16.0, "h": 12.0}),
        ({"fl_x": 10, "fl_y": 10}, {"fl_x": 99, "camera_model": "OPENCV", "k1": 0}),
        ({"transform_matrix": [[0, 0, -2, 1], [-2, 0, 0, 2], [0, 2, 0, 3]]}, {"fl_x": 10}),
        ({"camera_angle_x": 2 * np.arctan(0.4)}, {"fl_x": 99}),
    ],
    ids=["nerf", "instant-ngp", "nerfstudio", "scaled", "own-angle"],
)
def test_transforms(tmp_path, frame, settings):
    (view,) = volume.read_views(transforms(tmp_path, frame, **settings), colour=True)
    # Straight ahead, then to the right, and above.
    assert_allclose(
        view.camera.project([(6, 2, 3), (6, 1, 3), (6, 2, 4)]), [(4, 3), (6, 3), (4, 1)]
    )
    assert_allclose(view.image, RGB / 255, atol=1e-6)


@pytest.mark.parametrize(
    "lens",
    [
        {"k1": -0.2, "k2": 0.1, "p1": 0.02, "p2": 0.03},
        {"distortion_params": [-0.2, 0.1, 0, 0, 0.02, 0.03]},
    ],
)
def test_transforms_have_colmaps_distortion(tmp_path, lens):
    (wanted,) = volume.read_views(colmap(tmp_path, "7 OPENCV 8 6 10 10 4 3 -0.2 0.1 0.02 0.03"))
    (found,) = volume.read_views(transforms(tmp_path, fl_x=10, **lens) / "transforms.json")
    assert_allclose(found.image, wanted.image, atol=1e-6)
    assert abs(found.image - GREY).max() > 0.02


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        ({"fl_x": None}, "frame 0: it has no focal length"),
        ({"fl_x": "wide"}, "frame 0: fl_x must be"),
        ({"camera_angle_y": 40}, "in radians"),
        ({"camera_model": "OPENCV_FISHEYE"}, "OPENCV_FISHEYE is not supported"),
        ({"k4": 0.1}, "with k4 is not supported"),
        ({"latlong": True}, "latlong is not supported"),
        ({"distortion_params": [0.1]}, "distortion_params must be 6"),
        ({"transform_matrix": [[1, 2], [3]]}, "transform_matrix must be 4x4"),
        ({"transform_matrix": np.diag([1, 1, -1, 1]).tolist()}, "not mirror"),
        ({"file_path": 3}, "file_path must be"),
        ({"file_path": "b"}, "the photograph b is not in"),
        ({"mask_path": "m.png"}, r"m\.png of the photograph train/a does not exist"),
        ({"w": 6, "h": 8}, "calibrated for 6x8"),
    ],
)
def test_bad_transforms(tmp_path, frame, cause):
    with pytest.raises(stoker.DataError, match=cause):
        volume.read_views(transforms(tmp_path, frame, fl_x=10))


@pytest.mark.parametrize("text", ["{", "[]", '{"frames": [1]}', '{"frames": []}'])
def test_json_that_is_no_transforms(tmp_path, text):
    (tmp_path / "transforms.json").write_text(text)
    with pytest.raises(stoker.DataError, match=r"transforms\.json"):
        volume.read_views(tmp_path)


@pytest.mark.parametrize(
    ("name", "mask"),
    [
        ("a.png.png", SHAPE),
        ("a.png", np.uint8(255) * SHAPE),
        ("a.tif", np.uint8(SHAPE)),
        ("a.jpg", np.uint8(255) * SHAPE),
        ("a.png", np.dstack([RGB, np.uint8(255) * SHAPE])),
        ("a.png", np.uint8(SHAPE * np.where(GREY > 0.5, 255, 1))),
        ("a.jpg", np.uint8(128) * SHAPE),
        ("a.png", np.uint8(np.where(SHAPE, 208, 0) + np.arange(48).reshape(6, 8))),
        ("a.png", np.uint8(np.dstack([255 * SHAPE] * 3 + [254 + SHAPE]))),
    ],
    ids=["colmap", "white", "ones", "jpeg", "cut-out", "classes", "dim", "soft", "nearly-opaque"],
)
def test_masks_as_people_save_them(tmp_path, name, mask):
    (tmp_path / "masks").mkdir()
    Image.fromarray(mask).save(tmp_path / "masks" / name)
    (view,) = volume.read_views(middlebury(tmp_path), masks=tmp_path / "masks", colour=True)
    assert_allclose(view.image, np.where(SHAPE[..., None], RGB / 255, -1), atol=1e-6)


def test_a_mask_of_another_size_is_named(tmp_path):
    Image.fromarray(SHAPE.T).save(tmp_path / "m.png")
    with pytest.raises(stoker.DataError, match=r"m\.png has 6x8 pixels, but .*a\.png has 8x6"):
        volume.read_views(transforms(tmp_path, {"mask_path": "m.png"}, fl_x=10))


def test_cut_outs_are_told_from_photographs_with_something_masked(tmp_path):
    def read(opaque, scale):
        path = middlebury(tmp_path, photo=np.dstack([RGB, np.uint8(255) * opaque]))
        return volume.read_views(path, scale, transparent="auto")[0]

    cut_out, with_a_hole = read(SHAPE, 0.5), read(~SHAPE, 1)
    assert_allclose(cut_out.alpha, SHAPE.reshape(3, 2, 4, 2).mean(axis=(1, 3)))
    assert_allclose(cut_out.image, (GREY * SHAPE).reshape(3, 2, 4, 2).mean(axis=(1, 3)), atol=1e-6)
    assert with_a_hole.alpha is None
    assert np.array_equal(with_a_hole.image < 0, SHAPE)


def test_one_cut_out_among_whole_photographs_does_not_make_them_cut_outs(tmp_path):
    Image.fromarray(np.dstack([RGB, np.uint8(255) * SHAPE])).save(tmp_path / "b.png")
    path = listing(tmp_path, "train/a.png", "train/a.png", "b.png")
    assert [view.alpha for view in volume.read_views(path, transparent="auto")] == [None] * 3


def test_a_lens_that_masks_the_borders_does_not_hide_a_cut_out(tmp_path):
    cut_out = np.dstack([RGB, np.uint8(255) * SHAPE])
    path = colmap(tmp_path, "7 SIMPLE_RADIAL 8 6 5 4 3 0.6", photo=cut_out)
    (view,) = volume.read_views(path, transparent="auto")
    assert (view.image[:, 0] < 0).all()
    assert np.array_equal(view.alpha, volume.read_views(path, transparent="empty")[0].alpha)


@pytest.mark.parametrize(
    ("names", "meaning", "again"),
    [("ccc", "empty", ""), ("hha", "unknown", ""), ("cchc", "empty", "h"), ("ach", "unknown", "c")],
)
def test_only_photographs_unlike_their_set_are_decoded_twice(
    tmp_path, monkeypatch, names, meaning, again
):
    for name, opaque in ("c", SHAPE), ("h", ~SHAPE), ("a", SHAPE | True):
        Image.fromarray(np.dstack([RGB, np.uint8(255) * opaque])).save(tmp_path / f"{name}.png")
    path = listing(tmp_path, *(f"{name}.png" for name in names))
    wanted = volume.read_views(path, transparent=meaning)
    opened, open_image = [], Image.open
    monkeypatch.setattr(Image, "open", lambda file: opened.append(file.stem) or open_image(file))
    for view, other in zip(volume.read_views(path, transparent="auto"), wanted, strict=True):
        np.testing.assert_equal((view.image, view.alpha), (other.image, other.alpha))
    assert sorted(opened) == sorted(names + again)


def listing(folder, *names):
    frames = [FRAME | {"file_path": str(name)} for name in names]
    (transforms(folder) / "transforms.json").write_text(json.dumps({"fl_x": 9, "frames": frames}))
    return folder


@pytest.mark.parametrize("name", ["../{.name}/train/a.png", "{}/train/a.png", "C:\\x\\y\\a.png"])
def test_named_folders_are_used_wherever_an_entry_points(tmp_path, name):
    for folder, image in ("masks", SHAPE), ("others", 255 - RGB):
        (tmp_path / folder).mkdir()
        Image.fromarray(image).save(tmp_path / folder / "a.png")
    path = listing(tmp_path, name.format(tmp_path))
    (view,) = volume.read_views(path, images=path / "others", masks=path / "masks")
    assert_allclose(view.image, np.where(SHAPE, 1 - GREY, -1), atol=1e-6)


def test_a_photograph_and_a_mask_never_stand_in_for_each_other(tmp_path):
    path = listing(tmp_path, "train/a.png")
    with pytest.raises(stoker.DataError, match="has no mask"):
        volume.read_views(path, masks=path / "train")
    (path / "train" / "a.png").rename(path / "train" / "a.png.png")
    with pytest.raises(stoker.DataError, match=r"a\.png is not in"):
        volume.read_views(path)


@pytest.mark.parametrize("option", ["images", "masks"])
def test_two_cameras_never_share_a_file_by_accident(tmp_path, option):
    path = listing(tmp_path, "left/a.png", "right/a.png")
    for side in "left", "right":
        (path / side).mkdir()
        Image.fromarray(RGB).save(path / side / "a.png")
    with pytest.raises(stoker.DataError, match=r"belong to left/a\.png or to right/a\.png"):
        volume.read_views(path, **{option: path / "train"})


def test_text_comes_before_a_binary_model(tmp_path):
    binary(tmp_path)
    middlebury(tmp_path)
    assert volume.read_views(tmp_path)[0].name == "a.png"


def test_what_is_transparent_may_hold_any_float():
    image = np.dstack([np.where(SHAPE[..., None], RGB / 255, [np.nan, np.inf, 7]), SHAPE])
    assert_allclose(volume.View("", CAMERA, image).image, np.where(SHAPE, GREY, -1), atol=1e-6)


@pytest.mark.parametrize("colour", [False, True])
def test_a_view_is_a_dataclass(colour):
    view = volume.View("a", CAMERA, RGB, colour=colour)
    assert np.array_equal(dataclasses.replace(view, name="b").image, view.image)


def test_missing_points_are_named(tmp_path):
    (binary(tmp_path) / "points3D.bin").unlink()
    with pytest.warns(stoker.StokerWarning, match=r"points3D\.bin is missing"):
        assert not len(read_points(tmp_path))
