"""Shallow octrees in 16 bytes: making, checking, listing and reshaping them.

The root is node 0, and node n has the children 8n+1 to 8n+8. Byte 0 says whether the root is
split, bytes 1 to 9 have one such bit for each of the nodes 1 to 72, and bytes 10 to 13 hold the
index of the root's cell. The cells of a tree follow each other in the order of their nodes.
"""

from typing import Any

import numpy as np

from stoker.fields import Array
from stoker.native.compile import helper, jit
from stoker.native.memory import intrinsic
from stoker.volume.model.blocks import Block

SPLITTABLE_NODES = 73
ALL_NODES = 585


@intrinsic
def count_bits(typing: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return word(word), generate


def bases(trees: Array) -> Array:
    """Each tree's first cell, as a view that can be assigned to."""
    return np.ndarray(len(trees), "<i4", trees, offset=10, strides=16)


def sizes(trees: Array) -> Array:
    """How many cells each tree has."""
    cells: Array = 1 + 8 * np.bitwise_count(trees[:, :10]).sum(axis=1, dtype=np.int64)
    return cells


def pack(trees: Array) -> int:
    """Lay the trees' cells end to end, and return how many there are."""
    cells = sizes(trees)
    bases(trees)[:] = np.cumsum(cells) - cells
    return int(cells.sum())


def fill_initial(trees: Array, levels: int) -> None:
    trees[:] = 0
    trees[:, 0] = levels > 1
    trees[:, 1] = 255 * (levels > 2)
    trees[:, 2:10] = 255 * (levels > 3)
    pack(trees)


def flaw(trees: Array, levels: int, cells: int | None) -> str | None:
    """What makes these trees unsafe for a kernel, whose arrays have `cells` cells; or None."""
    bad_tree, total, in_order = _inspect(trees, bases(trees), levels)
    if bad_tree >= 0:
        return f"tree {bad_tree} is not an octree of at most {levels} levels"
    if cells is not None and total != cells:
        return f"its trees have {total} cells, but the block's data has {cells}"
    if not in_order:
        order = np.argsort(bases(trees), kind="stable")
        lengths = sizes(trees)[order]
        misplaced = order[bases(trees)[order] != np.cumsum(lengths) - lengths]
        if len(misplaced):
            return f"the cells of tree {misplaced[0]} overlap another's or lie outside the data"
    return None


@jit
def _inspect(trees: Array, first_cells: Array, levels: int) -> tuple[int, int, bool]:
    words = trees.view(np.uint64)
    total, in_order = 0, True
    for tree in range(len(trees)):
        in_order &= first_cells[tree] == total
        total += 1
        if not words[tree, 0] | words[tree, 1] & np.uint64(0xFFFF):
            continue
        if trees[tree, 0] != 1 or levels < 2 or (trees[tree, 1] and levels < 3):
            return tree, 0, False
        total += 8 + 8 * count_bits(np.int64(trees[tree, 1]))
        for child in range(8):
            below = np.int64(trees[tree, 2 + child])
            if below and (levels < 4 or not _is_split(trees, tree, 1 + child)):
                return tree, 0, False
            total += 8 * count_bits(below)
    return -1, total, in_order


def nodes(trees: Array, cells: int) -> tuple[Array, Array, Array]:
    """For each cell: its tree, its node number, and its first child's cell (0 for a leaf)."""
    tree, node, first_child = np.zeros((3, cells), np.int32)
    _list_nodes(trees, bases(trees), tree, node, first_child)
    return tree, node, first_child


@jit
def _list_nodes(
    trees: Array, first_cells: Array, tree_of: Array, node_of: Array, first_child: Array
) -> None:
    for tree in range(len(trees)):
        cell = first_cells[tree]
        end = cell + 1
        while cell < end:
            tree_of[cell] = tree
            if _is_split(trees, tree, node_of[cell]):
                first_child[cell] = end
                for child in range(8):
                    node_of[end + child] = 8 * node_of[cell] + 1 + child
                end += 8
            cell += 1


@helper
def _is_split(trees: Array, tree: int, node: int) -> bool:
    if node >= SPLITTABLE_NODES:
        return False
    byte, bit = (0, 0) if node == 0 else (1 + (node - 1) // 8, (node - 1) % 8)
    return bool(trees[tree, byte] >> bit & 1)


def toggle_splits(trees: Array, tree: Array, node: Array) -> None:
    """Split these nodes if they are leaves, and make them leaves if they are split."""
    place = np.where(node == 0, 0, node + 7)
    np.bitwise_xor.at(trees, (tree, place // 8), (1 << place % 8).astype(np.uint8))


def _node_geometry() -> tuple[Array, Array]:
    depths, corners = np.zeros(ALL_NODES, np.int8), np.zeros((ALL_NODES, 3))
    for node in range(1, ALL_NODES):
        parent, child = divmod(node - 1, 8)
        depths[node] = depths[parent] + 1
        halves = np.array([child & 1, child >> 1 & 1, child >> 2])
        corners[node] = corners[parent] + halves * 0.5 ** depths[node]
    return depths, corners


# By node number: the depth, and the lowest corner within the root's unit cube.
DEPTHS, _CORNERS = _node_geometry()


def sides(block: Block, node: Array) -> Array:
    lengths: Array = block.side * 0.5 ** DEPTHS[node].astype(float)
    return lengths


def centres(block: Block, tree: Array, node: Array) -> Array:
    roots = np.column_stack(np.unravel_index(tree, block.shape))
    corners = block.lower + block.side * (roots + _CORNERS[node])
    middles: Array = corners + sides(block, node)[:, None] / 2
    return middles
