"""Work that its owner needs later, and that a pool may do meanwhile."""

from stoker.native.program import Program
from stoker.prefetch.pool import Pool
from stoker.prefetch.work_queue import ProgramTask


class Errand:
    """A program that runs once: on a worker if one comes to it in time, and else on `finish`."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._task: ProgramTask | None = None

    def start(self, pool: Pool) -> None:
        """Call it at most once."""
        self._task = pool.submit_program(self._program, None)

    def finish(self) -> None:
        """Its results are there afterwards. It never waits for the pool's other work."""
        task, self._task = self._task, None
        if task and not task.withdraw():
            task.result()
        self._program.run()  # One that has run has no calls left.
