"""Middlebury's parameter files: a count, then for each photograph its name, K, R and t."""

import functools
from pathlib import Path

from stoker.errors import DataError
from stoker.volume.photos.calibration import text
from stoker.volume.photos.calibration.shots import Shot
from stoker.volume.photos.cameras import Camera

_NUMBERS = 21


def read_shots(path: Path) -> list[Shot]:
    lines = [line for line in text.lines(path) if line.text]
    # What precedes the first camera is the count, and perhaps a title.
    first = next((at for at, line in enumerate(lines) if _is_mostly_numbers(line)), None)
    if first is None:
        raise DataError(f"{path} has no line with an image name and the 21 numbers of K, R and t")
    shots = []
    for line in lines[first:]:
        with text.blaming(path, f"line {line.number}"):
            numbers = text.numbers(line.words[1:][-_NUMBERS:], _NUMBERS)
            name = line.without_last_words(_NUMBERS).strip('"')
            if not name or text.is_number(line.words[-_NUMBERS - 1]):
                raise ValueError("expected an image name, then 21 numbers with decimal points")
            pose = Camera(numbers[:9], numbers[9:18], numbers[18:], 1, 1)
            shots.append(
                Shot(name, [path.parent], functools.partial(Camera, pose.K, pose.R, pose.t))
            )
    if first and (count := lines[first - 1].text).isdecimal() and float(count) != len(shots):
        raise DataError(f"{path} announces {count:.20} photographs, but lists {len(shots)}")
    return shots


def _is_mostly_numbers(line: text.Line) -> bool:
    return sum(map(text.is_number, line.words)) > _NUMBERS // 2
