"""Middlebury's and COLMAP's camera files, and their photographs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import stoker
from stoker import volume
from tests.volume.support import middlebury_line

CAMERA = volume.Camera.look_at((3, 1, 2), (0, 0, 0), 8, 6)
RGB = np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8)
GREY = RGB @ [0.2125, 0.7154, 0.0721] / 255
LINE = middlebury_line("a.png", CAMERA)
POSE = "1 0.5 0.5 0.5 0.5 1 2 3 7 a b.png"


def middlebury(folder, text=f"1\n{LINE}\n", photo=RGB):
    Image.fromarray(photo).save(folder / "a.png")
    (folder / "x_par.txt").write_bytes(text.encode())
    return folder / "x_par.txt"


def colmap(folder, camera="7 PINHOLE 8 6 10 11 4 3", poses=f"{POSE}\n1.5 2.5 -1\n", photo=RGB):
    model = folder / "sparse" / "0"
    model.mkdir(parents=True)
    (folder / "images").mkdir()
    Image.fromarray(photo).save(folder / "images" / "a b.png")
    (model / "cameras.txt").write_text(f"# Cameras\n{camera}\n")
    (model / "images.txt").write_text(f"# Images\n{poses}")
    return model


@pytest.mark.parametrize(
    "text",
    [
        f"1\n{LINE}\n",
        f"\ufeff1\r\n\r\n{LINE}  \r\n\r\n",
        f"My cameras\n# name K R t\n1\n{LINE}",
        LINE.replace(" ", "\t"),
        "1;;;\n" + LINE.replace(" ", ";"),
        "1\n" + LINE.replace(" ", ", "),
    ],
)
def test_a_parameter_file_as_people_save_it(tmp_path, text):
    (view,) = volume.read_views(middlebury(tmp_path, text))
    assert middlebury_line(view.name, view.camera) == LINE
    assert view.image.dtype == np.float32
    assert_allclose(view.image, GREY, atol=1e-6)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"2\n{LINE}\n", "announces 2 photographs, but lists 1"),
        (f"1\n{LINE} 5\n", "line 2: expected an image name, then 21"),
        (f"1\n{LINE.rsplit(' ', 1)[0]}\n", "line 2: expected 21 numbers"),
        (f"1\n{LINE.rsplit(' ', 1)[0]} nan\n", "line 2: 'nan'"),
        ("1\na.png " + LINE[6:].replace(".", ","), "line 2: .*decimal points"),
        (f"1\nb{LINE}", "ba.png is not in"),
        ("", "no line with an image name"),
    ],
)
def test_a_bad_parameter_file(tmp_path, text, cause):
    with pytest.raises(stoker.DataError, match=cause):
        volume.read_views(middlebury(tmp_path, text))


def test_scaling_averages_pixels_and_keeps_their_rays(tmp_path):
    (view,) = volume.read_views(middlebury(tmp_path).parent, scale=0.5)
    assert_allclose(view.image, GREY.reshape(3, 2, 4, 2).mean(axis=(1, 3)), atol=1e-6)
    assert_allclose(view.camera.K, np.diag([0.5, 0.5, 1]) @ CAMERA.K)


def test_16_bits_keep_their_range_and_transparency_masks(tmp_path):
    (view,) = volume.read_views(middlebury(tmp_path, photo=np.rint(GREY * 65535).astype("u2")))
    assert_allclose(view.image, GREY, atol=1e-5)
    opaque = GREY > 0.4
    (view,) = volume.read_views(
        middlebury(tmp_path, photo=np.dstack([RGB, np.uint8(255) * opaque]))
    )
    assert_allclose(view.image, np.where(opaque, GREY, -1), atol=1e-6)


def test_a_damaged_photograph(tmp_path):
    path = middlebury(tmp_path)
    (tmp_path / "a.png").write_bytes((tmp_path / "a.png").read_bytes()[:90])
    with pytest.raises(stoker.DataError, match=r"a\.png"):
        volume.read_views(path)


@pytest.mark.parametrize("given", [".", "sparse", "sparse/0", "sparse/0/images.txt"])
def test_a_colmap_model(tmp_path, given):
    colmap(tmp_path, poses=f"{POSE}\n\n2 1 0 0 0 4 5 6 7 a b.png\n" + "1 2 3 " * 4)
    first, second = volume.read_views(tmp_path / given)
    assert first.name == "a b.png"
    assert_allclose(first.camera.K, [[10, 0, 4], [0, 11, 3], [0, 0, 1]])
    # That quaternion turns x into y, y into z and z into x.
    assert_allclose(first.camera.R, [[0, 0, 1], [1, 0, 0], [0, 1, 0]], atol=1e-12)
    assert_allclose([first.camera.t, second.camera.centre], [(1, 2, 3), (-4, -5, -6)])
    assert_allclose(first.image, GREY, atol=1e-6)


@pytest.mark.parametrize(
    ("lens", "k1", "k2", "p1", "p2"),
    [
        ("SIMPLE_RADIAL 80 60 70 40 30 0.2", 0.2, 0, 0, 0),
        ("RADIAL 80 60 70 40 30 -0.2 0.1", -0.2, 0.1, 0, 0),
        ("OPENCV 80 60 70 70 40 30 0.1 -0.05 0.03 -0.02", 0.1, -0.05, 0.03, -0.02),
    ],
)
def test_distortion_is_corrected(tmp_path, lens, k1, k2, p1, p2):
    def pattern(x, y):
        return 0.5 + 0.4 * np.sin(7 * x) * np.cos(6 * y)

    rows, columns = np.indices((60, 80)) + 0.5
    x, y = u, v = (columns - 40) / 70, (rows - 30) / 70
    for _ in range(50):  # Find the true direction of each distorted pixel.
        r2 = x * x + y * y
        x, y = (
            u - x * (k1 * r2 + k2 * r2**2) - 2 * p1 * x * y - p2 * (r2 + 2 * x * x),
            v - y * (k1 * r2 + k2 * r2**2) - 2 * p2 * x * y - p1 * (r2 + 2 * y * y),
        )
    photo = np.rint(65535 * pattern(x, y)).astype("u2")
    (view,) = volume.read_views(colmap(tmp_path, f"7 {lens}", photo=photo))
    kept = view.image >= 0
    assert kept.mean() > 0.85
    assert kept.all() == (k1 < 0)
    assert np.percentile(abs(view.image - pattern(u, v))[kept], 95) < 0.002
    assert np.percentile(abs(photo / 65535 - pattern(u, v))[kept], 95) > 0.02


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"camera": "7 OPENCV_FISHEYE 8 6 9 9 4 3 .1 0 0 0"}, "OPENCV_FISHEYE is not supported"),
        ({"camera": "7 PINHOLE 8 6 10 11 4 3 0.1"}, "line 2: expected 4 numbers"),
        ({"camera": "8 PINHOLE 8 6 10 11 4 3"}, "has no camera 7"),
        ({"camera": "7 PINHOLE 60 80 10 11 4 3"}, "calibrated for 60x80"),
        ({"poses": POSE.replace("0.5", "2")}, "quaternion"),
        ({"poses": ""}, "lists no photographs"),
    ],
)
def test_a_bad_colmap_model(tmp_path, options, cause):
    with pytest.raises(stoker.DataError, match=cause):
        volume.read_views(colmap(tmp_path, **options))


def test_a_view_takes_pillow_images_and_transparency():
    camera = volume.Camera.look_at((3, 0, 0), (0, 0, 0), 2, 1)
    palette = Image.fromarray(np.array([[0, 1]], np.uint8)).convert("P")
    palette.putpalette([255, 255, 255, 0, 255, 0])
    np.testing.assert_allclose(volume.View("", camera, palette).image, [[1, 0.7154]], atol=1e-6)
    rgba = np.array([[(255, 0, 0, 255), (255, 0, 0, 0)]], np.uint8)
    np.testing.assert_allclose(volume.View("", camera, rgba).image, [[0.2125, -1]], atol=1e-6)


def test_a_16_bit_pgm_keeps_its_levels(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5 2 1 65535 " + np.array([1, 65535], ">u2").tobytes())
    (tmp_path / "a_par.txt").write_text("1\na.pgm" + " 1 0 0 0 1 0 0 0 1" * 2 + " 0 0 0\n")
    np.testing.assert_allclose(volume.read_views(tmp_path)[0].image, [[1 / 65535, 1]], rtol=1e-6)


@pytest.mark.parametrize("paint", [255, np.nan])
@pytest.mark.parametrize("method", ["update", "pre_vis", "change"])
def test_a_view_painted_with_no_grey_is_refused(paint, method):
    view = volume.View("a", volume.Camera.look_at((3, 0, 0), (0, 0, 0), 2, 2), np.zeros((2, 2)))
    view.image[0, 0] = paint
    with (
        volume.Tracer(volume.Scene.create((-1, -1, -1), (1, 1, 1), 1)) as tracer,
        pytest.raises(stoker.ConfigError, match="between 0 and 1"),
    ):
        getattr(tracer, method)(view)
