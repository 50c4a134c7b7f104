"""Gives every transform a repr that shows its arguments."""

import functools
import reprlib
from collections.abc import Callable
from typing import Any


class Described:
    """An object whose repr is the call that made it."""

    _arguments_text: str | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "__init__" in vars(cls):
            cls.__init__ = _noting_arguments(cls.__init__)  # type: ignore[method-assign]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._arguments_text or ''})"


def _noting_arguments(initialise: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(initialise)
    def noting(self: Described, /, *values: Any, **named: Any) -> None:
        if self._arguments_text is None:  # Else this is a subclass's call of its base.
            texts = [*map(brief, values), *(f"{x}={brief(y)}" for x, y in named.items())]
            vars(self)["_arguments_text"] = ", ".join(texts)
        initialise(self, *values, **named)

    return noting


class _Brief(reprlib.Repr):
    """What `brief` writes with. It never cuts a nested transform short."""

    def repr_instance(self, value: Any, level: int) -> str:
        if isinstance(value, Described):
            return repr(value)
        if callable(value) and hasattr(value, "__name__"):
            return str(value.__name__)
        return " ".join(super().repr_instance(value, level).split())


def brief(value: object) -> str:
    """A repr on one line, with long lists and arrays cut short, and functions by their names."""
    limits = _Brief()
    limits.maxlist = limits.maxtuple = limits.maxdict = 16
    limits.maxstring = limits.maxother = 120
    return limits.repr(value)
