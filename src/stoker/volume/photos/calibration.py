"""Camera files: Middlebury's parameter files and COLMAP's text models."""

import contextlib
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.volume.photos.cameras import Camera
from stoker.volume.photos.lenses import MODELS

_SEPARATORS = re.compile(r"[\s,;]+")
_MIDDLEBURY_NUMBERS = 21
_BINARY_ADVICE = "convert it with: colmap model_converter --output_type TXT"


@dataclass(frozen=True)
class Shot:
    """One photograph's entry in a camera file.

    Unless `sized`, the file gives no image size, and the camera's is only a placeholder.
    """

    name: str
    folders: Sequence[Path]
    camera: Camera
    sized: bool = False
    lens: Mapping[str, float] = field(default_factory=dict)


class _Line(NamedTuple):
    """A line of a camera file, with its number for error messages."""

    number: int
    text: str

    @property
    def words(self) -> list[str]:
        return _SEPARATORS.split(self.text) if self.text else []


def read_shots(path: Path) -> list[Shot]:
    source = _find_source(path)
    shots = _read_colmap(source) if source.is_dir() else _read_middlebury(source)
    if not shots:
        raise DataError(f"{source} lists no photographs")
    return shots


def read_points(path: Path) -> Array:
    """The points of a COLMAP model, if `path` is one and has any."""
    file = _find_source(path) / "points3D.txt"
    points = []
    for line in _lines(file) if file.is_file() else ():
        if line.text:
            with _blaming(file, line):
                points.append(_numbers(line.words[1:4], 3))
    return np.array(points).reshape(-1, 3)


def _find_source(path: Path) -> Path:
    """A Middlebury file, or the folder of a COLMAP model."""
    if not path.exists():
        raise DataError(f"{path} does not exist")
    if path.is_file():
        if path.stem not in ("cameras", "images", "points3D"):
            return path
        if not any((path.parent / f"images{suffix}").is_file() for suffix in (".txt", ".bin")):
            return path
        path = path.parent
    folders = [path, path / "sparse", path / "sparse" / "0", path / "0"]
    for folder in folders:
        if (folder / "images.txt").is_file():
            return folder
    candidates = sorted(path.glob("*_par.txt"))
    if len(candidates) == 1:
        return candidates[0]
    if any((folder / "images.bin").is_file() for folder in folders):
        raise DataError(f"{path} holds a binary COLMAP model; {_BINARY_ADVICE}")
    raise DataError(
        f"{path} must hold a COLMAP text model or one *_par.txt file, and has {len(candidates)}"
    )


def _read_middlebury(path: Path) -> list[Shot]:
    lines = [line for line in _lines(path) if line.text]
    # What precedes the first camera is the count, and perhaps a title.
    first = next((at for at, line in enumerate(lines) if _is_mostly_numbers(line)), None)
    if first is None:
        raise DataError(f"{path} has no line with an image name and the 21 numbers of K, R and t")
    shots = []
    for line in lines[first:]:
        with _blaming(path, line):
            numbers = _numbers(line.words[1:][-_MIDDLEBURY_NUMBERS:], _MIDDLEBURY_NUMBERS)
            name = _without_last_words(line.text, _MIDDLEBURY_NUMBERS).strip('"')
            if not name or _is_number(line.words[-_MIDDLEBURY_NUMBERS - 1]):
                raise ValueError("expected an image name, then 21 numbers with decimal points")
            camera = Camera(numbers[:9], numbers[9:18], numbers[18:], 1, 1)
            shots.append(Shot(name, [path.parent], camera))
    if first and (count := lines[first - 1].text).isdecimal() and int(count) != len(shots):
        raise DataError(f"{path} announces {count} photographs, but lists {len(shots)}")
    return shots


def _read_colmap(model: Path) -> list[Shot]:
    cameras, path = _read_colmap_cameras(model / "cameras.txt"), model / "images.txt"
    above = [model, *model.resolve().parents[:2]]
    folders = [folder / "images" for folder in above] + above
    shots = []
    for line in _lines(path):
        # A photograph's line is followed by one with its points: numbers, in threes, or nothing.
        words = line.text.split(maxsplit=9)
        if not words or (_is_number(line.words[-1]) and len(line.words) % 3 == 0):
            continue
        with _blaming(path, line):
            if len(words) < 10:
                raise ValueError("expected IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME")
            if words[8] not in cameras:
                raise ValueError(f"cameras.txt has no camera {words[8]}")
            pose = _numbers(words[1:8], 7)
            camera, lens = cameras[words[8]]
            camera = Camera(camera.K, _rotation(pose[:4]), pose[4:], camera.width, camera.height)
            shots.append(Shot(words[9], folders, camera, True, lens))
    return sorted(shots, key=lambda shot: shot.name)


def _read_colmap_cameras(path: Path) -> dict[str, tuple[Camera, dict[str, float]]]:
    cameras = {}
    for line in _lines(path):
        if not line.text:
            continue
        with _blaming(path, line):
            if len(line.words) < 4:
                raise ValueError("expected CAMERA_ID MODEL WIDTH HEIGHT and the parameters")
            identifier, model, width, height, *values = line.words
            if model.upper() not in MODELS:
                raise ValueError(
                    f"the lens model {model} is not supported (only {', '.join(MODELS)} are); "
                    "correct the photographs with: colmap image_undistorter"
                )
            if identifier in cameras:
                raise ValueError(f"camera {identifier} is listed twice")
            names = MODELS[model.upper()].split()
            lens = dict(zip(names, _numbers(values, len(names)), strict=True))
            fx, fy = (lens["f"], lens["f"]) if "f" in lens else (lens["fx"], lens["fy"])
            intrinsics = np.array([[fx, 0, lens["cx"]], [0, fy, lens["cy"]], [0, 0, 1]])
            camera = Camera(intrinsics, np.eye(3), np.zeros(3), int(width), int(height))
            cameras[identifier] = camera, lens
    return cameras


def _rotation(quaternion: list[float]) -> Array:
    length = math.hypot(*quaternion)
    if not math.isclose(length, 1, abs_tol=0.01):
        raise ValueError(f"the quaternion {quaternion} does not have length 1")
    w, x, y, z = (part / length for part in quaternion)
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    rotation: Array = np.eye(3) + 2 * w * cross + 2 * cross @ cross
    return rotation


def _lines(path: Path) -> Iterator[_Line]:
    """A file's lines, trimmed, without comments."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, text in enumerate(file, 1):
                if not text.lstrip().startswith("#"):
                    yield _Line(number, text.strip().strip(",;"))
    except (OSError, UnicodeError) as cause:
        raise DataError(f"cannot read {path} as UTF-8 text: {cause}") from cause


@contextlib.contextmanager
def _blaming(path: Path, line: _Line) -> Iterator[None]:
    try:
        yield
    except ValueError as cause:
        raise DataError(f"{path}, line {line.number}: {cause}") from cause


def _numbers(words: Sequence[str], count: int) -> list[float]:
    if len(words) != count:
        raise ValueError(f"expected {count} numbers, but found {len(words)}")
    for word in words:
        if not _is_number(word) or not math.isfinite(float(word)):
            raise ValueError(f"{word!r} is not a finite number")
    return [float(word) for word in words]


def _is_number(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True


def _is_mostly_numbers(line: _Line) -> bool:
    return sum(map(_is_number, line.words)) > _MIDDLEBURY_NUMBERS // 2


def _without_last_words(text: str, count: int) -> str:
    gaps = list(_SEPARATORS.finditer(text))
    return text[: gaps[-count].start()]
