"""Between places on the WGS 84 ellipsoid and metres east, north and up from one of them.

A place is a longitude and a latitude in degrees, and a height in metres.
"""

import numpy as np

from stoker.fields import Array

_RADIUS = 6378137.0
_FLATTENING = 1 / 298.257223563
_ECCENTRICITY_SQUARED = _FLATTENING * (2 - _FLATTENING)
_ROUNDS = 5  # Each makes the latitude 150 times as exact.


def to_local(places: Array, origin: Array) -> Array:
    points: Array = (_from_the_centre(places) - _from_the_centre(origin)) @ _axes(origin).T
    return points


def to_places(points: Array, origin: Array) -> Array:
    x, y, z = np.moveaxis(points @ _axes(origin) + _from_the_centre(origin), -1, 0)
    out = np.hypot(x, y)
    latitude = np.arctan2(z, out * (1 - _ECCENTRICITY_SQUARED))
    for _ in range(_ROUNDS):
        latitude = np.arctan2(z + _ECCENTRICITY_SQUARED * _normal(latitude) * np.sin(latitude), out)
    height = out * np.cos(latitude) + z * np.sin(latitude) - _RADIUS**2 / _normal(latitude)
    return np.stack([np.degrees(np.arctan2(y, x)), np.degrees(latitude), height], axis=-1)


def _normal(latitude: Array) -> Array:
    """The distance from the surface to the Earth's axis, along the vertical."""
    length: Array = _RADIUS / np.sqrt(1 - _ECCENTRICITY_SQUARED * np.sin(latitude) ** 2)
    return length


def _from_the_centre(places: Array) -> Array:
    longitude, latitude = np.radians(places[..., 0]), np.radians(places[..., 1])
    out = (_normal(latitude) + places[..., 2]) * np.cos(latitude)
    north = (_normal(latitude) * (1 - _ECCENTRICITY_SQUARED) + places[..., 2]) * np.sin(latitude)
    return np.stack([out * np.cos(longitude), out * np.sin(longitude), north], axis=-1)


def _axes(origin: Array) -> Array:
    longitude, latitude = np.radians(origin[:2])
    east = np.array([-np.sin(longitude), np.cos(longitude), 0])
    up = np.append(np.cos(latitude) * np.array([east[1], -east[0]]), np.sin(latitude))
    return np.array([east, np.cross(up, east), up])
