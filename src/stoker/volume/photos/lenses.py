"""Correcting lens distortion, in COLMAP's models."""

from collections.abc import Mapping

import numpy as np

from stoker.fields import Array
from stoker.volume.photos.cameras import Camera

# Each supported model's parameters, in the order of cameras.txt.
MODELS = {
    "SIMPLE_PINHOLE": "f cx cy",
    "PINHOLE": "fx fy cx cy",
    "SIMPLE_RADIAL": "f cx cy k1",
    "RADIAL": "f cx cy k1 k2",
    "OPENCV": "fx fy cx cy k1 k2 p1 p2",
    "FULL_OPENCV": "fx fy cx cy k1 k2 p1 p2 k3 k4 k5 k6",
}
_COEFFICIENTS = ("k1", "k2", "k3", "k4", "k5", "k6", "p1", "p2")
_MASKED = -1.0


def undistort(image: Array, camera: Camera, lens: Mapping[str, float]) -> Array:
    """What `camera` would see through a perfect lens, in each of the image's channels.

    Pixels with no source are masked.
    """
    k1, k2, k3, k4, k5, k6, p1, p2 = coefficients = [lens.get(name, 0) for name in _COEFFICIENTS]
    if not any(coefficients):
        return image
    (fx, _, cx), (_, fy, cy), _ = camera.K
    x = (np.arange(camera.width) + 0.5 - cx) / fx
    y = (np.arange(camera.height)[:, None] + 0.5 - cy) / fy

    def stretch(r2: Array) -> Array:
        gain: Array = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
        return gain

    r2 = x * x + y * y
    columns = fx * (x * stretch(r2) + 2 * p1 * x * y + p2 * (r2 + 2 * x * x)) + cx
    rows = fy * (y * stretch(r2) + 2 * p2 * x * y + p1 * (r2 + 2 * y * y)) + cy
    inside = (columns >= 0) & (columns <= camera.width) & (rows >= 0) & (rows <= camera.height)
    # Past the radius where a model turns back, it would show the middle of the picture again.
    radii = np.linspace(0, np.sqrt(r2.max()), 1000)
    turns = radii[1:][np.diff(radii * stretch(radii**2)) <= 0]
    inside &= r2 < turns.min(initial=np.inf) ** 2

    corrected = np.full_like(image, _MASKED)
    corrected[inside] = _sample(image, columns[inside] - 0.5, rows[inside] - 0.5)
    return corrected


def _sample(image: Array, columns: Array, rows: Array) -> Array:
    """Bilinear interpolation, masked wherever it would use a masked pixel."""
    padded = np.pad(np.where(image < 0, np.nan, image), [(1, 1), (1, 1), (0, 0)], mode="edge")
    (left, right_share), (top, lower_share) = np.divmod(columns + 1, 1), np.divmod(rows + 1, 1)
    left, top = left.astype(int), top.astype(int)
    right_share, lower_share = right_share[:, None], lower_share[:, None]
    upper = padded[top, left] * (1 - right_share) + padded[top, left + 1] * right_share
    lower = padded[top + 1, left] * (1 - right_share) + padded[top + 1, left + 1] * right_share
    blend: Array = upper * (1 - lower_share) + lower * lower_share
    return np.where(np.isnan(blend), _MASKED, blend.clip(0, 1))
