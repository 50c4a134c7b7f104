"""Every back end against the independent reference, on random refined scenes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from stoker import volume
from stoker.volume.kernels.launchers import device_source
from stoker.volume.model import appearances
from tests.volume import boxm2
from tests.volume.reference import Reference, surprise
from tests.volume.support import close, noise_view, open_blocks

look_at = volume.Camera.look_at
CAMERAS = {
    "outside": look_at((2.9, -1.7, 2.1), (0.5, 0.5, 0.5), 22, 17, fov=25),
    "inside": look_at((0.61, 0.37, 0.43), (0.1, 0.9, 0.3), 15, 14, fov=140),
    "grazing": look_at((1.27, 0.13, -0.4), (1.2, 0.6, 0.9), 13, 18, fov=100),
}


def dark(grey):
    return 2 * np.exp(-0.5 * (grey / 0.05) ** 2) / (0.05 * np.sqrt(2 * np.pi)) + 0.001


@pytest.mark.parametrize("where", CAMERAS)
@pytest.mark.parametrize("layout", boxm2.LAYOUTS)
def test_images(any_device, tmp_path, layout, where):
    blocks, camera = boxm2.random_blocks(layout), CAMERAS[where]
    reference, view = Reference(blocks, camera), noise_view(camera)
    assert (reference.passes < 0.9).mean() > 0.15
    with volume.Tracer(open_blocks(tmp_path, blocks), any_device) as tracer:
        expected = reference.render(0.5)
        close(tracer.render(camera), expected)
        mean, variance = reference.depth()
        close(tracer.depth(camera), mean)
        close(tracer.depth_variance(camera), variance)

        judged = (view.image >= 0) & (reference.passes.reshape(mean.shape) <= 0.2)
        score = judged * surprise(reference.explain(view.image), view.image, expected)
        sureness = reference.explain(expected)
        close(tracer.change(view, forgive_edges=True), score, within=1e-5)
        score = judged / (1 + reference.explain(view.image))
        close(tracer.change(view), score, within=1e-5)
        close(tracer.change(view, weighted=True), score * sureness / (1 + sureness), within=1e-5)

        rays = tracer.pre_vis(view)
    pre, vis = reference.pre_vis(view.image)
    close(rays.pre, pre)
    close(rays.vis, vis)
    close(rays.norm, pre + vis)
    for number, block in enumerate(blocks):
        own = (reference.owner == number) & (reference.length > 1e-9)
        entry = np.where(own, reference.near, np.inf).min(axis=1, keepdims=True)
        nearer = reference.pre_vis(view.image, only=reference.near < entry - 1e-12)
        meets = own.any(axis=1).reshape(pre.shape)
        for actual, wanted in zip(rays.prefix(block.id), nearer, strict=True):
            close(actual[meets], wanted[meets])


@pytest.mark.parametrize(
    ("layout", "where", "bits", "background"),
    [
        ("single", "outside", 8, "uniform"),
        ("uneven", "outside", 16, "black"),
        ("uneven", "inside", 8, "black"),
        ("pinwheel", "inside", 16, "uniform"),
        ("pinwheel", "grazing", 16, "black"),
    ],
)
def test_update(any_device, tmp_path, layout, where, bits, background):
    blocks, view = boxm2.random_blocks(layout, seed=1, bits=bits), noise_view(CAMERAS[where])
    density = dark if background == "black" else np.ones_like
    expected = Reference(blocks, view.camera).update(view.image, density)
    scene = open_blocks(tmp_path / "before", blocks)
    with volume.Tracer(scene, any_device, background=background) as tracer:
        tracer.update(view)
    scene.save(tmp_path / "after")
    for actual, wanted in zip(boxm2.read(tmp_path / "after"), expected, strict=True):
        assert_allclose(actual.alpha, wanted.alpha, rtol=1e-4)
        # A value may fall on either side of a rounding boundary, but rarely does.
        assert_allclose(actual.mixtures.astype(int), wanted.mixtures, atol=1)
        assert np.mean(actual.mixtures != wanted.mixtures) < 0.01
        assert_allclose(actual.counts.astype(int), wanted.counts, atol=1)
        assert np.array_equal(actual.counts[:, :3], wanted.counts[:, :3])
    assert sum(np.sum(a.alpha != b.alpha) for a, b in zip(blocks, expected, strict=True)) > 100


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.sampled_from(sorted(boxm2.LAYOUTS)))
def test_any_camera(any_device, tmp_path_factory, seed, layout):
    random = np.random.default_rng(seed)
    eye = 0.5 + random.normal(size=3) * random.choice([0.3, 1, 30])
    size, fov = random.integers(1, 11, 2), 160 / max(np.linalg.norm(eye - 0.5), 1) ** 1.3
    camera = look_at(eye, random.random(3), *size, up=random.normal(size=3), fov=fov)
    blocks = boxm2.random_blocks(layout, seed)
    with volume.Tracer(open_blocks(tmp_path_factory.mktemp("any"), blocks), any_device) as tracer:
        close(tracer.render(camera), Reference(blocks, camera).render(0.5))


@pytest.mark.parametrize("appearance", [appearances.GREY, appearances.COLOUR], ids=lambda x: x.name)
def test_every_kernel_compiles_as_cuda(compile_as_cuda, appearance):
    ptx = compile_as_cuda(*device_source(appearance))
    kernels = "clear observe compare pre_vis bayes revise render explain depth"
    assert all(f".entry {name}(" in ptx for name in kernels.split())
