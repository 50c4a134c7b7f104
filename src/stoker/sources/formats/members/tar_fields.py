"""Which members of a WebDataset shard make each field."""

import collections
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from stoker.errors import ConfigError, DataError
from stoker.sources.formats.image_listing import CLUTTER, SUFFIXES
from stoker.sources.formats.members.contents import Content

TarFields: TypeAlias = Mapping[str, str] | Sequence[str] | str | None

KEY = "__key__"


class Choice(NamedTuple):
    """The members of one field."""

    extensions: tuple[str, ...]  # The first that a sample has is taken.
    content: Content
    path: tuple[str, ...] = ()  # Into JSON.


def split_name(name: str) -> tuple[str, str]:
    """A member's key and extension, which meet at its file name's first dot.

    The extension is empty for what belongs to no sample, such as a hidden file.
    """
    name = name.removeprefix("./")
    slash = name.rfind("/") + 1
    dot = name.find(".", slash)
    if dot <= slash or (slash and is_clutter(name)):
        return name, ""
    return name[:dot], name[dot + 1 :].lower()


def is_clutter(name: str) -> bool:
    return any(piece.startswith(CLUTTER) and piece != ".." for piece in name.split("/"))


def parse_fields(fields: TarFields) -> dict[str, Choice]:
    given = [fields] if isinstance(fields, str) else fields
    pairs = list(given.items()) if isinstance(given, Mapping) else []
    pairs += [(x, x) for x in given] if isinstance(given, list | tuple) else []
    if not pairs or not all(isinstance(x, str) and x for pair in pairs for x in pair):
        raise ConfigError(
            f'fields must name extensions, as in {{"image": "jpg;png", "label": "cls"}}, '
            f"not {fields!r}"
        )
    wanted = {name: _parse(name, text) for name, text in pairs}
    if all(x.extensions == (KEY,) for x in wanted.values()):
        raise ConfigError(f"fields must name an extension beside {KEY!r}")
    return wanted


def _parse(name: str, text: str) -> Choice:
    extensions, kinds = [], set()
    for choice in text.split(";"):
        pieces = choice.strip().removeprefix(".").split(".")
        lowered = [piece.lower() for piece in pieces]
        end = lowered.index("json") + 1 if "json" in lowered else len(pieces)
        extensions.append(".".join(lowered[:end]))
        kinds.add((Content.of(extensions[-1]), tuple(pieces[end:])))
    if len(kinds) > 1 or "" in extensions:
        raise ConfigError(
            f"field {name!r}: {text!r} must name members of one kind, as 'jpg;png' does"
        )
    return Choice(tuple(dict.fromkeys(extensions)), *kinds.pop())


def usual_fields(label: str, names: Iterable[str]) -> dict[str, Choice]:
    """One for each extension that at least half of these members' samples have, named after it.

    Images that no sample has in two formats are one field.
    """
    samples = collections.defaultdict(list)
    for key, extension in map(split_name, names):
        if extension:
            samples[key].append(extension)
    if not samples:
        raise DataError(f"{label} holds no samples: files with an extension, such as 0001.jpg")
    roles = [[_role(x, extensions) for x in extensions] for extensions in samples.values()]
    counts, wanted = collections.Counter(x for sample in roles for x in sample), {}
    for sample, extensions in zip(roles, samples.values(), strict=True):
        for role, extension in zip(sample, extensions, strict=True):
            if 2 * counts[role] >= max(counts.values()) and role not in wanted:
                others = [role[:-1] + x[1:] for x in SUFFIXES if role.endswith("*")]
                choices = tuple(dict.fromkeys([extension, *others]))
                wanted[role] = Choice(choices, Content.of(extension))
    # A format that is a field of its own, such as masks in PNG, stands in for no other.
    named = {x.extensions[0]: x for x in wanted.values()}
    return {
        name: x._replace(extensions=tuple(y for y in x.extensions if y == name or y not in named))
        for name, x in named.items()
    }


def _role(extension: str, all_of_sample: Sequence[str]) -> str:
    """An image's format is replaced by a star, unless that would make two members the same."""

    def starred(text: str) -> str:
        start, dot, _ = text.rpartition(".")
        return f"{start}{dot}*" if Content.of(text) is Content.IMAGE else text

    is_alone = sum(starred(x) == starred(extension) for x in all_of_sample) == 1
    return starred(extension) if is_alone else extension
