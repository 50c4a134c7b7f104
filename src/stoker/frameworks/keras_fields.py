"""Which fields of a batch are Keras's inputs, targets and sample weights."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from stoker.errors import ConfigError
from stoker.loader.marks import ID, VALID

Names = str | Sequence[str] | None
Batch = dict[str, Any]


def packer(
    fields: list[str], x: Names, y: Names, weight: str | None, as_tuple: bool
) -> Callable[[Batch], tuple[Any, ...]]:
    """What makes `(x,)`, `(x, y)` or `(x, y, sample_weight)` of a batch that has these fields."""
    named = [*_listed(x), *_listed(y), *_listed(weight)]
    if unknown := [name for name in named if name not in fields]:
        raise ConfigError(f"as_keras() finds no field {unknown[0]!r} among {', '.join(fields)}")
    if x is None:
        rest = [name for name in fields if name not in (ID, VALID, *named)]
        if len(rest) == 1:
            x = rest[0]
        elif rest and y is not None:
            x = rest
        elif len(rest) == 2:
            x, y = rest
        elif len(rest) == 3 and as_tuple and weight is None:
            x, y, weight = rest
        else:
            raise ConfigError(
                f"say which of {', '.join(fields)} are Keras's inputs and targets, as in "
                'as_keras(x=["a", "b"], y="c")'
            )
    parts = [_getter(names) for names in (x, y) if names is not None]
    if y is None:
        if weight is not None:
            raise ConfigError("as_keras() takes sample_weight only with targets")
    elif weight not in (None, VALID) and VALID in fields:
        parts.append(lambda batch: _where_valid(batch[str(weight)], batch[VALID]))
    elif weight or VALID in fields:
        parts.append(_getter(weight or VALID))
    return lambda batch: tuple([part(batch) for part in parts])


def _listed(names: Names) -> Sequence[str]:
    return [names] if isinstance(names, str) else names or ()


def _getter(names: str | Sequence[str]) -> Callable[[Batch], Any]:
    if isinstance(names, str):
        return operator.itemgetter(names)
    return lambda batch: {name: batch[name] for name in names}


def _where_valid(weights: Any, valid: Any) -> Any:
    return weights * valid.reshape(-1, *[1] * (weights.ndim - 1))
