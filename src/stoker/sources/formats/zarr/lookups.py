"""Asks many stores their questions in the same round trips.

Code that looks at one store at a time is first run on each of them for nothing. Where it would wait
for an answer, it is stopped. All that was asked for is fetched at once, and the code is run again.
"""

import contextlib
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Any

from stoker.errors import StokerError
from stoker.fields import Array
from stoker.io.remote.threads import in_parallel
from stoker.sources.formats.zarr.arrays import ZarrArray, index_all
from stoker.sources.formats.zarr.stores import Store, ZarrGroup
from stoker.sources.model.parts import Box

# The values that are read ahead are held for this many stores or groups at a time.
MOST_AT_ONCE = 128


class _NotFetched(Exception):
    """It stops a call that is run ahead, at a question that has no answer yet."""


class Lookups:
    """All that is asked of one store. The store has looked for arrays at `known` already."""

    def __init__(self, store: Store, known: Iterable[str] = ()) -> None:
        self.store, self._known = store, {"", *filter(store.is_described, known)}
        self._answers: dict[Hashable, Any] = {}
        self._postponed: dict[Hashable, Callable[[], object]] | None = None

    def nodes(self, paths: Sequence[str]) -> list[ZarrArray | ZarrGroup | None]:
        unknown = [path for path in paths if path not in self._known]
        self._ask({("node", path): partial(self.store.prefetch, [path]) for path in unknown})
        self._known.update(unknown)
        return [self.store.node(path) for path in paths]

    def children(self, path: str) -> list[str]:
        (names,) = self._ask({("children", path): partial(self.store.children, path)})
        return list(names)

    def index(self, array: ZarrArray) -> None:
        """Find where its chunks lie."""
        _ = array.shape  # Metadata cannot be parsed on other threads.
        self._ask({("index", array.path): partial(index_all, [array])})

    def read(self, array: ZarrArray, box: Box) -> Array:
        self.index(array)
        key = "values", array.path, repr(box)
        values: Array = self._ask({key: partial(array.reader(), box)})[0]
        return values

    def forget(self) -> None:
        self._answers.clear()

    def _ask(self, questions: dict[Hashable, Callable[[], object]]) -> list[Any]:
        lacking = {key: ask for key, ask in questions.items() if key not in self._answers}
        if lacking and self._postponed is not None:
            self._postponed |= lacking
            raise _NotFetched
        answers = [lacking[key]() if key in lacking else self._answers[key] for key in questions]
        for error in (x for x in answers if isinstance(x, StokerError)):
            raise error
        return answers

    def _answer(self, key: Hashable, ask: Callable[[], object]) -> None:
        try:
            self._answers[key] = ask()
        except StokerError as error:
            self._answers[key] = error


def run_ahead(stores: Iterable[Lookups], calls: Iterable[Callable[[], object]]) -> None:
    """Fetch what `calls` ask of remote `stores`. Their errors come when they are run in earnest."""
    remote = [x for x in dict.fromkeys(stores) if not x.store.is_local]
    waiting = list(calls) if remote else []
    try:
        while waiting:
            for lookups in remote:
                lookups._postponed = {}
            waiting = [call for call in waiting if not _completes(call)]
            questions = [(x, *pair) for x in remote for pair in (x._postponed or {}).items()]
            in_parallel(lambda question: Lookups._answer(*question), questions)
    finally:
        for lookups in remote:
            lookups._postponed = None


def _completes(call: Callable[[], object]) -> bool:
    try:
        with contextlib.suppress(StokerError):
            call()
    except _NotFetched:
        return False
    return True
