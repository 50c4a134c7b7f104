"""A calibrated network as one file: a zip of a JSON description and of its float32 numbers.

It holds layers and levels, and no shaders, so that each device plans within its own limits.
"""

import io
import json
import math
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.writing import replace_file
from stoker.textures.network.graph import (
    FUNCTIONS,
    Activation,
    Convolution,
    Elementwise,
    Graph,
    Layer,
    Levels,
    Pooling,
    Selection,
    Sliding,
    Softmax,
    require,
)
from stoker.textures.network.inputs import Normalisation, parse_normalisation

_FORMAT, _VERSION = "stoker-network", 1
_DESCRIPTION, _NUMBERS = "network.json", "numbers.f32"
# Each kind's class, and its members in the order in which their numbers are stored.
_KINDS: dict[str, tuple[type[Layer], tuple[str, ...]]] = {
    "convolution": (Convolution, ("weights", "bias", "groups", "sliding", "activation")),
    "elementwise": (Elementwise, ("gains", "bias", "is_product", "activation")),
    "pooling": (Pooling, ("sliding", "is_mean")),
    "selection": (Selection, ("channels",)),
    "softmax": (Softmax, ()),
}


class Calibrated(NamedTuple):
    """All of a network that does not depend on the device."""

    graph: Graph
    levels: Sequence[Levels]
    normalisation: Normalisation | None


def save(network: Calibrated, path: Path) -> None:
    arrays: list[Array] = []

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray):  # The description holds only its shape.
            arrays.append(value)
            return value.shape
        if hasattr(value, "_asdict"):
            return {name: plain(member) for name, member in value._asdict().items()}
        return None if value in (math.inf, -math.inf) else value

    def described(layer: Layer) -> dict[str, Any]:
        kind = next(name for name, (cls, _) in _KINDS.items() if type(layer) is cls)
        members = ("name", "inputs", *_KINDS[kind][1])
        return {"kind": kind} | {name: plain(getattr(layer, name)) for name in members}

    description = {
        "format": _FORMAT,
        "version": _VERSION,
        "input_shape": network.graph.input_shape,
        "output_shape": network.graph.output_shape,
        "layers": [described(layer) for layer in network.graph.layers],
        "levels": [plain(levels) for levels in network.levels],
        "normalisation": plain(network.normalisation),
    }
    numbers = b"".join(array.astype("<f4").tobytes() for array in arrays)
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        # Without a date, the same network is always the same bytes.
        archive.writestr(zipfile.ZipInfo(_DESCRIPTION), json.dumps(description))
        archive.writestr(zipfile.ZipInfo(_NUMBERS), numbers)
    try:
        replace_file(path, content.getvalue())
    except OSError as cause:
        raise DataError(f"cannot save the network as {path}: {cause}") from cause


def load(path: Path) -> Calibrated:
    try:
        with zipfile.ZipFile(path) as archive:
            text, numbers = (_member(archive, name, path) for name in (_DESCRIPTION, _NUMBERS))
        description = json.loads(text)
        require(description["format"] == _FORMAT, "it is of another format")
        require(
            description["version"] == _VERSION,
            f"it has version {description['version']!r}, and this Stoker reads {_VERSION}",
        )
        return _Parser(numbers).network(description)
    except (zipfile.BadZipFile, OSError, EOFError, ValueError, RuntimeError) as cause:
        hint = "; for ONNX, use Network.from_onnx" if path.suffix == ".onnx" else ""
        raise DataError(f"{path} cannot be read as a saved network: {cause}{hint}") from cause
    except (LookupError, TypeError, ArithmeticError) as cause:
        raise DataError(f"{path} is no saved network, or is damaged: {cause!r}") from cause


def _member(archive: zipfile.ZipFile, name: str, path: Path) -> bytes:
    member = archive.getinfo(name)
    require(member.compress_type == zipfile.ZIP_STORED, f"{name} is compressed")
    require(member.compress_size <= path.stat().st_size, f"{name} is larger than the file")
    return archive.read(member)


class _Parser:
    """Checks the type of each value. The graph then checks that they fit each other."""

    def __init__(self, numbers: bytes) -> None:
        self._rest = np.frombuffer(numbers, "<f4")
        require(np.isfinite(self._rest).all(), "it holds NaN or infinity")

    def network(self, description: Any) -> Calibrated:
        layers = [self._layer(layer) for layer in description["layers"]]
        input_shape = _counts(description["input_shape"])
        graph = Graph(input_shape, layers, _counts(description["output_shape"]))
        require(len(description["levels"]) == len(graph.shapes), "each tensor must have levels")
        pairs = zip(description["levels"], graph.shapes, strict=True)
        levels = [self._levels(described, shape[0]) for described, shape in pairs]
        require(levels[0].nbytes == levels[-1].nbytes == 2, "its input and output need two bytes")
        normalisation = description["normalisation"]
        if normalisation is not None:
            mean, std = self._array(normalisation["mean"]), self._array(normalisation["std"])
            normalisation = parse_normalisation(mean, std, input_shape)
        require(not self._rest.size, f"{self._rest.size} of its numbers belong to nothing")
        return Calibrated(graph, levels, normalisation)

    def _layer(self, described: Any) -> Layer:
        parsers: dict[str, Any] = dict.fromkeys(("weights", "gains", "bias"), self._array) | {
            "groups": lambda groups: _counts([groups])[0],
            "sliding": lambda x: Sliding(*(_counts(x[name]) for name in Sliding._fields)),  # type: ignore[arg-type]
            "activation": _activation,
            "channels": _counts,
            "is_product": bool,
            "is_mean": bool,
        }
        cls, names = _KINDS[described["kind"]]
        members = {name: parsers[name](described[name]) for name in names}
        return cls(str(described["name"]), _counts(described["inputs"]), **members)

    def _levels(self, described: Any, channels: int) -> Levels:
        low, span = self._array(described["low"]), self._array(described["span"])
        (nbytes,) = _counts([described["nbytes"]])
        require(
            low.shape == span.shape == (channels,) and span.min() > 0 and nbytes in (1, 2),
            f"a tensor of {channels} channels has levels that do not suit it",
        )
        return Levels(low, span, nbytes)

    def _array(self, shape: Any) -> Array:
        count = math.prod(_counts(shape))
        require(count <= self._rest.size, f"an array of {shape} reaches beyond its numbers")
        array, self._rest = self._rest[:count], self._rest[count:]
        return array.reshape(shape)


def _counts(values: Any) -> tuple[int, ...]:
    require(
        isinstance(values, list) and all(type(x) is int and 0 <= x < 2**31 for x in values),
        f"{values!r:.80} are no sizes",
    )
    return tuple(values)


def _activation(described: Any) -> Activation:
    function, low, high = (described[name] for name in Activation._fields)
    require(function in FUNCTIONS, f"there is no activation {function!r}")
    return Activation(
        function,
        -math.inf if low is None else float(low),
        math.inf if high is None else float(high),
    )
