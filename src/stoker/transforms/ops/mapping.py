"""A user's own function on whole batches."""

import inspect
from collections.abc import Callable
from typing import Any

from stoker.errors import ConfigError
from stoker.transforms.compiler.chain import Chain, Transform
from stoker.transforms.compiler.map_stage import MapStage


class Map(Transform):
    """Run `fn(batch)` or `fn(batch, seeds)` on the workers; `seeds` is one uint64 a sample.

    `fn` may change its argument, and returns as many samples, always of one shape and dtype. To
    learn those, the loader calls it once on opening, with two samples.
    """

    def __init__(self, fn: Callable[..., Any]) -> None:
        if not callable(fn):
            raise ConfigError(f"Map needs a function, not {fn!r}")
        self._fn = fn

    def __repr__(self) -> str:
        return f"Map({getattr(self._fn, '__name__', self._fn)})"

    def _extend(self, chain: Chain, salt: int) -> None:
        label = f"{self!r} on field {chain.name!r}"
        chain.append(
            MapStage(self._fn, _needs_two_arguments(self._fn), label, salt, chain.example())
        )


def _needs_two_arguments(fn: Callable[..., Any]) -> bool:
    try:
        parameters = inspect.signature(fn).parameters.values()
    except ValueError:  # Some functions written in C have no signature.
        return False
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return len(positional) > 1 and (
        positional[1].default is inspect.Parameter.empty or positional[1].name == "seeds"
    )
