"""Finds the trainer behind a call, where its protocol passes no reference to it."""

import sys
from types import FrameType


def running(function: str) -> FrameType | None:
    """The innermost call of a function of this name that the present call is made from."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_name != function:
        frame = frame.f_back
    return frame
