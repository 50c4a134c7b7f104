"""Which training windows hold NaN."""

from collections.abc import Iterable

import numpy as np

from stoker.errors import warn
from stoker.fields import Array
from stoker.streams.history import History

# Windows that have to be computed to be judged: so many at a time, and so many for a warning.
_AT_ONCE = 256
_MOST_FOR_A_WARNING = 1024


def holding_nan(history: History, firsts: Array) -> dict[str, Array]:
    """For each field of a sample that may hold NaN, which of the windows at these rows do."""
    ends, depth, horizon = firsts + history.span, history.depth, history.horizon
    picks, raw, past = history.picks, history.raw, _telling_columns(history)
    return {
        "past": _computed(history, firsts) if past is None else _any(past, ends, -depth, 0),
        "future": _any((raw[n] for n in picks.future), ends, 0, horizon),
        "known": _any((raw[n] for n in picks.known), ends, -depth, horizon),
        "static": _any((raw[n] for n in picks.static), ends, -1, 0),
    }


def warn_of_nan(history: History, firsts: Array) -> None:
    step = 1
    if _telling_columns(history) is None:
        if np.isfinite(history.raw).all():
            return
        step = -(-len(firsts) // _MOST_FOR_A_WARNING)
    found = {name: x for name, x in holding_nan(history, firsts[::step]).items() if x.any()}
    if found:
        count = min(step * np.count_nonzero(np.any([*found.values()], axis=0)), len(firsts))
        of_infinity = ". missing=[inf, -inf] reads infinities as NaN" * bool(
            np.isinf(history.raw).any()
        )
        warn(
            f"{history.panel.name}: {'about ' * (step > 1)}{count} of {len(firsts)} windows hold "
            f"NaN, in {' and '.join(found)}. The stage Fill() fills in the past; "
            'nan="drop" leaves such windows out, and nan="keep" keeps them without this warning'
            + of_infinity
        )


def _telling_columns(history: History) -> list[Array] | None:
    """Columns whose NaN are just those of `past`. Rescaling turns an infinity into more."""
    columns = history.past_columns()
    return None if columns is None or any(np.isinf(x).any() for x in columns) else columns


def _any(columns: Iterable[Array], ends: Array, start: int, stop: int) -> Array:
    """Whether any column has NaN from `start` to `stop` rows after each end."""
    missing: Array | bool = False
    for column in columns:
        missing = np.isnan(column) | missing
    if not np.any(missing):
        return np.zeros(len(ends), bool)
    before = np.append(0, np.cumsum(missing))
    found: Array = before[ends + stop] > before[ends + start]
    return found


def _computed(history: History, firsts: Array) -> Array:
    field, found = history.fields["past"], np.empty(len(firsts), bool)
    for done in range(0, len(firsts), _AT_ONCE):
        some = firsts[done : done + _AT_ONCE].copy()
        history.read(some, {"past": (past := np.empty((len(some), *field.shape), field.dtype))})
        found[done : done + _AT_ONCE] = np.isnan(past).any(axis=(1, 2))
    return found
