"""CUDA's status codes. The runtime and the driver use the same numbers."""

import enum


class Status(enum.IntEnum):
    SUCCESS = 0
    INVALID_VALUE = 1
    OUT_OF_MEMORY = 2
    NOT_INITIALIZED = 3
    INVALID_DEVICE = 101
    INVALID_CONTEXT = 201
    INVALID_HANDLE = 400
    NOT_FOUND = 500
    NOT_READY = 600
    LAUNCH_FAILED = 719
    NOT_SUPPORTED = 801
    UNKNOWN = 999


class CallFailed(Exception):
    """Ends a simulated call with a status other than success."""

    def __init__(self, status):
        self.status = status


def require(condition, status):
    if not condition:
        raise CallFailed(status)
