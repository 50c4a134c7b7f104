"""Lets many threads share one transaction."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from stoker.threads import Condition

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass
class _Caller(Generic[Item, Result]):
    """The items of one caller, and their results once there are any."""

    items: Sequence[Item]
    results: Sequence[Result] | None = None


class Batcher(Generic[Item, Result]):
    """Calls that come while `work` runs are joined into its next run, which one of them makes."""

    def __init__(self) -> None:
        self._changed = Condition()
        self._waiting: list[_Caller[Item, Result]] = []
        self._runner: _Caller[Item, Result] | None = None

    def run(
        self, work: Callable[[list[Item]], Sequence[Result]], items: Sequence[Item]
    ) -> Sequence[Result]:
        """`work` gives a result for each item, and is the same in all calls."""
        caller: _Caller[Item, Result] = _Caller(items)
        try:
            with self._changed:
                self._waiting.append(caller)
                self._changed.wait_for(lambda: caller.results is not None or not self._runner)
                if caller.results is not None:
                    return caller.results
                self._runner, batch = caller, self._waiting.copy()
            results, start = work([item for x in batch for item in x.items]), 0
            for other in batch:
                other.results = results[start : (start := start + len(other.items))]
            assert caller.results is not None
            return caller.results
        finally:
            if self._runner is caller:  # If it failed, the next runner takes the others' items.
                with self._changed:
                    self._runner = None
                    self._waiting = [
                        x for x in self._waiting if x.results is None and x is not caller
                    ]
                    self._changed.notify_all()
