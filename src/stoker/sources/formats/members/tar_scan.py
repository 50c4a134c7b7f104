"""Sorts the members of one WebDataset shard into samples, and surveys those that fields want."""

import array
import hashlib
import itertools
from collections.abc import Sequence

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.packed_names import PackedNames
from stoker.sources.formats.members.contents import MAX_MEMBER_BYTES, TOO_LARGE, Content
from stoker.sources.formats.members.indexing import Archive
from stoker.sources.formats.members.surveys import Notes, Survey, survey_of
from stoker.sources.formats.members.tar_fields import Choice, split_name
from stoker.sources.formats.members.tar_walk import NOT_PLAIN, PLAIN_TYPES, TarWalk, walking
from stoker.sources.formats.progress import Progress
from stoker.sources.model.excerpts import EXCERPT_BYTES, FILE_EXCERPTS

# A sample's extensions are bits of one word. Any further ones are not told apart.
_MOST_EXTENSIONS = 63
_AMBIGUOUS = "its key comes again later, and it is unclear which members belong to which sample"


def scan_shard(wanted: Sequence[Choice], file: Archive, progress: Progress) -> Notes:
    """The notes of field `k` have names that start with "k "."""
    scan = _Scan(wanted)
    with walking(file, progress) as walk:
        scan.run(walk)
    return scan.notes(file.path, walk.damage) | walk.notes()


class _Scan:
    """A key's members may lie anywhere in the shard. A repeated one starts another sample."""

    def __init__(self, wanted: Sequence[Choice]) -> None:
        self._surveys = [
            survey_of(x.content, x.path, f"it has no member .{' or .'.join(x.extensions[:3])}")
            for x in wanted
        ]
        extensions = dict.fromkeys(x for field in wanted for x in field.extensions)
        self._bits = {x: 1 << k for k, x in enumerate(extensions)}
        self._wanted_bits = (1 << len(extensions)) - 1
        # For each extension: the surveys that take it, each with the bits of those it prefers.
        self._takers: dict[str, list[tuple[Survey, int]]] = {x: [] for x in extensions}
        for field, survey in zip(wanted, self._surveys, strict=True):
            for k, extension in enumerate(field.extensions):
                preferred = sum(self._bits[x] for x in field.extensions[:k])
                self._takers[extension].append((survey, preferred))
        self._keys: list[str] = []
        self._found = array.array("q")  # The bits of each sample's extensions.
        self._last_row, self._digest = -1, hashlib.blake2b(digest_size=16)

    def run(self, walk: TarWalk) -> None:
        keys, found, bits, takers = self._keys, self._found, self._bits, self._takers
        sizes = {x: max(survey.wanted_bytes for survey, _ in y) for x, y in takers.items()}
        rows, row, has_returned = dict[str, int](), -1, False
        for info in walk:
            key, extension = split_name(info.name)
            is_plain = info.type in PLAIN_TYPES and info.sparse is None
            if not extension or (not is_plain and info.isdir()):
                continue
            if extension not in bits and len(bits) < _MOST_EXTENSIONS:
                bits[extension] = 1 << len(bits)
            before, bit, row = row, bits.get(extension, 0), rows.get(key, -1)
            if row < 0 or found[row] & bit:
                if row == before and has_returned:  # The members just added may be the new one's.
                    self._fail(row, _AMBIGUOUS)
                rows[key] = row = len(keys)
                keys.append(key)
                found.append(0)
                has_returned = False
            elif row != before:
                has_returned = True
            found[row] |= bit
            if (size := sizes.get(extension)) is None:
                continue
            fault = "" if is_plain else NOT_PLAIN
            if size == MAX_MEMBER_BYTES < info.size:
                fault, size = TOO_LARGE, 0
            if row < FILE_EXCERPTS:
                start = walk.read(info, max(size, EXCERPT_BYTES))
                self._digest.update(start[:EXCERPT_BYTES])
            else:
                start = walk.read(info, size) if size else b""
            for survey, preferred in takers[extension]:
                if found[row] & preferred:
                    continue
                if fault:
                    survey.fail(row, fault)
                else:
                    survey.add(row, info.offset_data, info.size, start)
        self._last_row = row

    def notes(self, label: str, damage: str) -> Notes:
        is_sample = self._are_samples()
        if len(is_sample) and not is_sample.any() and not damage:
            wanted, others = len(self._takers), list(self._bits)
            raise DataError(
                f"{label} has no member with any of the extensions {others[:wanted]}; it has "
                f"{others[wanted : wanted + 8]}"
            )
        if damage and not len(is_sample):
            raise DataError(f"{label} is cut off or damaged before its first sample")
        if damage:
            is_sample[self._last_row] = True
            self._fail(self._last_row, damage)
        keys = PackedNames(itertools.compress(self._keys, is_sample.tolist()), "utf-8").packed
        notes = {
            f"{k} {name}": values
            for k, survey in enumerate(self._surveys)
            for name, values in survey.notes(len(is_sample), is_sample).items()
        }
        self._digest.update(keys.data)
        for k in range(len(self._surveys)):
            self._digest.update(notes[f"{k} size"].astype("<i8").data)
        identity = np.frombuffer(self._digest.digest(), np.uint8)
        return notes | {"keys": keys, "identity": identity} | self._left_out(is_sample)

    def _fail(self, row: int, cause: str) -> None:
        for survey in self._surveys:
            survey.fail(row, cause)

    def _left_out(self, is_sample: Array) -> Notes:
        """The names of members that may be missed, and of extensions that most samples have."""
        found, strays, unused = np.frombuffer(self._found, np.int64), list[str](), []
        kinds = set(map(Content.of, self._takers)) - {Content.TEXT, Content.JSON, Content.BYTES}
        endings = tuple(f".{x}" for x in self._takers)
        for extension, bit in list(self._bits.items())[len(self._takers) :]:
            has_it = found & bit != 0
            if Content.of(extension) in kinds or extension.endswith(endings):
                strays += (
                    f"{self._keys[k]}.{extension}" for k in np.flatnonzero(has_it & ~is_sample)
                )
            if 2 * np.count_nonzero(has_it & is_sample) > np.count_nonzero(is_sample):
                unused.append(extension)
        return {"stray": np.array(strays[:1], str), "unused": np.array(unused, str)}

    def _are_samples(self) -> Array:
        """Unlike a README, a sample that lacks all wanted members has one that the others have."""
        found = np.frombuffer(self._found, np.int64)
        usual = np.bitwise_or.reduce(found[found & self._wanted_bits != 0])
        are_samples: Array = found & usual != 0
        return are_samples
