"""What decoding gets of `memory`: room for large images, and for keeping decoded ones."""

import contextlib
import functools
import math
import os
import weakref
from dataclasses import replace

import numpy as np

from stoker.codecs.images import Encoding
from stoker.codecs.images.semaphore import OWN_BYTES, ByteSemaphore
from stoker.fields import Array
from stoker.io.sharing.ledger import Sharing
from stoker.loader.stages import FieldStages
from stoker.native.program import Program
from stoker.prefetch.limits import usable_memory
from stoker.sources.model.positions import Positions
from stoker.sources.reading.assembly import row_uses
from stoker.transforms.images.kept import Keeping, KeptImages, compile_kernels

# This part of the spare memory is never given to kept images, so that large ones can be decoded.
_DECODING_SHARE = 4


class ImageMemory:
    """Divides the `spare` bytes of a loader whose `threads` run `stages`."""

    def __init__(
        self, stages: FieldStages, spare: int, threads: int, sharing: Sharing | None
    ) -> None:
        self._stages, self._kept = stages, None
        spare = max(spare, threads * OWN_BYTES)
        decoding = max(spare // _DECODING_SHARE, threads * OWN_BYTES)
        decodes = any(x.decodes_files for each in stages.decoded_together for x in each.values())
        if decodes and spare > decoding and os.environ.get("STOKER_KEEP_IMAGES") != "0":
            capacity = min(spare - decoding, usable_memory() // 2)  # `memory` may be far too much.
            shared = sharing and sharing.memory(_images_of(stages), KeptImages.sizes(capacity))
            with contextlib.suppress(MemoryError):  # Schedulers may cap the address space.
                self._kept = KeptImages(*shared or KeptImages.allocate(capacity), largest=decoding)
            compile_kernels()
        # An error's traceback can outlive the loader, and holds the semaphore.
        kept = self._kept and weakref.proxy(self._kept)
        lent = functools.partial(KeptImages.used_bytes, kept) if kept else None
        self.semaphore = ByteSemaphore(spare, warns=True, lent=lent)

    def keeping(self, number: int, ids: Array, program: Program) -> Keeping | None:
        """For entry `number` of `decoded_together`. Windows that share a frame share its key."""
        view, sets = self._stages.view, self._stages.decoded_together
        name, stage = next(iter(sets[number].items()))
        if not (self._kept and stage.decodes_files):
            return None
        layout = view.layouts[name]
        rows = np.zeros((len(ids), math.prod(layout.outer_shape)), np.int64)
        for uses in row_uses(layout, Positions.of(view.samples, ids)):
            member = layout.members.index(uses.member)
            rows[uses.samples, uses.elements] = uses.rows * len(layout.members) + member
        in_a_row = stage.stored.frames // rows.shape[1]
        frames = rows.reshape(-1, 1) * in_a_row + np.arange(in_a_row)
        return Keeping(self._kept, frames.ravel() * len(sets) + number, program)


def _images_of(stages: FieldStages) -> object:
    """What ranks must agree on to keep images together. Each one's bytes are compared on use."""
    table, sets = stages.view.table, []
    for name, stage in (next(iter(x.items())) for x in stages.decoded_together):
        images, members = stage.images, stages.view.layouts[name].members
        settings = repr(replace(images, rows=None)) if isinstance(images, Encoding) else None
        sets.append((settings, [member.column.name for member in members]))
    return table.labels, table.row_count, len(stages.view.samples), sets
