"""The transforms.json of NeRF, Instant-NGP and Nerfstudio.

Each frame has a matrix from the camera to the world, in which the camera looks down its z axis and
y is up. A frame's own settings come before the file's.
"""

import json
import math
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from stoker.errors import DataError
from stoker.volume.arguments import parse_array
from stoker.volume.photos.calibration.shots import Shot
from stoker.volume.photos.calibration.text import blaming
from stoker.volume.photos.cameras import Camera
from stoker.volume.photos.lenses import MODELS

_LENS = ("k1", "k2", "k3", "k4", "p1", "p2")  # In the order of Nerfstudio's distortion_params.
_NUMBERS = ("w", "h", "cx", "cy", "fl_x", "fl_y", "camera_angle_x", "camera_angle_y", *_LENS)
# Instant-NGP marks a lens that is no pinhole with one of these.
_OTHER_LENSES = {"is_fisheye": "fisheye", "latlong": "latlong", "ftheta_p1": "f-theta"}


def read_shots(path: Path) -> list[Shot]:
    try:
        contents = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as cause:
        raise DataError(f"cannot read {path} as JSON: {cause}") from cause
    frames = contents.get("frames") if isinstance(contents, dict) else None
    if not isinstance(frames, list) or not all(isinstance(frame, dict) for frame in frames):
        raise DataError(f'{path} must have a list of "frames", as a transforms.json does')
    shots = []
    for number, frame in enumerate(frames):
        with blaming(path, f"frame {number}"):
            shots.append(_shot(_settings(contents, frame), path.parent))
    return shots


def _settings(shared: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """A frame's settings over the file's, though the two may spell them differently."""
    replaced = [f"fl_{axis}" for axis in "xy" if f"camera_angle_{axis}" in own]
    kept = {name: value for name, value in _with_lens(shared).items() if name not in replaced}
    return kept | _with_lens(own)


def _with_lens(settings: dict[str, Any]) -> dict[str, Any]:
    if settings.get("distortion_params") is None:
        return settings
    values = parse_array(settings["distortion_params"], (len(_LENS),), "distortion_params")
    return settings | dict(zip(_LENS, values, strict=True))


def _shot(frame: dict[str, Any], folder: Path) -> Shot:
    given = {
        name: float(parse_array(frame[name], (1,), name)[0])
        for name in _NUMBERS
        if frame.get(name) is not None
    }
    marked = (lens for mark, lens in _OTHER_LENSES.items() if frame.get(mark))
    model = next(marked, str(frame.get("camera_model") or "OPENCV"))
    if model not in MODELS or model == "FULL_OPENCV" or given.get("k4"):
        raise ValueError(
            f"the lens model {model}{' with k4' * (model in MODELS)} is not supported; "
            "correct the photographs first"
        )
    pose = frame.get("transform_matrix")
    rows = 3 if isinstance(pose, list) and len(pose) == 3 else 4
    matrix = parse_array(pose, (rows, 4), "transform_matrix")[:3]
    # Some exporters scale the axes with the scene.
    size = math.cbrt(np.linalg.det(matrix[:, :3]))
    if not size > 0:
        raise ValueError(f"transform_matrix must turn the camera and not mirror it, unlike {pose}")
    rotation = (matrix[:, :3] * (1, -1, -1)).T / size

    def camera(width: int, height: int) -> Camera:
        fx, fy = _focal_length(given, "x", width), _focal_length(given, "y", height)
        if not (fx or fy):
            raise ValueError("it has no focal length: give fl_x or camera_angle_x")
        cx, cy = given.get("cx", width / 2), given.get("cy", height / 2)
        intrinsics = np.array([[fx or fy, 0, cx], [0, fy or fx, cy], [0, 0, 1]])
        return Camera(intrinsics, rotation, -rotation @ matrix[:, 3], width, height)

    sides = (round(given["w"]), round(given["h"])) if given.keys() >= {"w", "h"} else None
    camera(*sides or (1, 1))  # Any fault shows now, with its frame's number.
    lens = {name: given[name] for name in _LENS if name in given}
    mask = folder / _path(frame, "mask_path") if frame.get("mask_path") else None
    return Shot(_path(frame, "file_path"), [folder], camera, sides, lens, mask)


def _focal_length(given: dict[str, float], axis: str, pixels: int) -> float | None:
    if f"fl_{axis}" in given:
        return given[f"fl_{axis}"]
    angle = given.get(f"camera_angle_{axis}")
    if angle is not None and not 0 < angle < math.pi:
        raise ValueError(f"camera_angle_{axis} must be in radians, between 0 and pi, not {angle}")
    return None if angle is None else pixels / 2 / math.tan(angle / 2)


def _path(frame: dict[str, Any], name: str) -> str:
    if not isinstance(frame.get(name), str) or not frame[name]:
        raise ValueError(f"{name} must be a file's name, not {frame.get(name)!r}")
    return str(PurePosixPath(frame[name].replace("\\", "/")))
