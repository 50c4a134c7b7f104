"""Finds the trainer behind a call, where its protocol passes no reference to it."""

import sys
from types import FrameType


def running(*functions: str) -> FrameType | None:
    """The innermost call of a function of these names that the present call is made from."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_name not in functions:
        frame = frame.f_back
    return frame
