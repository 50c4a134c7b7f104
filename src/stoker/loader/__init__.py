"""Order, batching, checkpoints and the hand-over to frameworks."""

from stoker.loader.loader import Loader

__all__ = ["Loader"]
