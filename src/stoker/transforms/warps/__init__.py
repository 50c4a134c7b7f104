"""Rotating, shearing and bending images and volumes: one resampling along a map of coordinates."""

__all__: list[str] = []
