"""A trained network that runs in shaders."""

import itertools
import math
import os
import time
from pathlib import Path
from typing import Any, Self

import numpy as np

from stoker.devices.gl import GLDevice
from stoker.errors import ConfigError, DataError, warn
from stoker.fields import Array
from stoker.textures.arguments import parse_device
from stoker.textures.network import export, inputs, saving
from stoker.textures.network.graph import Convolution, Elementwise, Layer
from stoker.textures.network.importing.calibration import calibrate as find_levels
from stoker.textures.network.importing.reader import OnnxModel
from stoker.textures.network.running.plan import Plan
from stoker.textures.network.running.runner import PlanRunner
from stoker.textures.network.saving import Calibrated
from stoker.textures.rendering.renderer import renderer_of

_BLACK_AND_WHITE = np.array([[[0], [255]]], np.uint8)


class Network:
    """A trained network on a GL device. `from_onnx` and `load` make one, and calling it runs it.

    Its textures are all made at once, and go when it does.
    """

    def __init__(self, calibrated: Calibrated, device: GLDevice) -> None:
        self._calibrated, self._device = calibrated, device
        plan = Plan(calibrated.graph, calibrated.levels, device.max_texture_size)
        self._runner = PlanRunner(device, plan)

    @classmethod
    def from_onnx(
        cls,
        path: str | os.PathLike[str],
        calibrate: Any,
        device: Any = "gles",
        *,
        mean: Any = None,
        std: Any = None,
    ) -> Self:
        """Import a model, and find the range of each of its channels on sample images.

        Args:
            path: An ONNX file with one input and one output.
            calibrate: Some dozens of images like those that the network will see, each as a call
                takes it, or a folder of photographs. Values beyond their ranges and a margin are
                clipped. If the model leaves its size open, the first image fixes it.
            device: `"gl"`, `"gles"`, a GL device, or your own moderngl context.
            mean: That of the model's training, for all channels or for each. With `std`, it lets a
                model of fixed size take photographs, as (pixels / 255 - mean) / std.
            std: That of the model's training, like `mean`.

        Raises:
            ConfigError: The model has a node that cannot run in textures. The message names it.
        """
        model, device = OnnxModel(path), parse_device(device)
        normalisation = inputs.parse_normalisation(mean, std, model.input_shape)
        images = iter(inputs.listed(calibrate))
        first = next(images, None)
        if first is None:
            raise ConfigError("calibrate holds no image")
        first = inputs.as_input(first, model.input_shape, normalisation)
        graph = model.graph(first.shape)
        others = (inputs.as_input(image, first.shape, normalisation) for image in images)
        extremes = normalisation.apply(_BLACK_AND_WHITE) if normalisation else None
        levels = find_levels(graph, itertools.chain([first], others), extremes)
        return cls(Calibrated(graph, levels, normalisation), device)

    @classmethod
    def load(cls, path: str | os.PathLike[str], device: Any = "gles") -> Self:
        """Open what `save` wrote, on any GL device. It needs neither onnx nor images.

        Args:
            path: The file.
            device: `"gl"`, `"gles"`, a GL device, or your own moderngl context.
        """
        return cls(saving.load(Path(path)), parse_device(device))

    def __repr__(self) -> str:
        return f"<Network from {self.input_shape} to {self.output_shape} on {self._device.name}>"

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of the model's input, without the batch axis."""
        return self._calibrated.graph.input_shape

    @property
    def output_shape(self) -> tuple[int, ...]:
        """The shape of the model's output, without the batch axis."""
        return self._calibrated.graph.output_shape

    def __call__(self, image: Any) -> Array:
        """The model's output for one image, as new float32 values without the batch axis.

        Args:
            image: An array of `input_shape`, in the model's units. With `mean` and `std`, also a
                photograph: a path, a Pillow image, or uint8 (height, width, channels). That is
                turned upright, cut to its centre and resized bicubically.

        Raises:
            DataError: The image's values lie far beyond those of the calibration images.
        """
        self._write(image)
        self._runner.run()
        return self._read()

    def profile(self, image: Any) -> list[tuple[str, float]]:
        """Each layer's name and seconds. Unlike a call, it waits for every layer in turn.

        Args:
            image: As a call takes it.
        """
        self(image)  # Drivers compile a shader when it first draws.
        self._write(image)
        layers = self._calibrated.graph.layers
        seconds = [0.0] * len(layers)
        with renderer_of(self._device):
            self._device.context.finish()
            start = time.perf_counter()
            for step in self._runner.steps():
                self._device.context.finish()
                start, earlier = time.perf_counter(), start
                seconds[step.layer] += start - earlier
        return [(layer.name, spent) for layer, spent in zip(layers, seconds, strict=True)]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the calibrated network as one file, for `load`.

        Args:
            path: The file. It replaces any other only once it is whole.
        """
        saving.save(self._calibrated, Path(path))

    def export_glsl(self, folder: str | os.PathLike[str]) -> None:
        """Write the shaders, the weights and `passes.txt`: enough to run it without Python.

        Args:
            folder: Where to write them. It is made if need be.
        """
        export.export(self._calibrated, self._runner.plan, Path(folder))

    def _write(self, image: Any) -> None:
        graph, levels, normalisation = self._calibrated
        values = inputs.as_input(image, graph.input_shape, normalisation)
        shares = levels[0].shares(values.reshape(graph.shapes[0]))
        if shares.min() < 0 or shares.max() > 1:
            raise DataError(
                f"the image runs from {values.min():.4g} to {values.max():.4g}, far beyond the "
                "calibration images; give it in the same units as those"
            )
        self._runner.write(shares)

    def _read(self) -> Array:
        graph, levels, _ = self._calibrated
        shares = self._runner.read()
        if _is_cut_off(graph.layers[-1], shares):
            warn("the output was cut off at its calibrated range; calibrate on more varied images")
        return levels[-1].values(shares).reshape(graph.output_shape)


def calibrated_of(network: Network) -> Calibrated:
    """What a network is made of, for Stoker's own use."""
    return network._calibrated


def _is_cut_off(layer: Layer, shares: Array) -> bool:
    """Whether a value lies at an end of its range that is not the activation's own."""
    if not isinstance(layer, Convolution | Elementwise):
        return False
    function, low, high = layer.activation
    is_open_below = function == "identity" and low == -math.inf
    is_open_above = function != "sigmoid" and high == math.inf
    return bool((is_open_below and shares.min() == 0) or (is_open_above and shares.max() == 1))
