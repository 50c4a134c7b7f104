"""Fetches what opening will read of many remote files, in round trips that they all share.

h5py holds one lock while it waits for bytes, so files cannot wait side by side in threads. Instead,
each is tried on the bytes that are there, and what all the trials missed is fetched together.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

from stoker.io.remote.threads import in_parallel
from stoker.io.remote.url import Url
from stoker.io.storage import Location
from stoker.sources.formats.hdf5.access import open_file
from stoker.sources.formats.hdf5.remote.sparse_copy import SparseCopy, fetch_wanted
from stoker.sources.formats.hdf5.remote.stream import Stream

# Reads something of an open file, as opening will. It may give further steps, which do not depend
# on each other.
Step: TypeAlias = Callable[[Any], Iterable["Step"] | None]

# Later files wait until the earlier ones have been opened.
_MOST_FILES, _MOST_BYTES = 256, 128 << 20
# A file that needs more has a long chain of reads, which is cheaper to wait for than to try again.
_MOST_ROUNDS = 40


class _Trial:
    """One remote file, and the steps that have yet to run without a miss."""

    def __init__(self, url: Url, step: Step) -> None:
        self.copy = SparseCopy.with_head(url)
        self._steps, self._rounds = [step], 0

    @property
    def is_over(self) -> bool:
        return not self._steps or self._rounds >= _MOST_ROUNDS

    def run(self) -> None:
        self._rounds += 1
        stream = Stream(self.copy, is_trial=True)
        # Whatever is wrong with the file is met again, and reported, when it is really opened.
        with contextlib.suppress(Exception), open_file(stream) as file:
            waiting, self._steps = self._steps, []
            for step in waiting:
                further: list[Step] = []
                if stream.misses(functools.partial(_take, step, file, further)):
                    self._steps.append(step)
                else:
                    waiting += further
        if not self.copy.wanted:
            self._steps.clear()


def _take(step: Step, file: Any, further: list[Step]) -> None:
    further += step(file) or ()


def fetched_ahead(
    files: Iterable[Location], first_step: Callable[[int, Any], Iterable[Step] | None]
) -> Iterator[Path | Stream]:
    """What `open_file` takes for each file, in order. A remote one has what its steps read.

    `first_step` also gets the number of the file.
    """
    waiting = enumerate(files)
    while some := list(itertools.islice(waiting, _MOST_FILES)):
        urls = [(x, functools.partial(first_step, k)) for k, x in some if isinstance(x, Url)]
        trials = in_parallel(lambda pair: _Trial(*pair), urls)
        for _, location in some:
            if isinstance(location, Url):
                _finish_first(trials)
                yield Stream(trials.pop(0).copy)
            else:
                yield location.absolute()


def _finish_first(trials: list[_Trial]) -> None:
    """The others go along as far as there is room for their bytes."""
    while not trials[0].is_over:
        active: list[_Trial] = []
        room = _MOST_BYTES - sum(x.copy.held_bytes for x in trials)
        for trial in (x for x in trials if not x.is_over):
            room -= trial.copy.wanted_bytes
            if active and room < 0:
                break
            active.append(trial)
        fetch_wanted([trial.copy for trial in active])
        for trial in active:
            trial.run()
