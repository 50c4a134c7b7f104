"""Splitting dense leaves and merging empty ones, one level at a time."""

from typing import TypeAlias

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.volume.model import octrees
from stoker.volume.model.blocks import ArrayKind, Block, excess

Contents: TypeAlias = dict[ArrayKind, Array]


def refine(block: Block, contents: Contents, threshold: float, levels: int) -> tuple[Contents, int]:
    """Split each leaf whose optical depth exceeds `threshold`, down to at most `levels`.

    Also returns how many did.
    """
    alpha = contents[ArrayKind.ALPHA]
    tree, node, first_child = octrees.nodes(contents[ArrayKind.TREES], len(alpha))
    sides = octrees.sides(block, node)
    may_split = (first_child == 0) & (octrees.DEPTHS[node] < min(levels, block.levels) - 1)
    parents = np.flatnonzero(may_split & (alpha * sides > threshold))
    if not len(parents):
        return contents, 0
    if reason := excess(block, len(alpha) + 8 * len(parents)):
        raise ConfigError(reason)

    origins = np.concatenate([np.arange(len(alpha)), parents.repeat(8)])
    children = 8 * node[parents, None] + np.arange(1, 9)
    order = _packed_order(tree[origins], np.concatenate([node, children.ravel()]))
    refined = _rebuild(contents, tree[parents], node[parents], origins[order])
    is_new = order >= len(alpha)
    refined[ArrayKind.ALPHA][is_new] = threshold / sides[origins[order[is_new]]]
    refined[ArrayKind.COUNTS][is_new] = 0
    return refined, len(parents)


def merge(block: Block, contents: Contents, threshold: float) -> tuple[Contents, int]:
    """Join each eight sibling leaves that all stay under `threshold`."""
    alpha = contents[ArrayKind.ALPHA]
    tree, node, first_child = octrees.nodes(contents[ArrayKind.TREES], len(alpha))
    is_thin_leaf = (first_child == 0) & (alpha * octrees.sides(block, node) < threshold)
    parents = np.flatnonzero(first_child)
    children = first_child[parents, None] + np.arange(8)
    joined = is_thin_leaf[children].all(axis=1)
    parents, children = parents[joined], children[joined]
    if not len(parents):
        return contents, 0

    changed = {kind: array.copy() for kind, array in contents.items()}
    densest = children[:, 0] + alpha[children].argmax(axis=1)
    changed[ArrayKind.ALPHA][parents] = alpha[children].mean(axis=1, dtype=float)
    changed[ArrayKind.MIXTURES][parents] = contents[ArrayKind.MIXTURES][densest]
    changed[ArrayKind.COUNTS][parents] = 0
    kept = np.delete(np.arange(len(alpha)), children.ravel())
    origins = kept[_packed_order(tree[kept], node[kept])]
    return _rebuild(changed, tree[parents], node[parents], origins), len(parents)


def _packed_order(tree: Array, node: Array) -> Array:
    return np.argsort(tree.astype(np.int64) * octrees.ALL_NODES + node, kind="stable")


def _rebuild(contents: Contents, tree: Array, node: Array, origins: Array) -> Contents:
    """Contents with these nodes' splits toggled, and each cell copied from its origin."""
    trees = contents[ArrayKind.TREES].copy()
    octrees.toggle_splits(trees, tree, node)
    octrees.pack(trees)
    return {
        kind: trees if kind is ArrayKind.TREES else array.take(origins, axis=0)
        for kind, array in contents.items()
    }
