"""The checked mode, which finds kernels that touch memory they should not. It is for tests.

With `STOKER_CHECKED=1`, new NumPy arrays and what kernels `malloc` lie in a heap that knows which
of its bytes are in use (`heap`). Kernels are compiled to ask it before each load and store
(`compiler`), and a bad access ends the process with a message. Memory outside that heap, such as
stacks, mapped files and `bytes`, is not checked, and neither is what C libraries do.
"""

import os
from typing import Any

CHECKED = os.environ.get("STOKER_CHECKED") == "1"


def compiler_options() -> dict[str, Any]:
    """What to add to Numba's options for every kernel and helper."""
    if not CHECKED:
        return {}
    from stoker.native.checked import compiler, heap

    heap.install()
    return {"pipeline_class": compiler.CheckingCompiler}


def set_poisoned(slot: object, poisoned: bool) -> None:
    """Forbid or allow the arrays of a ring's slot: itself, or those in a tuple or list.

    Any other object is left alone, since it may be on a device or hold state between leases.
    """
    from stoker.native.checked import heap

    for part in slot if isinstance(slot, tuple | list) else [slot]:
        heap.set_poisoned(part, poisoned)
