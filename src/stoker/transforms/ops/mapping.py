"""A user's own functions, on a batch of one field or of all."""

import inspect
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

from stoker.errors import ConfigError, warn
from stoker.transforms.batch.map_batch import MapBatchStage
from stoker.transforms.batch.stage import BatchStage, BatchTransform, Examples
from stoker.transforms.compiler.chain import Chain
from stoker.transforms.compiler.foreign import TORCHVISION_ADVICE, doubt_on_batches
from stoker.transforms.compiler.map_stage import MapStage
from stoker.transforms.compiler.transform import Transform

# A second parameter with such a name is meant for the seeds, or is unused.
_SEEDS_NAME = re.compile("seed|key|rng|rand|^s$|^_", re.IGNORECASE)


class Map(Transform):
    """Run your own function on one field, as a NumPy batch, on the workers.

    To learn the shape and dtype that it gives, the loader calls it once on opening, with two
    samples. It and the transforms before it stay on the host.

    Args:
        fn: Called as `fn(batch)`, or as `fn(batch, seeds)` with one uint64 for each sample. It may
            change its argument, and returns as many samples, always of one shape and dtype.
    """

    _accepts_ragged = _takes_objects = True

    def __init__(self, fn: Callable[..., Any]) -> None:
        if not callable(fn):
            raise ConfigError(f"Map needs a function, not {fn!r}")
        doubt_on_batches(fn, repr(self))
        self._fn = fn

    def _extend(self, chain: Chain, salt: int) -> None:
        second = second_parameter(self._fn)
        if second in chain.field_names:
            warn_of_seeds(self, self._fn)
        if chain.boxes and (chain.varying or chain.ragged):
            chain.rebox()
        chain.refuse_ragged()
        example = next(chain.examples())
        before = example.tobytes()
        label = f"{self!r} on field {chain.name!r}"
        stage = MapStage(
            self._fn, second is not None, label, salt, chain.field, chain.planned, example
        )
        is_unchanged = stage.returned_its_argument and example.size and example.tobytes() == before
        # Without those, a function may mean to change nothing, as one that checks or logs does.
        if is_unchanged and "torchvision.transforms.v2" in sys.modules:
            warn(
                f"{label} returned its first batch unchanged. torchvision's transforms skip NumPy "
                f"arrays; if it calls one, {TORCHVISION_ADVICE}"
            )
        chain.append(stage)

    def _check_sharing(self, shapes: Sequence[tuple[int, ...]]) -> None:
        if len(shapes) > 1:
            warn_of_seeds(self, self._fn)


class MapBatch(BatchTransform):
    """A step that runs your own function on all fields of a batch, on the workers.

    It goes in the list of steps, beside the dicts of fields. To learn what it gives, the loader
    calls it on opening, with batches that are not delivered.

    Args:
        fn: Called as `fn(batch)`, or as `fn(batch, seeds)` with one uint64 for each sample. It
            takes and returns a dict of NumPy arrays. It may change, add and drop fields, but always
            gives the same names and dtypes, and as many samples. If it reorders them, it must
            also return `_id` and `_valid` in the new order, where the batch has those: any that it
            drops are put back as they were.
    """

    def __init__(self, fn: Callable[..., Any]) -> None:
        if not callable(fn):
            raise ConfigError(f"MapBatch needs a function, not {fn!r}")
        doubt_on_batches(fn, repr(self))
        self._fn = fn

    def _stage(self, examples: Examples, salt: int) -> BatchStage:
        takes_seeds = second_parameter(self._fn) is not None
        return MapBatchStage(self._fn, takes_seeds, repr(self), salt, examples)


def warn_of_seeds(transform: Transform, fn: Callable[..., Any]) -> None:
    """Where the second parameter of `fn` may be meant for another field."""
    name = second_parameter(fn)
    if name is not None and not _SEEDS_NAME.search(name):
        warn(
            f"{transform!r} sees one field at a time, so its parameter {name!r} gets each sample's "
            "seed, not another field; if that is meant, name it seeds"
        )


def second_parameter(fn: Callable[..., Any]) -> str | None:
    """The name of the parameter that gets the seeds, if `fn` has one."""
    try:
        parameters = inspect.signature(fn).parameters.values()
    except ValueError:  # Some functions written in C have no signature.
        return None
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    if len(positional) < 2:
        return None
    second = positional[1]
    return second.name if second.default is second.empty or second.name == "seeds" else None
