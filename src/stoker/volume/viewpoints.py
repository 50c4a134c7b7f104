"""Where a scene has been photographed from, which tells its outside from its inside."""

import itertools
import json

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.volume.arguments import parse_point
from stoker.volume.photos.sightlines import Sightlines
from stoker.volume.scene import Scene

_METADATA_NAME = "stoker_viewpoints"
_APART = 0.1  # As a share of their distance from the scene's middle. Nearer ones count as one.
_AFAR = 20  # In diagonals of the scene.


def note(scene: Scene, lines: Sightlines) -> None:
    if scene._was_opened and _METADATA_NAME not in scene.metadata:
        return  # It may have been seen from anywhere, and a list would hide all the rest.
    middle, eye = (scene.lower + scene.upper) / 2, lines.starts
    if eye.ndim > 1:
        heading = lines.directions[lines.height // 2, lines.width // 2]
        eye = _from_afar(scene, -heading[None])[0]
    known = _noted(scene)
    if (np.linalg.norm(known - eye, axis=1) > _APART * np.linalg.norm(eye - middle)).all():
        scene.metadata[_METADATA_NAME] = json.dumps([*known.tolist(), eye.tolist()])


def of(scene: Scene) -> Array:
    """Those that the scene has noted, or else some on all sides of it."""
    if len(known := _noted(scene)):
        return known
    return _from_afar(scene, np.array(list(filter(any, itertools.product((-1, 0, 1), repeat=3)))))


def _noted(scene: Scene) -> Array:
    try:
        eyes = json.loads(scene.metadata.get(_METADATA_NAME, "[]"))
        return np.array([parse_point(eye, "a viewpoint") for eye in eyes]).reshape(-1, 3)
    except (TypeError, ValueError) as cause:
        raise DataError(f"the viewpoints in the scene's <metadata> are damaged: {cause}") from cause


def _from_afar(scene: Scene, directions: Array) -> Array:
    reach = _AFAR * np.linalg.norm(scene.upper - scene.lower) / np.linalg.norm(directions, axis=1)
    eyes: Array = (scene.lower + scene.upper) / 2 + reach[:, None] * directions
    return eyes
