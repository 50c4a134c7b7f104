"""Makes image fields of any source's fields that hold the bytes of image files."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from stoker.codecs.images import Encoding, decode_image
from stoker.codecs.images.encoding import describe_channels
from stoker.errors import ConfigError, DataError
from stoker.sources.model.view import View
from stoker.sources.reading.immediate import try_reading
from stoker.sources.reading.reader import open_reader, row_fault

# So many damaged images may come before the one that a "STORED" field takes after.
_MOST_TRIED = 64


def as_images(
    view: View, names: Collection[str], mode: str | Mapping[str, str] = "RGB", upright: bool = True
) -> View:
    """The view with those fields decoded in `mode`. Fields that a dict of modes omits are "RGB".

    A "STORED" field has the type and channels of its first sound image, which is read now.
    """
    modes = mode if isinstance(mode, Mapping) else dict.fromkeys(names, mode)
    if unknown := [name for name in modes if name not in names]:
        raise ConfigError(f"mode names {unknown[0]!r}; the fields of images are {list(names)}")
    if not isinstance(mode, Mapping):
        Encoding(mode)  # A wrong mode is refused even if there are no images.
    layouts = dict(view.layouts)
    for name in names:
        encoding = Encoding(modes.get(name, "RGB"), upright)
        if encoding.mode == "STORED":
            encoding = _like_the_first(view, name, encoding, _MOST_TRIED)
        members = tuple(replace(x, encoding=encoding) for x in layouts[name].members)
        layouts[name] = replace(layouts[name], members=members)
    return replace(view, layouts=layouts)


def first_beyond_mode(view: View, name: str) -> str | None:
    """What a field's first image holds, if "STORED" can read it and the field's mode cannot."""
    encoding = view.encodings[name]
    try:
        _like_the_first(view, name, encoding, tries=1)
        return None
    except DataError:
        encoding = replace(encoding, mode="STORED", first=None)
    try:
        stored = _like_the_first(view, name, encoding, tries=1)
    except DataError:  # It is damaged.
        return None
    return describe_channels(stored.channels, stored.field.dtype)


def _like_the_first(view: View, name: str, encoding: Encoding, tries: int) -> Encoding:
    reader, errors = open_reader(replace(view, layouts={name: view.layouts[name]})), []
    for ids in np.arange(min(len(view.samples), tries)).reshape(-1, 1):
        _, byte_rows, faults = try_reading(reader, ids, as_bytes=[name])
        if faults:
            errors.append(faults[0])
            continue
        try:
            with byte_rows[name].stream(0) as stream:
                pixels = decode_image(stream, encoding)
        except DataError as error:
            errors.append(row_fault(view, view.samples.rows(ids)[0], name, error))
        else:
            return encoding.like(pixels.shape[-1], pixels.dtype)
    if errors:
        raise errors[0]
    return encoding.like(1, np.dtype(np.uint8))
