"""Tracing a scene on any number of devices."""

import contextlib
import functools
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
from stoker.volume.arguments import parse_probability
from stoker.volume.files.block_files import BlockFiles
from stoker.volume.model import refining
from stoker.volume.model.blocks import SAVED_KINDS, Block, optical_depth
from stoker.volume.model.refining import Contents
from stoker.volume.photos.cameras import Camera
from stoker.volume.photos.views import View, require_greys
from stoker.volume.scene import Scene
from stoker.volume.tracing import folding
from stoker.volume.tracing.backgrounds import UNIFORM, Density, parse_background
from stoker.volume.tracing.passes import CameraPasses
from stoker.volume.tracing.rays import Rays
from stoker.volume.tracing.workers import DeviceStats, DeviceWorkers

# Where more of a ray than this meets an unknown background, the scene cannot judge the pixel.
_MOST_VIS_TO_JUDGE = 0.2


class Tracer:
    """A ray tracer that updates a scene from photographs, and makes images of it.

    Each of `devices` keeps up to `memory` of the scene's blocks. `background` is what rays see
    beyond the scene: "uniform" (anything), "black", "white", or a function from an array of grey
    values to their probability densities. `threads` is for each "cpu" device; by default they
    share the cores.
    """

    def __init__(
        self,
        scene: Scene,
        devices: Sequence[str | Device] | str | Device = ("cpu",),
        *,
        memory: int | str = "1GB",
        background: str | Density = "uniform",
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
        self._background = parse_background(background)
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
        """How well the scene explains each pixel of a photograph. The scene stays as it is."""
        _require_view(view)
        with self._passes(view.camera) as passes:
            image, tiles = passes.pre_vis(view.image)
        norm = _with_background(self._background.density(view.image), image)
        return Rays(view.camera, image, norm, list(zip(passes.groups, tiles, strict=True)))

    def update(self, view: View) -> None:
        """Revise the density and the appearance of each cell that a photograph sees."""
        _require_view(view)
        norm_of = functools.partial(_with_background, self._background.density(view.image))
        with self._passes(view.camera) as passes:
            passes.update(view.image, norm_of)

    def render(self, camera: Camera) -> Array:
        """The expected grey value of each pixel, as float32."""
        with self._passes(camera) as passes:
            return folding.over_backdrop(passes.render(), self._background.grey)

    def depth(self, camera: Camera) -> Array:
        """The expected distance along each ray, as float32.

        A ray that passes through counts as stopping where it leaves, and one that misses as 0.
        """
        return self._depth_moments(camera)[0].astype(np.float32)

    def depth_variance(self, camera: Camera) -> Array:
        """The variance of that distance."""
        mean, square = self._depth_moments(camera)
        variance: Array = (square - mean**2).clip(min=0)
        return variance.astype(np.float32)

    def change(self, view: View, *, weighted: bool = False) -> Array:
        """For each pixel, from 0 to 1, how surprising it is; 0 where the scene cannot say.

        `weighted` lowers the score where the scene is unsure of its own expected image.
        """
        _require_view(view)
        density, vis = self._explain(view.camera, view.image)
        score: Array = 1 / (1 + density)
        if weighted:
            confidence, _ = self._explain(view.camera, self.render(view.camera))
            score *= confidence / (1 + confidence)
        if self._background is UNIFORM:
            score[vis > _MOST_VIS_TO_JUDGE] = 0
        score[view.image < 0] = 0
        return score.astype(np.float32)

    def refine(self, threshold: float = 0.3) -> int:
        """Split each leaf that is more opaque than `threshold`, and say how many were."""
        return self._reshape(refining.refine, threshold)

    def merge(self, threshold: float = 0.3) -> int:
        """Join eight leaves wherever all are less opaque than `threshold`, and say how often."""
        return self._reshape(refining.merge, threshold)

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

    def _depth_moments(self, camera: Camera) -> tuple[Array, Array]:
        with self._passes(camera) as passes:
            mean, vis, square, leaving = np.moveaxis(passes.depth(), -1, 0)
        return mean + vis * leaving, square + vis * leaving**2

    def _explain(self, camera: Camera, photo: Array) -> tuple[Array, Array]:
        """The density of each pixel, under the scene and any known background; and its vis."""
        behind = 0.0 if self._background is UNIFORM else self._background.density(photo)
        with self._passes(camera) as passes:
            image = passes.explain(photo)
        return _with_background(behind, image), image[..., 1]

    def _reshape(
        self, reshape: Callable[[Block, Contents, float], tuple[Contents, int]], threshold: float
    ) -> int:
        limit = optical_depth(parse_probability(threshold, "threshold"))
        total = 0
        with self._holding() as files:
            for cache in self._workers.caches:
                cache.clear()
            for block in self._scene.blocks:
                before = {kind: files.read(block, kind) for kind in SAVED_KINDS}
                after, count = reshape(block, before, limit)
                if count:
                    files.write(block, after)
                total += count
            self._workers.deal(self._scene.blocks)
        return total

    @contextlib.contextmanager
    def _passes(self, camera: Camera) -> Iterator[CameraPasses]:
        _require(camera, Camera)
        with self._holding() as files:
            yield CameraPasses(self._workers, files, self._scene._partition, camera)

    @contextlib.contextmanager
    def _holding(self) -> Iterator[BlockFiles]:
        if self._process != os.getpid():
            raise StokerError("this tracer was made before a fork; open the scene again here")
        with self._scene._lock:
            if self._closed:
                raise StokerError("this tracer is closed")
            with self._scene._held_by(self._workers.caches) as files:
                yield files


def _with_background(behind: Array | float, image: Array) -> Array:
    return image[..., 0] + image[..., 1] * behind


def _require_view(view: View) -> None:
    _require(view, View)
    require_greys(view.image, view.name)  # It may have been painted on since the view was made.


def _require(value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise ConfigError(f"a {kind.__name__} is needed here, not a {type(value).__name__}")
