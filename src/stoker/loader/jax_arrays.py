"""Hands host arrays to JAX: on its default device, or spread by a `Sharding`."""

import importlib
import sys
from collections.abc import Callable, Collection
from typing import Any

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.loader.order.cursor import Cursor
from stoker.loader.outputs import import_framework, narrowed, tensor_kind
from stoker.loader.sharding import Shard

_Put = Callable[[Array], Any]

_SHAPES_KEPT = 256
_BENEATH = "jaxlib.xla_client"  # See `_quickened`.


def sharding_of(device: Any, output: str | None) -> Any:
    """The `Sharding` that a loader's `device` stands for, or None if it is one of Stoker's."""
    if (module := sys.modules.get("jax.sharding")) is None:
        return None
    if isinstance(device, module.Sharding):
        if output not in (None, "jax"):
            raise ConfigError(f'a Sharding as the device needs output="jax", not "{output}"')
        return device
    # One of JAX's GPUs prints as "cuda:0", and is taken for that.
    is_own = isinstance(device, sys.modules["jax"].Device) and device.platform != "gpu"
    return module.SingleDeviceSharding(device) if is_own and output == "jax" else None


class JaxArrays:
    """A `HandOver` to the default device. Its arrays are uncommitted, so a step may move them."""

    def __init__(self) -> None:
        self._jax = import_framework("jax")
        self._puts: dict[tuple[Any, ...], _Put] = {}

    def __call__(self, name: str, values: Array) -> Any:
        jax = self._jax
        if tensor_kind(values.dtype) is None:
            return values
        if (narrow := jax.dtypes.canonicalize_dtype(values.dtype)) != values.dtype:
            values = narrowed(name, values, narrow)
        key = values.shape, narrow, jax.config.jax_default_device
        if (put := self._puts.get(key)) is None:
            if len(self._puts) == _SHAPES_KEPT:
                self._puts.clear()
            put = self._puts[key] = self._plan(name, values)
        return put(values)

    def _plan(self, name: str, values: Array) -> _Put:
        return _quickened(self._jax.device_put, values, None)


class ShardedArrays(JaxArrays):
    """A `HandOver` whose arrays have a `Sharding`. Over several processes they are global arrays.

    Processes whose devices hold the same rows form a group, and each group is one rank.
    """

    def __init__(self, sharding: Any, batch_size: int) -> None:
        super().__init__()
        self._sharding = sharding
        first_rows: dict[int, set[int]] = {}
        for device, (rows,) in (
            self._for_axes(1).devices_indices_map((sharding.num_devices,)).items()
        ):
            first_rows.setdefault(device.process_index, set()).add(rows.start or 0)
        groups = sorted({tuple(sorted(x)) for x in first_rows.values()})
        own = tuple(sorted(first_rows.get(self._jax.process_index(), ())))
        self._pieces = len(own)  # Into which this process cuts its batch.
        if {len(x) for x in groups} != {len(own)} or len(set().union(*groups)) < len(groups) * len(
            own
        ):
            raise ConfigError(f"{sharding} does not give the processes equal shares of a batch")
        self._shard = groups.index(own), len(groups)
        if batch_size % self._pieces:
            raise ConfigError(
                f"batch_size={batch_size} does not divide among the {self._pieces} devices over "
                "which the Sharding spreads this process's batch"
            )

    def shard(self, asked: Shard, varying: Collection[str]) -> Shard:
        """The loader's `shard`, which a `Sharding` over several processes decides."""
        if self._sharding.is_fully_addressable:
            return asked
        if isinstance(asked, tuple) and asked[1] != self._shard[1]:
            raise ConfigError(f"the Sharding makes this shard {self._shard}, not {asked}")
        if varying and self._shard[1] > 1:
            raise ConfigError(
                f"field {min(varying)!r} would have another shape on each process, so it cannot "
                "be one global array; pad it to a fixed size"
            )
        return asked if isinstance(asked, tuple) else self._shard

    def require_even_end(self, cursor: Cursor) -> None:
        """Refuse now what would fail, or hang the other processes, at the epoch's last batch."""
        is_cut = self._pieces * self._shard[1] > 1
        left_over = cursor.count % (cursor.config.world_size * self._pieces)
        if is_cut and left_over and cursor.config.last == "partial":
            raise ConfigError(
                f"the last batch of {cursor.count} samples does not divide among the Sharding's "
                'devices; pass last="pad" or last="drop"'
            )

    def _for_axes(self, count: int) -> Any:
        """Labels have fewer axes than images, and take the first entries of the same spec."""
        sharding, module = self._sharding, self._jax.sharding
        if not isinstance(sharding, module.NamedSharding) or len(sharding.spec) <= count:
            return sharding
        spec = module.PartitionSpec(*sharding.spec[:count])
        return module.NamedSharding(sharding.mesh, spec, memory_kind=sharding.memory_kind)

    def _plan(self, name: str, values: Array) -> _Put:
        jax, sharding = self._jax, self._for_axes(values.ndim)
        shape = (len(values) * self._shard[1], *values.shape[1:])
        try:
            places = sharding.addressable_devices_indices_map(shape)
        except ValueError as error:
            raise ConfigError(f"field {name!r} does not fit the Sharding: {error}") from error
        # A device's rows are counted in the global array, and this process has only its own.
        starts, step = (
            sorted({x[0].start or 0 for x in places.values()}),
            len(values) // self._pieces,
        )
        rows = {start: slice(k * step, (k + 1) * step) for k, start in enumerate(starts)}
        indices = {device: (rows[x[0].start or 0], *x[1:]) for device, x in places.items()}

        def put(values: Array) -> Any:
            pieces = jax.device_put([values[x] for x in indices.values()], list(indices))
            return jax.make_array_from_single_device_arrays(shape, sharding, pieces)

        return _quickened(put, values, indices)


def _quickened(put: _Put, values: Array, indices: dict[Any, Any] | None) -> _Put:
    """`put` for arrays like `values`, of which each device takes the part at its index.

    Three quarters of `device_put` go on working out the same types and places again. The call
    beneath it is private, so it is used only if it gives what `put` gives.
    """
    model = put(values)
    try:
        beneath = importlib.import_module(_BENEATH).batched_device_put
        indices = indices or dict.fromkeys(model.devices(), ...)
        devices, parts = list(indices), list(indices.values())
        aval, sharding, committed = model.aval, model.sharding, model.committed

        def quick(values: Array) -> Any:
            return beneath(aval, sharding, [values[x] for x in parts], devices, committed)

        return quick if _form(quick(values)) == _form(model) else put
    except Exception:
        return put


def _form(array: Any) -> tuple[Any, ...]:
    shards = {x.device: x.data.shape for x in array.addressable_shards}
    return array.aval, array.sharding, array.committed, shards
