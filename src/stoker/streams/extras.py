"""The optional libraries behind streams, imported on first use."""

import functools
from typing import Any

from stoker.errors import import_extra


@functools.cache
def library(module: str) -> Any:
    return import_extra(module, "streams")
