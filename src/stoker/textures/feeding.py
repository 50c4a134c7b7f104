"""A loader's samples as storages: packed ahead on workers, uploaded as each is taken."""

import contextlib
import functools
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from typing import Any, NoReturn, TypeAlias

import numpy as np

from stoker.devices.gl import GLDevice
from stoker.errors import ConfigError, warn
from stoker.fields import Array
from stoker.loader.controls import Controls
from stoker.loader.loader import Loader
from stoker.loader.marks import VALID
from stoker.prefetch.pool import Pool
from stoker.textures.arguments import parse_device, parse_units
from stoker.textures.tensors import packing
from stoker.textures.tensors.layout import Layout
from stoker.textures.tensors.recycling import buffer_ring, lease_storage
from stoker.textures.tensors.size import Size
from stoker.textures.tensors.storage import Storage, plan_layout

# A worker packs a run of samples in one call, because each call must win the GIL back.
_RUN_SAMPLES = 64
_RUN_BYTES = 4 * 2**20
_RUNS_AHEAD = 2

# Gives, for each sample of a run, its storage and then its values of the other fields.
Work: TypeAlias = Callable[[], list[tuple[Any, ...]]]


def feed(
    loader: Iterable[Any],
    field: str,
    *others: str,
    device: Any = "gl",
    pad: int = 1,
    reserved: int = 0,
    units: int | None = None,
) -> Generator[Any, None, None]:
    """One epoch of a loader, as a storage for each sample, already on the GPU and yours to keep.

    Worker threads pack ahead, so the loader's `state_dict()` can count up to three batches more
    than you have finished. Samples that the loader marks as not valid are left out.

    Args:
        loader: A `Loader` on the host, or any other batches that are dicts of arrays.
        field: The images: (channels, height, width) or (height, width), as uint8 or floats in [0,
            1]. Zero channels fill up the last quad.
        *others: More fields, such as `"label"`. Each item is then a tuple: the storage, and the
            sample's values of these.
        device: `"gl"`, `"gles"`, a GL device, or your own moderngl context.
        pad: As for `Storage`.
        reserved: As for `Storage`.
        units: As for `Storage`.
    """
    device = parse_device(device)
    units = parse_units(units, device)

    @functools.lru_cache(maxsize=1)
    def packer_for(shape: tuple[int, ...]) -> _Packer:
        layout = plan_layout(device, _size_of(field, shape), pad, reserved, units)
        return _Packer(field, device, layout, units)

    def works() -> Iterator[Work]:
        for batch in Controls(loader).named_batches() if isinstance(loader, Loader) else loader:
            images, *columns = _valid_rows(batch, (field, *others))
            yield from packer_for(images.shape[1:]).runs(images, columns)

    return _upload(_failing_in_turn(works()), alone=not others)


class _Packer:
    """The packer of one shape of sample: it cuts batches into runs, and fills leased storages."""

    def __init__(self, field: str, device: GLDevice, layout: Layout, units: int) -> None:
        self._field = field
        self._length = min(max(_RUN_BYTES // layout.nbytes, 1), _RUN_SAMPLES)
        ring = buffer_ring(device, layout, (_RUNS_AHEAD + 2) * self._length)
        self._lease = functools.partial(lease_storage, ring, device, layout, units)

    def runs(self, images: Array, columns: list[Array]) -> Iterator[Work]:
        for start in range(0, len(images), self._length):
            run = [column[start : start + self._length] for column in (images, *columns)]
            yield functools.partial(self._pack, *run)

    def _pack(self, images: Array, *columns: Array) -> list[tuple[Any, ...]]:
        levels = packing.as_levels(images, f"field {self._field!r}")
        planes = levels if levels.ndim == 4 else levels[:, np.newaxis]
        storages = [self._lease() for _ in planes]
        stacks = [storage._buffer.write_host() for storage in storages]
        packing.pack_planes(planes, stacks, storages[0]._tiles)
        return list(zip(storages, *columns, strict=True))


def _upload(works: Generator[Work, None, None], alone: bool) -> Generator[Any, None, None]:
    with contextlib.closing(works), contextlib.closing(Pool(_RUNS_AHEAD)) as pool:
        for samples in pool.ordered(works, _RUNS_AHEAD):
            for sample in samples:
                storage: Storage = sample[0]
                storage.push()
                yield storage if alone else sample


def _failing_in_turn(works: Iterator[Work]) -> Generator[Work, None, None]:
    """Turn an error met while looking ahead into a work, so that earlier samples come first."""
    try:
        yield from works
    except Exception as error:
        yield functools.partial(_raise, error)


def _raise(error: Exception) -> NoReturn:
    raise error


def _size_of(field: str, shape: tuple[int, ...]) -> Size:
    if len(shape) not in (2, 3):
        raise ConfigError(
            f"field {field!r} must be (channels, height, width) or (height, width), not {shape}"
        )
    channels, height, width = (1, *shape)[-3:]
    if width in (1, 3, 4) and min(channels, height) > 4:
        warn(f"field {field!r} of shape {shape} looks channels-last; add ChannelsFirst() to it")
    return Size(width, height, channels + -channels % 4)


def _valid_rows(batch: Any, names: tuple[str, ...]) -> list[Array]:
    if not isinstance(batch, Mapping):
        raise ConfigError(f"feed needs batches that are dicts, not {type(batch).__name__}s")
    columns = [_on_host(batch, name) for name in names]
    if VALID not in batch or (valid := _on_host(batch, VALID)).all():
        return columns
    return [column[valid] for column in columns]


def _on_host(batch: Mapping[str, Any], name: str) -> Array:
    if name not in batch:
        raise ConfigError(f"there is no field {name!r}; the loader has {', '.join(batch)}")
    try:
        # Given a pyopencl array, NumPy would try to read it element by element.
        return np.asarray(batch[name].__array__())
    except (AttributeError, TypeError) as cause:
        raise ConfigError(
            f'field {name!r} must be an array on the host, from a loader with device="cpu": {cause}'
        ) from cause
