"""COLMAP's sparse models, as text or binary."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from stoker.errors import warn
from stoker.fields import Array
from stoker.volume.photos.calibration import text
from stoker.volume.photos.calibration.binary import Unpacker, records
from stoker.volume.photos.calibration.shots import Shot
from stoker.volume.photos.cameras import Camera
from stoker.volume.photos.lenses import MODELS

Entry = TypeVar("Entry")

FILES = ("cameras", "images", "points3D")

# The lens models, in the order of their numbers in binary files.
_NUMBERED = """SIMPLE_PINHOLE PINHOLE SIMPLE_RADIAL RADIAL OPENCV OPENCV_FISHEYE FULL_OPENCV FOV
SIMPLE_RADIAL_FISHEYE RADIAL_FISHEYE THIN_PRISM_FISHEYE"""


class _Lens(NamedTuple):
    """An entry of `cameras`. Its `camera` stands at the origin."""

    id: str
    camera: Camera
    parameters: dict[str, float]


_Lenses: TypeAlias = dict[str, _Lens]


def suffix_in(folder: Path) -> str | None:
    """That of the model in this folder, if there is one."""
    return next((end for end in (".txt", ".bin") if (folder / f"images{end}").is_file()), None)


def read_shots(model: Path) -> list[Shot]:
    lenses: _Lenses = {}
    for lens in _entries(model, "cameras", _lens_of_line, _lens_of_record):
        with text.blaming(model / f"cameras{suffix_in(model)}", f"camera {lens.id}"):
            if lenses.setdefault(lens.id, lens) is not lens:
                raise ValueError("it is listed twice")
    above = [model, *model.resolve().parents[:2]]
    folders = [folder / "images" for folder in above] + above

    def shot(pose: Sequence[float], lens_id: str, name: str) -> Shot:
        if lens_id not in lenses:
            raise ValueError(f"cameras{suffix_in(model)} has no camera {lens_id}")
        _, plain, parameters = lenses[lens_id]
        posed = Camera(plain.K, _rotation(pose[:4]), pose[4:], plain.width, plain.height)
        return Shot(name, folders, posed.resized, (plain.width, plain.height), parameters)

    readers = functools.partial(_shot_of_line, shot), functools.partial(_shot_of_record, shot)
    return sorted(_entries(model, "images", *readers), key=lambda shot: shot.name)


def read_points(model: Path) -> Array:
    if not (model / f"points3D{suffix_in(model)}").is_file():
        if suffix_in(model) == ".bin":  # Text models are also written by hand, without points.
            warn(f"{model / 'points3D.bin'} is missing, so the bounds and the start have no points")
        return np.empty((0, 3))
    points = list(_entries(model, "points3D", _point_of_line, _point_of_record))
    return np.array(points).reshape(-1, 3)


def _entries(
    model: Path,
    name: str,
    of_line: Callable[[text.Line], Entry | None],
    of_record: Callable[[Unpacker], Entry],
) -> Iterator[Entry]:
    path = model / f"{name}{suffix_in(model)}"
    if path.suffix == ".bin":
        yield from records(path, of_record)
        return
    for line in text.lines(path):
        with text.blaming(path, f"line {line.number}"):
            entry = of_line(line) if line.text else None
        if entry is not None:
            yield entry


def _lens_of_line(line: text.Line) -> _Lens:
    if len(line.words) < 4:
        raise ValueError("expected CAMERA_ID MODEL WIDTH HEIGHT and the parameters")
    identifier, model, width, height, *words = line.words
    names = _parameter_names(model)
    values = text.numbers(words, len(names))
    return _lens(identifier, int(width), int(height), dict(zip(names, values, strict=True)))


def _lens_of_record(record: Unpacker) -> _Lens:
    identifier, number, width, height = record.take("IiQQ")
    names = _parameter_names(dict(enumerate(_NUMBERED.split())).get(number, f"number {number}"))
    values = record.numbers(len(names))
    return _lens(str(identifier), width, height, dict(zip(names, values, strict=True)))


def _parameter_names(model: str) -> list[str]:
    if model.upper() not in MODELS:
        raise ValueError(
            f"the lens model {model} is not supported (only {', '.join(MODELS)} are); "
            "correct the photographs with: colmap image_undistorter"
        )
    return MODELS[model.upper()].split()


def _lens(identifier: str, width: int, height: int, values: dict[str, float]) -> _Lens:
    fx, fy = (values["f"], values["f"]) if "f" in values else (values["fx"], values["fy"])
    intrinsics = np.array([[fx, 0, values["cx"]], [0, fy, values["cy"]], [0, 0, 1]])
    return _Lens(identifier, Camera(intrinsics, np.eye(3), np.zeros(3), width, height), values)


def _shot_of_line(
    shot: Callable[[Sequence[float], str, str], Shot], line: text.Line
) -> Shot | None:
    # A photograph's line is followed by one with its points: numbers, in threes, or nothing.
    if text.is_number(line.words[-1]) and len(line.words) % 3 == 0:
        return None
    words = line.text.split(maxsplit=9)
    if len(words) < 10:
        raise ValueError("expected IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME")
    return shot(text.numbers(words[1:8], 7), words[8], words[9])


def _shot_of_record(shot: Callable[[Sequence[float], str, str], Shot], record: Unpacker) -> Shot:
    record.take("I")
    pose, (lens_id,), name = record.numbers(7), record.take("I"), record.name()
    record.skip_list(24)  # Its points in the image.
    return shot(pose, str(lens_id), name)


def _point_of_line(line: text.Line) -> Sequence[float]:
    return text.numbers(line.words[1:4], 3)


def _point_of_record(record: Unpacker) -> Sequence[float]:
    record.take("Q")
    point = record.numbers(3)
    record.take("3Bd")  # Its colour and its error.
    record.skip_list(8)  # The photographs that show it.
    return point


def _rotation(quaternion: Sequence[float]) -> Array:
    length = math.hypot(*quaternion)
    if not math.isclose(length, 1, abs_tol=0.01):
        raise ValueError(f"the quaternion {quaternion} does not have length 1")
    w, x, y, z = (part / length for part in quaternion)
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    rotation: Array = np.eye(3) + 2 * w * cross + 2 * cross @ cross
    return rotation
