"""Makes torch's random functions draw from a sample's seed, on one thread only.

Seeding torch's global generator would disturb the training loop, and the other workers.
"""

import collections
import contextlib
import functools
import sys
from typing import Any

from stoker.native.hashing import make_key

_TAKE_A_GENERATOR = {
    *("rand", "randn", "randint", "randperm", "normal", "bernoulli", "multinomial", "poisson"),
    *("uniform_", "normal_", "random_", "bernoulli_", "exponential_", "log_normal_", "cauchy_"),
    *("_sample_dirichlet", "_standard_gamma"),
}
# These take none in older releases, so they are made of those that do.
_FILLS = {"rand_like": "uniform_", "randn_like": "normal_"}


def torch_draws(seed: int) -> contextlib.AbstractContextManager[Any]:
    return _mode()(seed) if "torch" in sys.modules else contextlib.nullcontext()


@functools.cache
def _mode() -> Any:
    import torch

    class SeededDraws(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        """While it is entered, it sees each call of torch's on this thread."""

        def __init__(self, seed: int) -> None:
            super().__init__()
            self._seed, self._calls = seed, collections.Counter[str]()

        def _generator(self, name: str) -> Any:
            """Each call has its own, so noise that a mask skips does not shift a later crop."""
            self._calls[name] += 1
            return torch.Generator().manual_seed(make_key(self._seed, name, self._calls[name]))

        def __torch_function__(
            self, function: Any, types: Any, values: Any = (), named: Any = None
        ) -> Any:
            name, named = getattr(function, "__name__", ""), named or {}
            if named.get("generator") is None:
                if name in _FILLS:
                    made = torch.empty_like(*values, **named)
                    return getattr(made, _FILLS[name])(generator=self._generator(name))
                if name in _TAKE_A_GENERATOR:
                    named = {**named, "generator": self._generator(name)}
            return function(*values, **named)

    return SeededDraws
