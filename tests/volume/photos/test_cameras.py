"""Affine and rational cameras, against projections that share no code with them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import stoker
from stoker import volume
from tests.volume import boxm2
from tests.volume.reference import Reference
from tests.volume.support import close, contents, noise_view, open_blocks

ORIGIN = np.array([-58.6, -34.49, 30.0])
SCALES = np.array([0.02, 0.015, 500])


def terms(lon, lat, h):
    """In the order of RPC00B."""
    squares = [lon * lat, lon * h, lat * h, lon**2, lat**2, h**2]
    cubes = [lat * lon * h, lon**3, lon * lat**2, lon * h**2, lon**2 * lat, lat**3, lat * h**2]
    return np.array([1 + 0 * h, lon, lat, h, *squares, *cubes, lon**2 * h, lat**2 * h, h**3])


def make_rpc(tilt, pixels=2000.0, middle=20.0):
    """North is up, and every term counts."""
    random = np.random.default_rng(0)
    rpc = {"SAMP_OFF": middle, "LINE_OFF": middle, "SAMP_SCALE": pixels, "LINE_SCALE": pixels}
    for name, offset, scale in zip(("LONG", "LAT", "HEIGHT"), ORIGIN, SCALES, strict=True):
        rpc |= {f"{name}_OFF": offset, f"{name}_SCALE": scale}
    for name, linear in ("SAMP", [0, 1, 0.1, tilt[0]]), ("LINE", [0, 0.1, -1, tilt[1]]):
        rpc[f"{name}_NUM_COEFF"] = np.r_[linear, random.normal(0, 0.02, 16)]
        rpc[f"{name}_DEN_COEFF"] = np.r_[1, random.normal(0, 0.01, 19)]
    return rpc


def pixels_of(rpc, places):
    powers = terms(*((places - ORIGIN) / SCALES).T)
    ratios = [
        rpc[f"{n}_NUM_COEFF"] @ powers / (rpc[f"{n}_DEN_COEFF"] @ powers) for n in ("SAMP", "LINE")
    ]
    return np.transpose(ratios) * rpc["SAMP_SCALE"] + rpc["SAMP_OFF"] + 0.5


def east_north_up(places):
    """By the reduced latitude, and by two turns of the globe."""
    a, b = 6378137.0, 6356752.314245
    lon, lat = np.radians(places[:, 0] - ORIGIN[0]), np.radians(np.r_[places[:, 1], ORIGIN[1]])
    height, reduced = np.r_[places[:, 2], ORIGIN[2]], np.arctan(b / a * np.tan(lat))
    out, z = a * np.cos(reduced) + height * np.cos(lat), b * np.sin(reduced) + height * np.sin(lat)
    turned = (out[:-1] * np.cos(lon) - out[-1] + 1j * (z[:-1] - z[-1])) * np.exp(-1j * lat[-1])
    return np.column_stack([out[:-1] * np.sin(lon), turned.imag, turned.real])


@pytest.mark.parametrize(
    "spelled",
    [
        lambda rpc: rpc,
        lambda rpc: {name.lower(): np.array(value).tolist() for name, value in rpc.items()},
        lambda rpc: {name: " ".join(map(str, np.ravel(value))) for name, value in rpc.items()},
    ],
    ids=["numbers", "rasterio", "gdal"],
)
def test_a_rational_camera_projects_as_rpc00b_says(spelled):
    rpc = make_rpc((0.1, -0.2))
    places = ORIGIN + SCALES * np.random.default_rng(1).uniform(-1, 1, (50, 3))
    camera = volume.RationalCamera(spelled(rpc), 40, 40, ORIGIN)
    points, expected = east_north_up(places), pixels_of(rpc, places)
    assert_allclose(camera.project(points), expected, atol=1e-5)
    assert_allclose(camera.resized(20, 10).project(points), expected * (0.5, 0.25), atol=1e-5)


@pytest.mark.parametrize("tilt", [(0.1, -0.2), (0, 0)])
def test_a_satellite_sees_a_cube_where_it_projects(any_device, tmp_path, tilt):
    rpc, places = make_rpc(tilt, middle=50.0), ORIGIN + np.array([(1, 2, 4e4), (-2, -1, 2e5)]) / 1e4
    centres = east_north_up(places)
    cubes = [
        boxm2.uniform_block((1, 1, 1), 6, 10, 1, tuple(centre - 3), id=(number, 0, 0))
        for number, centre in enumerate(centres)
    ]
    camera = volume.RationalCamera(rpc, 100, 100, ORIGIN).resized(400, 400)
    with volume.Tracer(open_blocks(tmp_path, cubes), any_device, background="black") as tracer:
        lit = np.argwhere(tracer.render(camera) > 0.5)[:, ::-1] / 4 + 0.125
    for pixel in pixels_of(rpc, places):
        near = np.linalg.norm(lit - pixel, axis=1) < 10
        assert_allclose(lit[near].mean(axis=0), pixel, atol=0.1)


def test_coefficients_that_give_no_rays_are_refused():
    rpc = make_rpc((0, 0)) | {"LINE_NUM_COEFF": np.eye(20)[0]}
    rpc |= {"LINE_DEN_COEFF": np.eye(20)[0]}
    with (
        volume.Tracer(volume.Scene.create((0, 0, 0), (1, 1, 1), 1)) as tracer,
        pytest.raises(stoker.ConfigError, match="has no rays"),
    ):
        tracer.render(volume.RationalCamera(rpc, 4, 4, ORIGIN))


@pytest.mark.parametrize("layout", ["uneven", "pinwheel"])
@pytest.mark.parametrize("seed", range(3))
def test_affine_images(any_device, tmp_path, layout, seed):
    random = np.random.default_rng(seed)
    right, down = random.normal(0, 0.1, (2, 3))
    forward = np.cross(right, down) / np.linalg.norm(np.cross(right, down))
    corner = 0.5 - 5 * right - 4.5 * down - 9 * forward
    rows, columns = np.indices((9, 10)).reshape(2, -1, 1) + 0.5
    starts = corner + columns * right + rows * down
    # The projection is fitted to the rays, so they do not come from it.
    points = np.vstack([starts, starts + forward])
    fit = np.linalg.lstsq(np.c_[points, np.ones(180)], np.tile(np.c_[columns, rows], (2, 1)))[0]
    camera = volume.AffineCamera(np.vstack([2 * fit.T, (0, 0, 0, 2)]), 10, 9)
    assert_allclose(camera.project(starts + 3 * forward), np.c_[columns, rows], atol=1e-9)

    blocks, view = boxm2.random_blocks(layout, seed), noise_view(camera)
    scene = open_blocks(tmp_path, blocks)
    nearest = np.minimum(scene.lower * forward, scene.upper * forward).sum()
    starts += (nearest - corner @ forward) * forward
    reference = Reference(blocks, camera, starts, np.tile(forward, (90, 1)))
    with volume.Tracer(scene, any_device) as tracer:
        close(tracer.render(camera), reference.render(0.5))
        close(tracer.depth(camera), reference.depth()[0])
        close(tracer.pre_vis(view).pre, reference.pre_vis(view.image)[0])


@pytest.mark.parametrize(
    "camera",
    [
        # Straight down, with every ray on the faces of cells.
        volume.AffineCamera([[1, 0, 0, 6.5], [0, -1, 0, 6.5]], 13, 13),
        volume.RationalCamera(make_rpc((0.2, 0.1), middle=8.0), 16, 16, ORIGIN),
        # Its rays twist, so they cross some planes in both directions.
        volume.RationalCamera(
            make_rpc((0, 0), middle=8.0) | {"SAMP_NUM_COEFF": np.eye(20)[1] + 40 * np.eye(20)[6]},
            16,
            16,
            ORIGIN,
        ),
    ],
    ids=["affine", "rational", "twisted"],
)
def test_updates_do_not_depend_on_the_blocks(camera):
    results = []
    for blocks in (1, 1, 1), (3, 2, 2):
        scene = volume.Scene.create((-6, -6, 0), (6, 6, 8), 1, blocks, opacity=0.2)
        with volume.Tracer(scene) as tracer:
            for seed in range(3):
                tracer.update(noise_view(camera, seed))
            results.append((tracer.render(camera), contents(scene)))
    assert np.mean(results[0][1][:, -1] > 0) > 0.7
    for whole, cut in zip(*results, strict=True):
        assert_allclose(cut, whole, rtol=1e-4, atol=1e-4)


def test_a_pinhole_projects_only_what_is_in_front():
    camera = volume.Camera.look_at((0, -2, 0), (0, 0, 0), 8, 6, fov=90)
    assert_allclose(camera.project([(1, 1, 2), (0, -3, 0)]), [(5, 1), (np.nan, np.nan)])
