"""Which sample each rank gets at each step, computed from position.

Stored checkpoints replay all of this arithmetic, so its results must never change. It looks only
at the data's layout and the loader's arguments: never at threads, devices or installed codecs.
"""

__all__: list[str] = []
