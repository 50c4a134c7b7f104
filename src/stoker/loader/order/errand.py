"""Arithmetic whose results are needed later, and which a worker may do meanwhile."""

from typing import Protocol

from stoker.native.program import Program


class Submitted(Protocol):
    """What a pool gives for a program."""

    def withdraw(self) -> bool: ...

    def result(self) -> None: ...


class Errand:
    """A program that runs once: on a worker if one comes to it in time, and else on `finish`."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.task: Submitted | None = None  # Set by whoever submits it.

    def finish(self) -> None:
        """Its results are there afterwards. It never waits for a pool's other work."""
        task, self.task = self.task, None
        if task and not task.withdraw():
            task.result()
        self.program.run()  # One that has run has no calls left.
