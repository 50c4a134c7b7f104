"""Tracing a scene on any number of devices."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Self

import numpy as np

from stoker.devices import device as find_device
from stoker.devices.protocol import Device
from stoker.errors import ConfigError, StokerError
from stoker.fields import Array
from stoker.prefetch.pool import usable_cores
from stoker.units import parse_bytes, parse_count
from stoker.volume import viewpoints
from stoker.volume.arguments import parse_probability
from stoker.volume.files.block_files import BlockFiles
from stoker.volume.model import refining
from stoker.volume.model.blocks import MAX_LEVELS, SAVED_KINDS, Block, optical_depth
from stoker.volume.model.refining import Contents
from stoker.volume.photos.pixels import is_masked, per_pixel, require_range
from stoker.volume.photos.sightlines import AnyCamera, Sightlines, sightlines
from stoker.volume.photos.views import View
from stoker.volume.scene import Scene
from stoker.volume.tracing import change, folding
from stoker.volume.tracing.backgrounds import STRAY_DENSITY, Density, parse_background
from stoker.volume.tracing.passes import CameraPasses
from stoker.volume.tracing.rays import Rays
from stoker.volume.tracing.workers import DeviceStats, DeviceWorkers

# Where more of a ray than this meets an unknown background, the scene cannot judge the pixel.
_MOST_VIS_TO_JUDGE = 0.2
# The background's density at a pixel that is known to be empty, for grey and for colour.
_EMPTY_DENSITY = {False: 100.0, True: 10_000.0}


class Tracer:
    """A ray tracer that updates a scene from photographs, and makes images of it.

    Close it, or use it in a `with` block. It does not survive `fork`.

    Args:
        scene: The scene.
        devices: One or several, in any mix, such as `["cuda:0", "opencl:1", "cpu"]`. They get about
            as many cells each.
        memory: How much of the scene's blocks each device keeps, in bytes or as text.
        background: What a ray meets beyond the scene: `"uniform"` (anything), `"black"`, `"white"`,
            `"learned"` (by direction), or a function from an image to its pixels' probability
            densities. By default the one that the scene last learned with, unless that was a
            function, or else `"uniform"`.
        threads: Those of each `"cpu"` device. By default such devices share all cores.
    """

    def __init__(
        self,
        scene: Scene,
        devices: Sequence[str | Device] | str | Device = ("cpu",),
        *,
        memory: int | str = "1GB",
        background: str | Density | None = None,
        threads: int | None = None,
    ) -> None:
        _require(scene, Scene)
        names = [devices] if isinstance(devices, str | Device) else list(devices)
        if not names:
            raise ConfigError('devices must name at least one device, such as "cpu"')
        found = [find_device(name) for name in names]
        hosts = sum(device.kind == "cpu" for device in found)
        if threads is None:
            threads = max(usable_cores() // max(hosts, 1), 1)
        self._scene = scene
        self._background = parse_background(background, scene)
        budget, threads = parse_bytes(memory, "memory"), parse_count(threads, "threads")
        self._workers = DeviceWorkers(scene._files, found, budget, threads)
        self._workers.deal(scene.blocks)
        self._process = os.getpid()
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def pre_vis(self, view: View) -> Rays:
        """How well the scene explains each pixel of a photograph. The scene stays as it is.

        Args:
            view: The photograph, in colour if the scene is.
        """
        self._require_view(view)
        with self._passes(view.camera) as passes:
            photo, behind = self._with_background(view, passes.lines)
            image, tiles = passes.pre_vis(photo)
        traced = list(zip(passes.groups, tiles, strict=True))
        return Rays(passes.lines, image, _norm(image, behind), traced)

    def update(self, view: View) -> None:
        """Revise the density and appearance of each cell that a photograph sees, by Bayes' rule.

        If it is interrupted, it may have reached only some of the blocks.

        Args:
            view: The photograph, in colour if the scene is.
        """
        self._update(view, None)

    def render(self, camera: AnyCamera) -> Array:
        """The expected picture, as float32 from 0 to 1: (height, width), in colour with RGB last.

        Args:
            camera: Where to look from, of any of the three kinds.
        """
        return self._render(camera)[0]

    def depth(self, camera: AnyCamera) -> Array:
        """The expected distance along each pixel's ray, as float32 (height, width).

        A ray that passes through counts as stopping where it leaves, and one that misses as 0.

        Args:
            camera: Where to look from, of any of the three kinds.
        """
        return self._depth_moments(camera)[0].astype(np.float32)

    def depth_variance(self, camera: AnyCamera) -> Array:
        """The variance of the distance that `depth` gives.

        Args:
            camera: Where to look from, of any of the three kinds.
        """
        mean, square = self._depth_moments(camera)
        variance: Array = (square - mean**2).clip(min=0)
        return variance.astype(np.float32)

    def change(self, view: View, *, weighted: bool = False, forgive_edges: bool = False) -> Array:
        """For each pixel of a photograph, from 0 to 1, how surprising it is.

        The score is 1 / (1 + p), where p is the density of the pixel's value. A masked pixel gets
        0; with a `"uniform"` background, so does one whose ray passes through by more than a fifth.

        Args:
            view: The photograph, in colour if the scene is.
            weighted: Whether to lower the score where the scene is unsure of its own picture.
            forgive_edges: Whether, on an edge, any value between those of its neighbours counts
                as likely, and neighbours share their scores. Outlines then seldom look new.
        """
        self._require_view(view)
        photo = self._photo(view)
        if forgive_edges or weighted:
            expected = self.render(view.camera)
        density, vis = self._explain(view)
        if forgive_edges:
            score = change.score(density, photo, expected)
        else:
            score = ~is_masked(photo) / (1 + density)
        if weighted:
            sure = View(view.name, view.camera, expected, colour=self._scene.colour)
            confidence, _ = self._explain(sure)
            score *= confidence / (1 + confidence)
        if self._background.name == "uniform":
            score[vis > _MOST_VIS_TO_JUDGE] = 0
        return score.astype(np.float32)

    def refine(self, threshold: float = 0.3) -> int:
        """Split dense leaves in eight, once, and return how many were split.

        Args:
            threshold: The opacity above which a leaf is split, if its block allows another level.
        """
        return self._refine(threshold, MAX_LEVELS)

    def merge(self, threshold: float = 0.3) -> int:
        """Join thin leaves, eight into one, and return how often that was done.

        Args:
            threshold: The opacity under which all eight must be.
        """
        limit = _optical_depth(threshold)
        return self._reshape(lambda block, contents: refining.merge(block, contents, limit))

    def stats(self) -> list[DeviceStats]:
        """Each device's time spent computing and transferring, and the bytes that it moved."""
        return self._workers.stats()

    def close(self) -> None:
        """Hand all changes back to the scene, free the devices and stop the threads."""
        if self._closed or self._process != os.getpid():
            return
        with self._scene._lock:
            self._closed = True
            try:
                for cache in self._workers.caches:
                    cache.clear()
            finally:
                self._workers.close()

    def _depth_moments(self, camera: AnyCamera) -> tuple[Array, Array]:
        with self._passes(camera) as passes:
            mean, vis, square, leaving = np.moveaxis(passes.depth(), -1, 0)
        return mean + vis * leaving, square + vis * leaving**2

    def _update(self, view: View, solid: Array | None) -> None:
        """`solid` marks pixels that are known not to be background."""
        self._require_view(view)
        with self._passes(view.camera) as passes:
            photo, behind = self._with_background(view, passes.lines)
            if solid is not None:
                behind = np.where(solid, STRAY_DENSITY, 1) * behind
            known = ~is_masked(photo)
            image = passes.update(photo, lambda image: known * _norm(image, behind))
            self._background.learn(passes.lines, view, image, behind)
            self._background.note_in(self._scene)
            viewpoints.note(self._scene, passes.lines)

    def _render(self, camera: AnyCamera) -> tuple[Array, Array]:
        """The picture, and each ray's chance of passing through the scene."""
        with self._passes(camera) as passes:
            image, backdrop = passes.render(), self._background.picture(passes.lines)
        return folding.over_backdrop(image, backdrop), image[..., 1]

    def _photo(self, view: View) -> Array:
        """The image that `render` should give for a view."""
        if view.alpha is None:
            return view.image
        lines = sightlines(view.camera, self._scene.lower, self._scene.upper)
        return self._with_background(view, lines)[0]

    def _explain(self, view: View) -> tuple[Array, Array]:
        """The density of each pixel, under the scene and any known background; and its vis."""
        with self._passes(view.camera) as passes:
            photo, behind = self._with_background(view, passes.lines)
            image = passes.explain(photo)
        return _norm(image, 0.0 if self._background.name == "uniform" else behind), image[..., 1]

    def _with_background(self, view: View, lines: Sightlines) -> tuple[Array, Array]:
        """The photograph with the background in its empty pixels, and that one's densities."""
        if view.alpha is None:
            return view.image, self._background.density(lines, view.image)
        empty = 1 - view.alpha
        photo = view.image + per_pixel(empty, view.image) * self._background.picture(lines)
        behind = STRAY_DENSITY**view.alpha * _EMPTY_DENSITY[self._scene.colour] ** empty
        return np.where(view.image < 0, -1, photo.clip(max=1)).astype(np.float32), behind

    def _require_view(self, view: View) -> None:
        _require(view, View)
        require_range(view.image, view.name)  # It may have been painted on since it was made.
        if view.colour != self._scene.colour:
            kinds = "grey", "in colour"
            raise ConfigError(
                f"view {view.name} is {kinds[view.colour]}, but the scene is "
                f"{kinds[self._scene.colour]}; give both the same colour="
            )

    def _refine(self, threshold: float, levels: int) -> int:
        limit = _optical_depth(threshold)
        return self._reshape(lambda block, cells: refining.refine(block, cells, limit, levels))

    def _reshape(self, reshape: Callable[[Block, Contents], tuple[Contents, int]]) -> int:
        """Replace each block's contents, if the count that comes with them is not 0."""
        total = 0
        with self._holding() as files:
            for cache in self._workers.caches:
                cache.clear()
            for block in self._scene.blocks:
                before = {kind: files.read(block, kind) for kind in SAVED_KINDS}
                after, count = reshape(block, before)
                if count:
                    files.write(block, after)
                total += count
            self._workers.deal(self._scene.blocks)
        return total

    @contextlib.contextmanager
    def _passes(self, camera: AnyCamera) -> Iterator[CameraPasses]:
        lines = sightlines(camera, self._scene.lower, self._scene.upper)
        with self._holding() as files:
            yield CameraPasses(self._workers, files, self._scene._partition, lines)

    @contextlib.contextmanager
    def _holding(self) -> Iterator[BlockFiles]:
        if self._process != os.getpid():
            raise StokerError("this tracer was made before a fork; open the scene again here")
        with self._scene._lock:
            if self._closed:
                raise StokerError("this tracer is closed")
            with self._scene._held_by(self._workers.caches) as files:
                yield files


def _optical_depth(threshold: float) -> float:
    return optical_depth(parse_probability(threshold, "threshold"))


def _norm(image: Array, behind: Array | float) -> Array:
    return image[..., 0] + image[..., 1] * behind


def _require(value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise ConfigError(f"a {kind.__name__} is needed here, not a {type(value).__name__}")
