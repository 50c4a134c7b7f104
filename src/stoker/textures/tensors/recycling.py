"""Storages for results, whose textures are used again once nobody holds them."""

import functools

from stoker.devices.buffer import Buffer
from stoker.devices.gl import GLDevice
from stoker.prefetch.cache import Cache
from stoker.prefetch.ring import Ring
from stoker.textures.tensors.layout import Layout
from stoker.textures.tensors.storage import Storage, new_buffer

# A spare that was never needed has neither side allocated, and so costs nothing.
_SPARES_PER_LAYOUT = 16
# Each layout counts as one storage. Beyond this budget, the least recently used lose their spares.
_BUDGET = 256 * 2**20
_LEAST_CHARGE = _BUDGET // 256

_rings: Cache[tuple[GLDevice, Layout], Ring[Buffer]] = Cache(_BUDGET)


def spare_storage(device: GLDevice, layout: Layout, units: int) -> Storage:
    """An empty storage. Its gutters are zero, but the caller must overwrite every tile."""
    key = (device, layout)
    make_ring = functools.partial(buffer_ring, device, layout, _SPARES_PER_LAYOUT)
    ring = _rings.get(key, max(layout.nbytes, _LEAST_CHARGE), make_ring)
    return lease_storage(ring, device, layout, units)


def buffer_ring(device: GLDevice, layout: Layout, spares: int) -> Ring[Buffer]:
    return Ring(lambda: new_buffer(device, layout), spares)


def lease_storage(ring: Ring[Buffer], device: GLDevice, layout: Layout, units: int) -> Storage:
    """An empty storage, whose buffer returns to `ring` once nobody holds it."""
    lease = ring.lease()
    lease.slot.host_is_current = lease.slot.device_is_current = False
    return Storage.__new__(Storage)._start(device, layout, units, lease)
