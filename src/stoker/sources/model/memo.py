"""Keeps what takes a pass over all of a view's samples, since many budgets may be tried on it."""

import functools
import weakref
from collections.abc import Callable, Hashable
from typing import Any, Concatenate, ParamSpec, TypeVar

from stoker.sources.model.view import View

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def once_for_a_view(
    work: Callable[Concatenate[View, Arguments], Result],
) -> Callable[Concatenate[View, Arguments], Result]:
    """The results go when the view does, so they must not hold it."""
    results: dict[weakref.ref[View], dict[Hashable, Any]] = {}

    @functools.wraps(work)
    def remembered(view: View, /, *arguments: Arguments.args, **named: Arguments.kwargs) -> Any:
        # A WeakKeyDictionary would run Python as the view goes, where a Ctrl-C is dropped.
        known = results.setdefault(weakref.ref(view, results.pop), {})
        key = (arguments, *named.items())
        if key not in known:
            known[key] = work(view, *arguments, **named)
        return known[key]

    return remembered
