"""The jobs of one loop over a loader, and the head start that the loop before may give it."""

import itertools
from array import array
from collections.abc import Iterator

from stoker.loader.order.jobs import Job
from stoker.loader.order.window import WindowBlock
from stoker.sources.reading.reader import LoadedBlock, PlannedBlock


class Schedule:
    """The `jobs` of a loop that starts at `place`.

    If it has a `following` one, the loop decodes that one's first blocks as its own window drains.
    """

    def __init__(self, place: object, jobs: Iterator[Job]) -> None:
        self.place, self._jobs = place, jobs
        self.following: Schedule | None = None
        # What the loop before has left, once it has ended. The work counts only if it is used.
        self.held: dict[WindowBlock, LoadedBlock] = {}
        self.planned: dict[WindowBlock, PlannedBlock] = {}
        self.meters = array("q")

    def __iter__(self) -> Iterator[Job]:
        return self._jobs

    def first_job(self) -> Job:
        """It stays the first."""
        job = next(self._jobs)
        self._jobs = itertools.chain([job], self._jobs)
        return job
