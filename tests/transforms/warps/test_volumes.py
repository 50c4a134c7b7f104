"""Warps of volumes, against SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import interpolate, ndimage, stats
from scipy.spatial.transform import Rotation

import stoker
from stoker import transforms as T
from stoker.fields import Field
from stoker.transforms.warps.stage import WarpStage
from tests.transforms.support import apply, load, passes, plan, samples

SHAPE = (11, 18, 21)


def fixed(*values):
    return [(value, value) for value in values]


def coordinates(transforms, count, shape=SHAPE):
    """Where each voxel comes from, or NaN if that is not well inside. Blending keeps a ramp."""
    ramps = np.broadcast_to(np.indices(shape, np.float32), (count, 3, *shape))
    return apply([*transforms, T.RandomAffine3D(0, fill=np.nan)], ramps.copy())


@pytest.mark.parametrize(("interpolation", "order"), [("nearest", 0), ("trilinear", 1)])
@pytest.mark.parametrize(("shape", "size"), [(SHAPE, None), (SHAPE, (6, 9, 24)), ((1, 7, 5), None)])
def test_an_affine_warp_equals_scipys(interpolation, order, shape, size):
    batch, angles, fills = samples((2, *shape), "f4", 2), (17.3, -31.7, 101.9), (-1, 2)
    transform = T.RandomAffine3D(
        fixed(*angles), None, (1.23, 1.23), fixed(7, 0, 0), interpolation, fills, size=size
    )
    shear = np.array([[1, 0, 0], [0, 1, -np.tan(np.radians(7))], [0, 0, 1]])
    inverse = np.linalg.inv(Rotation.from_euler("xyz", angles, True).as_matrix() @ shear * 1.23)
    middle, corner = (np.array(shape) - 1) / 2, np.subtract(shape, size or shape) // 2
    offset = middle + inverse @ (corner - middle)
    found = apply([transform], batch)
    for at in np.ndindex(2, 2):
        expected = ndimage.affine_transform(
            batch[at], inverse, offset, size, order=order, mode="grid-constant", cval=fills[at[1]]
        )
        assert_allclose(found[at], expected, atol=2e-5)


def test_affine_draws_are_uniform_and_independent():
    transform = T.RandomAffine3D([20, (0, 10), 5], (0.1, 0, 0.05), (0.9, 1.3))
    found = coordinates([transform], 300, (9, 9, 9)).astype(float)
    inverse = (found[:, :, [5, 4, 4], [4, 5, 4], [4, 4, 5]]) - found[:, :, 4, 4, 4, None]
    forward = np.linalg.inv(inverse)
    scales = np.cbrt(np.linalg.det(forward))
    angles = Rotation.from_matrix(forward / scales[:, None, None]).as_euler("xyz", True)
    shifts = np.einsum("nij,nj->in", forward, 4 - found[:, :, 4, 4, 4])
    drawn = [*angles.T, scales, shifts[0], shifts[2]]
    bounds = [(-20, 20), (0, 10), (-5, 5), (0.9, 1.3), (-0.9, 0.9), (-0.45, 0.45)]
    for values, (low, high) in zip(drawn, bounds, strict=True):
        assert stats.kstest(values, "uniform", (low, high - low)).pvalue > 1e-3
    assert abs(np.corrcoef(drawn) - np.eye(6)).max() < 0.2
    assert_allclose(shifts[1], 0, atol=1e-4)


def test_an_elastic_warp_is_a_spline_with_uniform_control_points():
    counts, reaches = (4, 5, 6), (0.5, 1, 0)
    moved = coordinates([T.RandomElastic3D(counts, reaches)], 6) - np.indices(SHAPE)
    bases = [
        interpolate.BSpline.design_matrix(
            (np.arange(n) + 0.5) / n * (k - 3), np.arange(-3.0, k + 1), 3
        ).toarray()[1:-1]
        for n, k in zip(SHAPE, counts, strict=True)
    ]
    inner = moved[..., 1:-1, 1:-1, 1:-1]
    points = np.einsum("...zyx,az,by,cx->...abc", inner, *map(np.linalg.pinv, bases), optimize=True)
    rebuilt = np.einsum("...abc,za,yb,xc->...zyx", points, *bases, optimize=True)
    assert_allclose(rebuilt, inner, atol=1e-5)
    assert_allclose(inner[:, 2], 0, atol=1e-5)
    for axis in (0, 1):
        shares = points[:, axis, 1:-1, 1:-1, 1:-1].ravel() / reaches[axis]
        assert stats.kstest(shares, "uniform", (-1, 2)).pvalue > 1e-3


WARPS = [
    T.RandomAffine3D(25, 0.05, (0.8, 1.3), 5, p=0.8),
    T.RandomElastic3D(5, 2, p=0.7),
    T.RandomQuarterTurn3D(),
]


def test_warps_that_follow_each_other_are_one_resampling_which_masks_share():
    shape, key = (11, 18, 18), ("x", T.Mask("gt"))
    stages = plan({key: WARPS}, {"x": Field(shape, "f4"), "gt": Field(shape, "i2")})
    assert [type(x) for name in ("x", "gt") for x in passes(stages[name])] == [WarpStage] * 2
    noise, labels = samples((1, *shape), "f4", 6), samples(shape, "i2", 6)
    ramps = np.broadcast_to(np.indices(shape, np.float32), (6, 3, *shape))
    fill = T.RandomAffine3D(0, fill={"x": np.nan, "gt": -1})
    batch = load({key: [*WARPS, fill]}, {"x": np.concatenate([ramps, noise], 1), "gt": labels})
    for k, (found, mask) in enumerate(zip(batch["x"], batch["gt"], strict=True)):
        inside = ~np.isnan(found[3])
        at = found[:3, inside]
        assert inside.mean() > 0.3
        expected = ndimage.map_coordinates(noise[k, 0], at, order=1, mode="nearest")
        assert_allclose(found[3, inside], expected, atol=2e-5)
        is_clear = (abs(at % 1 - 0.5) > 1e-4).all(axis=0)
        expected = ndimage.map_coordinates(labels[k], at, order=0, mode="nearest")
        assert_array_equal(mask[inside][is_clear], expected[is_clear])
        assert np.isin(mask, [-1, *labels[k].ravel()]).all()
    assert (batch["gt"] == -1).any()


def test_joined_warps_keep_their_order():
    first, second = T.RandomAffine3D(fixed(90, 0, 0)), T.RandomAffine3D(fixed(0, 90, 0))
    batch = samples((5, 5, 5), "f4", 1)
    assert_array_equal(
        apply([first, second], batch), np.rot90(np.rot90(batch, 1, (2, 3)), 1, (3, 1))
    )


def test_a_displacement_turns_and_grows_with_the_warps_after_it_only():
    along_x, turn = T.RandomElastic3D(4, (0, 0, 1)), T.RandomAffine3D(fixed(90, 0, 0), None, (2, 2))
    plain = coordinates([turn], 1, (8, 8, 8))
    before, after = (
        abs(coordinates(order, 4, (8, 8, 8)) - plain).max(axis=(0, 2, 3, 4))
        for order in ([along_x, turn], [turn, along_x])
    )
    assert (before > 0.05).tolist() == [False, False, True]
    assert (after > 0.05).tolist() == [False, True, False]


@pytest.mark.parametrize("axes", [(-2, -1), (-1, -3)])
def test_quarter_turns_move_values_unchanged(axes):
    shape = [2, 3, 3, 3]
    shape[axes[0]] = shape[axes[1]] = 6
    batch = samples(shape, "f4", 200)
    batch[:, 0, 1, 1, 1] = np.nan
    found = apply([T.RandomQuarterTurn3D(axes), T.RandomAffine3D(30, p=0)], batch)
    turned = [np.rot90(batch, k, axes).tobytes() for k in range(4)]
    counts = (
        (
            np.frombuffer(b"".join(turned), "u4").reshape(4, 200, -1)
            == found.view("u4").reshape(200, -1)
        )
        .all(axis=2)
        .sum(axis=1)
    )
    assert counts.sum() == 200 and stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize("dtype", ["f4", "i4"])
def test_devices_agree_with_the_host_to_the_bit(device, dtype):
    batch = samples((2, 9, 18, 18), dtype, 6)
    transforms = [T.RandomApply(WARPS, 0.9), T.RandomAffine3D(10, fill=(3, 4), size=(7, 8, 19))]
    assert_array_equal(apply(transforms, batch, device), apply(transforms, batch))


@pytest.mark.parametrize(
    ("transforms", "message"),
    [
        ([T.RandomQuarterTurn3D()], "axes of one length, not 18 and 21"),
        ([T.RandomAffine3D(5, fill=1), T.RandomElastic3D(fill=2)], "one fill"),
        ([T.RandomAffine3D(5, interpolation="nearest"), T.RandomElastic3D(4, 1, 2)], "one interp"),
        ([T.RandomApply([T.RandomAffine3D(5, size=4)])], "must keep shape"),
        ([T.RandomAffine3D(5, size=2**15)], "at most 2,147,483,647 elements"),
    ],
)
def test_what_cannot_be_done_is_refused(transforms, message):
    with pytest.raises(stoker.ConfigError, match=message):
        plan({"x": transforms}, {"x": Field(SHAPE, "f4")})


def test_fields_of_different_depths_cannot_share_a_warp():
    fields = {"x": Field(SHAPE, "f4"), "z": Field((3, *SHAPE[1:]), "f4")}
    with pytest.raises(stoker.ConfigError, match="cannot share its draws"):
        plan({("x", "z"): [T.RandomAffine3D(5)]}, fields)
