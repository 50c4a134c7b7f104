"""A tensor with a host side and a GPU side, and views of its channels."""

import os
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from stoker.devices.buffer import Buffer
from stoker.devices.gl import GLDevice, GLMemory
from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.prefetch.ring import Lease
from stoker.textures.arguments import parse_channels, parse_device, parse_units
from stoker.textures.tensors import packing, pictures
from stoker.textures.tensors.layout import (
    Layout,
    TileMap,
    locate,
    packed_layout,
    quad_at,
    stack_shape,
)
from stoker.textures.tensors.size import Size
from stoker.units import parse_count


class Storage:
    """A tensor of bytes in RGBA8 textures, mirrored on the host. Byte b stands for b / 255.

    Each side is allocated on first use. Reading a stale side transfers first, and reading an empty
    storage raises `DeviceError`.

    Args:
        device: `"gl"`, `"gles"`, a GL device, or your own moderngl context.
        size: The tensor's, with a depth that is a multiple of 4.
        pad: The width of the zero gutter around each quad.
        reserved: Packs tighter, to leave texture units for this many channels of another input. It
            allocates nothing.
        units: The texture units to plan for. By default all that the device has. Results of
            operations inherit it, so 8 tries them as the smallest GPU would run them.
    """

    def __init__(
        self, device: Any, size: Size, pad: int = 1, reserved: int = 0, units: int | None = None
    ) -> None:
        device = parse_device(device)
        units = parse_units(units, device)
        self._start(device, plan_layout(device, size, pad, reserved, units), units)

    @classmethod
    def flat(cls, device: Any, size: Size) -> Self:
        """A storage in one texture, with the quads below one another and no gutters.

        It suits tensors of 1x1.

        Args:
            device: `"gl"`, `"gles"`, a GL device, or your own moderngl context.
            size: The tensor's, with a depth that is a multiple of 4.
        """
        device = parse_device(device)
        layout = Layout(size, 0, (1, _count_quads(size)))
        device.check_texture_size(*layout.texture_size)
        return cls.__new__(cls)._start(device, layout, device.units)

    def _start(
        self, device: GLDevice, layout: Layout, units: int, lease: Lease[Buffer] | None = None
    ) -> Self:
        self._device = device
        self._layout = layout
        self._units = units
        self._tiles = locate(layout, tuple(range(layout.size.depth // 4)))
        self._lease = lease
        self._buffer = lease.slot if lease else new_buffer(device, layout)
        return self

    def __repr__(self) -> str:
        return f"<Storage {self.size}, pad {self._layout.pad}, on {self._device.name}>"

    @property
    def device(self) -> GLDevice:
        """The GL device that holds its textures."""
        return self._device

    @property
    def layout(self) -> Layout:
        """Where each quad lies in the textures."""
        return self._layout

    @property
    def size(self) -> Size:
        """The tensor's width, height and depth."""
        return self._layout.size

    @property
    def nbytes(self) -> int:
        """The bytes on one side, gutters included."""
        return self._layout.nbytes

    @property
    def is_allocated(self) -> bool:
        """Whether it holds memory on either side."""
        return self._buffer.is_allocated

    @property
    def host_is_current(self) -> bool:
        """Whether the host side holds its contents."""
        return self._buffer.host_is_current

    @property
    def device_is_current(self) -> bool:
        """Whether the GPU side holds its contents."""
        return self._buffer.device_is_current

    def view(self) -> "View":
        """All channels, in order."""
        return View(self, self._tiles)

    def write(self, values: ArrayLike) -> None:
        """Fill the host side, which makes the GPU side stale. Any thread may call it.

        Args:
            values: (height, width, depth), as uint8, or as floats in [0, 1], which are rounded.
        """
        packing.pack(self._parse_tensor(values), self._buffer.write_host(), self._tiles)

    def read(self) -> Array:
        """A new uint8 (height, width, depth). It pulls only if the host side is stale."""
        return packing.unpack(self._buffer.read_host(), self._tiles)

    def allocate(self) -> None:
        """Allocate both sides now. That makes neither of them current."""
        self._buffer.allocate()

    def push(self, values: ArrayLike | None = None) -> None:
        """Bring the GPU side up to date, if it is not.

        Args:
            values: New contents, as `write` takes them. Those of four channels need no packing, and
                go to the GPU without a copy on the host.
        """
        if values is not None and self.size.depth == 4:
            tensor = np.ascontiguousarray(self._parse_tensor(values))
            self._device.activate()
            tile = (*self._layout.origin(0), self.size.width, self.size.height)
            self._buffer.write_device().native[0].write(tensor, tile)
            return
        if values is not None:
            self.write(values)
        self._buffer.read_device()

    def pull(self) -> None:
        """Bring the host side up to date, if it is not."""
        self._buffer.read_host()

    def free(self) -> None:
        """Give both sides back now, on the context's thread. The storage is empty again."""
        self._buffer.free()

    def free_later(self) -> None:
        """Empty the storage, from any thread. Its textures go when the device is next used."""
        self._stop_recycling()
        self._buffer = new_buffer(self._device, self._layout)

    def _parse_tensor(self, values: ArrayLike) -> Array:
        tensor = packing.as_levels(values, "the tensor")
        if tensor.shape != self.size.shape:
            raise ConfigError(
                f"a storage of {self.size} takes (height, width, depth) = {self.size.shape}, "
                f"not {tensor.shape}"
            )
        return tensor

    def _stop_recycling(self) -> None:
        """Keep the buffer for good, and give an empty one back in its place."""
        lease, self._lease = self._lease, None
        if lease:
            lease.substitute(new_buffer(self._device, self._layout))

    def _memory_to_draw_on(self) -> GLMemory:
        """The textures, with what the host side holds, which then becomes stale."""
        if self._buffer.host_is_current:
            self._buffer.read_device()
        return cast(GLMemory, self._buffer.write_device())


class View:
    """A selection of a storage's quads, in any order. It copies nothing, and sees later writes.

    `Storage.view()` makes one.
    """

    __slots__ = ("_storage", "_tiles")

    def __init__(self, storage: Storage, tiles: TileMap) -> None:
        self._storage = storage
        self._tiles = tiles

    def __repr__(self) -> str:
        return f"<View of quads {list(self._tiles.quads)} of {self._storage!r}>"

    @property
    def storage(self) -> Storage:
        """The storage that it selects from."""
        return self._storage

    @property
    def size(self) -> Size:
        """The width and the height, and the number of selected channels."""
        return self._tiles.size

    def channels(self, start: int, stop: int) -> "View":
        """A view of a range of this one's channels.

        Args:
            start: The first, a multiple of 4.
            stop: The one after the last, also a multiple of 4.
        """
        start, stop = parse_channels(start, "start"), parse_channels(stop, "stop")
        if not start < stop <= self.size.depth:
            raise ConfigError(f"{start} to {stop} is no range within {self.size.depth} channels")
        return self._of(self._tiles.quads[start // 4 : stop // 4])

    def shuffle(self, step: int) -> "View":
        """A view of every `step`-th quad from the first on, then from the second on, and so forth.

        Args:
            step: A divisor of the number of quads.
        """
        quads = self._tiles.quads
        if len(quads) % parse_count(step, "step"):
            raise ConfigError(f"step must divide the view's {len(quads)} quads, not be {step}")
        return self._of(tuple(quad for first in range(step) for quad in quads[first::step]))

    def texture(self, channel: int = 0, *, for_writing: bool = False) -> Any:
        """The up-to-date texture that holds a quad, valid while you hold the storage or a view.

        It is moderngl's own. On `"gles"` it is a small twin of that, whose `glo` is its name in GL.

        Args:
            channel: The quad's first, a multiple of 4.
            for_writing: Set it each time that you will change the texture, so that the host side is
                known to be stale. Leave the gutters zero.
        """
        storage = self._storage
        index = self._tiles.textures[self._tiles.samplers[quad_at(channel, self.size.depth)]]
        storage.device.activate()
        if not for_writing:
            return storage._buffer.read_device().native[index]
        storage._stop_recycling()  # Other results must not inherit its gutters.
        return storage._memory_to_draw_on().native[index]

    def origin(self, channel: int = 0) -> tuple[int, int]:
        """The first texel (x, y) of a quad, in `texture(channel)`.

        Args:
            channel: The quad's first, a multiple of 4.
        """
        return self._tiles.origins[quad_at(channel, self.size.depth)]

    def read(self) -> Array:
        """A new uint8 (height, width, depth). It pulls only if the host side is stale."""
        return packing.unpack(self._storage._buffer.read_host(), self._tiles)

    def channel_image(self, channel: int) -> Image.Image:
        """One channel as a greyscale Pillow image.

        Args:
            channel: Any of the view's.
        """
        if parse_count(channel, "channel", minimum=0) >= self.size.depth:
            raise ConfigError(f"there is no channel {channel} in a depth of {self.size.depth}")
        quad, component = divmod(channel, 4)
        return Image.fromarray(self._quad(quad).read()[:, :, component])

    def save_channel(self, path: str | os.PathLike[str], channel: int) -> None:
        """Save one channel as a greyscale image.

        Args:
            path: The file, whose suffix names the format.
            channel: Any of the view's.
        """
        pictures.save(self.channel_image(channel), path)

    def save_sheet(self, path: str | os.PathLike[str]) -> None:
        """Save all channels as one greyscale contact sheet.

        Args:
            path: The file, whose suffix names the format.
        """
        pictures.save(Image.fromarray(pictures.contact_sheet(self.read())), path)

    def _quad(self, index: int) -> "View":
        return self._of(self._tiles.quads[index : index + 1])

    def _of(self, quads: tuple[int, ...]) -> "View":
        return View(self._storage, locate(self._storage.layout, quads))


def as_view(tensor: Any, name: str) -> View:
    if isinstance(tensor, View):
        return tensor
    if isinstance(tensor, Storage):
        return tensor.view()
    raise ConfigError(f"{name} must be a Storage or a View, not {type(tensor).__name__}")


def plan_layout(device: GLDevice, size: Size, pad: int, reserved: int, units: int) -> Layout:
    """The packed layout for a user's arguments, if the device can hold it."""
    quads = _count_quads(size) + parse_channels(reserved, "reserved") // 4
    if quads > units * device.max_texture_size:
        raise ConfigError(
            f"{4 * quads} channels are too many: the limit on {device.name} "
            f"is {4 * units * device.max_texture_size} for {units} units"
        )
    layout = packed_layout(size, parse_count(pad, "pad", minimum=0), reserved, units)
    device.check_texture_size(*layout.texture_size)
    return layout


def new_buffer(device: GLDevice, layout: Layout) -> Buffer:
    return Buffer(device, stack_shape(layout), "uint8")


def _count_quads(size: Size) -> int:
    if not isinstance(size, Size):
        raise ConfigError(f"size must be a textures.Size(width, height, depth), not {size!r}")
    if not size.volume:
        raise ConfigError(f"a storage cannot be empty, as {size} is")
    return parse_channels(size.depth, "depth") // 4
