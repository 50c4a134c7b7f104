"""Finds the nodes of HDF5's indexes from their roots, so that a whole level is fetched at once.

What is found here only says which bytes to fetch. h5py reads them itself, so a mistake costs time
and never gives a wrong value. Addresses count from the superblock, and have 8 bytes, as lengths do.
"""

import struct
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

_WORD = _GROUP_KEY = 8
_CHECKSUM = 4
# The signature, version and kind of a block of an array, and the address of the array's header.
_ARRAY_PREFIX = 14
_TREE_PREFIX, _USUAL_TREE_KEYS = 24, 65
_TREE_2_PREFIX = 6
_CHUNK_RECORDS = (10, 11)
_SYMBOL_NODE_BYTES = 1024  # Three times the usual size, which only the superblock gives.


class Node(NamedTuple):
    """A run of bytes, and what finds the nodes that it points at."""

    address: int
    size: int
    children: Callable[[bytes], Iterator["Node"]] | None = None


class IndexTop(NamedTuple):
    """The top of an index: that of a dataset's chunks, or of a group's names."""

    node: Node
    is_of_chunks: bool


def root_in(address: int, data: bytes) -> IndexTop | None:
    """The index that starts with `data`, which is all of one read of HDF5's, if any does."""
    node, signature = partial(Node, address, len(data)), data[:4]
    if len(data) < _TREE_PREFIX:
        return None
    if signature == b"TREE":
        return IndexTop(node(_below_tree_node), is_of_chunks=data[4] == 1)
    if signature == b"BTHD":
        return IndexTop(node(_below_tree_2_header), is_of_chunks=data[5] in _CHUNK_RECORDS)
    if signature == b"FAHD":
        return IndexTop(node(_below_fixed_array), is_of_chunks=True)
    if signature == b"EAHD":
        return IndexTop(node(_below_extensible_array), is_of_chunks=True)
    if signature == b"FRHP":
        return IndexTop(node(_below_fractal_heap), is_of_chunks=False)
    return None


def children_of(node: Node, data: bytes) -> list[Node]:
    """Bytes that make no sense have none. Unused entries give addresses past any file's end."""
    try:
        return list(node.children(data)) if node.children else []
    except (struct.error, ArithmeticError, IndexError, ValueError):
        return []


def _addresses(data: bytes, offset: int, count: int) -> tuple[int, ...]:
    return struct.unpack_from(f"<{count}Q", data, offset)


def _log2(number: int) -> int:
    return number.bit_length() - 1


def _bytes_for(bits: int) -> int:
    return -(-bits // 8)


def _below_tree_node(data: bytes) -> Iterator[Node]:
    """A version-1 B-tree, whose nodes have one size, and hold keys and addresses in turn."""
    signature, is_of_chunks, level, count = struct.unpack_from("<4sBBH", data)
    if signature != b"TREE" or (is_of_chunks and not level):
        return
    key = _chunk_key_bytes(data, count) if is_of_chunks else _GROUP_KEY
    for address in _tree_addresses(data, key, count):
        yield Node(address, len(data), _below_tree_node) if level else _symbol_node(address)


def _symbol_node(address: int) -> Node:
    return Node(address, _SYMBOL_NODE_BYTES)


def _tree_addresses(data: bytes, key: int, count: int) -> tuple[int, ...]:
    return struct.unpack_from("<" + f"{key}xQ" * count, data, _TREE_PREFIX)


def _chunk_key_bytes(data: bytes, count: int) -> int:
    """A key has two words and one for each axis. The node's size allows only a few ranks."""
    room = len(data) - _TREE_PREFIX + _WORD
    keys = [x for x in range(3 * _WORD, 35 * _WORD, _WORD) if room % (2 * (x + _WORD)) == x + _WORD]
    for key in sorted(keys, key=lambda x: room != _USUAL_TREE_KEYS * (x + _WORD)):
        if count < room // (key + _WORD) and all(_tree_addresses(data, key, count)):
            return key
    raise ValueError("no rank fits the node")


class _Tree2(NamedTuple):
    """The sizes in a version-2 B-tree."""

    node: int
    record: int
    counter: int  # Of the field that says how many records a child has.
    pointers: list[int]  # Of a pointer to a child, by the child's depth.

    def at(self, address: int, depth: int, records: int) -> Node:
        return Node(address, self.node, partial(self._below, depth, records) if depth else None)

    def _below(self, depth: int, records: int, data: bytes) -> Iterator[Node]:
        first = _TREE_2_PREFIX + records * self.record
        for k in range(records + 1 if data.startswith(b"BTIN") else 0):
            place = first + k * self.pointers[depth - 1]
            address, count = struct.unpack_from(f"<Q{self.counter}s", data, place)
            yield self.at(address, depth - 1, int.from_bytes(count, "little"))


def _below_tree_2_header(data: bytes) -> Iterator[Node]:
    node, record, depth, root, records = struct.unpack_from("<6xIHB3xQH", data)
    room = node - _TREE_2_PREFIX - _CHECKSUM
    most_below = room // record
    count = _bytes_for(most_below.bit_length())
    pointers = [_WORD + count]
    for _ in range(1, depth):  # A pointer to an inner node also counts all the records below it.
        most = (room - pointers[-1]) // (record + pointers[-1])
        most_below = (most + 1) * most_below + most
        pointers.append(_WORD + count + _bytes_for(most_below.bit_length()))
    yield _Tree2(node, record, count, pointers).at(root, depth, records)


def _below_fixed_array(data: bytes) -> Iterator[Node]:
    """It has one block, with its pages directly behind it."""
    entry, page_bits, count, address = struct.unpack_from("<6xBBQQ", data)
    pages = -(-count >> page_bits)
    yield Node(address, _ARRAY_PREFIX + _bytes_for(pages) + count * entry + (pages + 1) * _CHECKSUM)


class _ExtensibleArray(NamedTuple):
    """An array in levels, which have in turn twice the entries in a block and twice the blocks.

    The index block points at the blocks of the first levels, and at a list of those of each other.
    """

    entry: int
    bits: int
    first_entries: int  # Those in the index block itself.
    least_entries: int
    least_blocks: int  # Of a level that has a list.
    page_bits: int

    def index_block(self, address: int) -> Node:
        levels = 1 + self.bits - _log2(self.least_entries)
        direct = 2 * _log2(self.least_blocks)
        blocks = [level for level in range(direct) for _ in range(self._blocks(level))]
        first = _ARRAY_PREFIX + self.first_entries * self.entry

        def children(data: bytes) -> Iterator[Node]:
            yield from map(self._block, blocks, _addresses(data, first, len(blocks)))
            lists = _addresses(data, first + len(blocks) * _WORD, levels - direct)
            yield from map(self._list, range(direct, levels), lists)

        return Node(address, first + (len(blocks) + levels - direct) * _WORD + _CHECKSUM, children)

    def _list(self, level: int, address: int) -> Node:
        count = self._blocks(level)
        first = _ARRAY_PREFIX + _bytes_for(self.bits) + count * _bytes_for(self._pages(level))

        def children(data: bytes) -> Iterator[Node]:
            return (self._block(level, x) for x in _addresses(data, first, count))

        return Node(address, first + count * _WORD + _CHECKSUM, children)

    def _block(self, level: int, address: int) -> Node:
        size = self._entries(level) * self.entry + (self._pages(level) + 1) * _CHECKSUM
        return Node(address, _ARRAY_PREFIX + _bytes_for(self.bits) + size)

    def _blocks(self, level: int) -> int:
        return 1 << level // 2

    def _entries(self, level: int) -> int:
        return self.least_entries << (level + 1) // 2

    def _pages(self, level: int) -> int:
        pages = self._entries(level) >> self.page_bits
        return pages if pages > 1 else 0


def _below_extensible_array(data: bytes) -> Iterator[Node]:
    *sizes, address = struct.unpack_from("<6x6B48xQ", data)
    yield _ExtensibleArray(*sizes).index_block(address)


class _FractalHeap(NamedTuple):
    """A table of blocks, which double in size from its third row on. The largest are tables too."""

    width: int
    first_size: int
    largest_size: int
    bits: int

    def table(self, address: int, rows: int) -> Node:
        first = 5 + _WORD + _bytes_for(self.bits)

        def children(data: bytes) -> Iterator[Node]:
            for k, child in enumerate(_addresses(data, first, rows * self.width)):
                size = self.first_size << max(k // self.width - 1, 0)
                inner_rows = _log2(size) - _log2(self.first_size * self.width) + 1
                is_table = size > self.largest_size
                yield self.table(child, inner_rows) if is_table else Node(child, size)

        return Node(address, first + rows * self.width * _WORD + _CHECKSUM, children)


def _below_fractal_heap(data: bytes) -> Iterator[Node]:
    filters, *sizes, address, rows = struct.unpack_from("<7xH101xHQQH2xQB", data)
    heap = _FractalHeap(*sizes)
    if not filters:
        yield heap.table(address, rows) if rows else Node(address, heap.first_size)
