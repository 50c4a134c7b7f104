import numpy as np
import pytest
from numpy.testing import assert_allclose

from stoker import volume
from tests.volume import boxm2
from tests.volume.support import contents, open_blocks

THETA = -np.log(1 - 0.3)


def leaves_of(block):
    """Each leaf's index, by its corner and side."""
    return {(*corner, side): index for index, corner, side in block.leaves()}


def children_of(leaf):
    *corner, side = leaf
    return [(*(corner + side / 2 * np.array(half)), side / 2) for half in np.ndindex(2, 2, 2)]


def reshaped(tmp_path, block, method):
    scene = open_blocks(tmp_path / "before", [block])
    with volume.Tracer(scene) as tracer:
        count = getattr(tracer, method)()
    scene.save(tmp_path / "after")
    return count, boxm2.read(tmp_path / "after")[0]


def assert_same_cell(one, index, other, other_index):
    for part in "alpha", "mixtures", "counts":
        assert np.array_equal(getattr(one, part)[index], getattr(other, part)[other_index])


@pytest.mark.parametrize("bits", [8, 16])
def test_refine_splits_the_dense_leaves_once(tmp_path, bits):
    (before,) = boxm2.random_blocks("single", bits=bits)
    before.alpha *= 8
    count, after = reshaped(tmp_path, before, "refine")
    remaining, splits = leaves_of(after), 0
    for leaf, index in leaves_of(before).items():
        if before.alpha[index] * leaf[3] > THETA and leaf[3] > before.side / 8:
            children, splits = [remaining.pop(child) for child in children_of(leaf)], splits + 1
            assert_allclose(after.alpha[children], THETA / leaf[3], rtol=1e-6)
            assert (after.mixtures[children] == before.mixtures[index]).all()
            assert not after.counts[children].any()
        else:
            assert_same_cell(after, remaining.pop(leaf), before, index)
    assert count == splits > 50
    assert not remaining


def test_merge_joins_thin_siblings_and_leaves_empty_space_empty(tmp_path):
    (before,) = boxm2.random_blocks("single")
    count, after = reshaped(tmp_path, before, "merge")
    old, joins = leaves_of(before), 0
    for leaf, index in leaves_of(after).items():
        if leaf in old:
            assert_same_cell(after, index, before, old.pop(leaf))
        else:
            alphas, joins = before.alpha[[old.pop(child) for child in children_of(leaf)]], joins + 1
            assert (alphas * leaf[3] / 2 < THETA).all()
            assert_allclose(after.alpha[index], alphas.mean(), rtol=1e-6)
    assert count == joins > 20
    assert not old


@pytest.mark.parametrize("levels", [1, 2, 3, 4])
def test_refinement_ends_at_the_last_level_and_merging_undoes_it(levels):
    scene = volume.Scene.create((0, 0, 0), (2, 1, 1), 1, (2, 1, 1), levels=levels, opacity=0.9)
    with volume.Tracer(scene) as tracer:
        counts = [tracer.refine(0.5 / 4**level) for level in range(4)]
        assert counts == [2 * 8**level * (level < levels - 1) for level in range(4)]
        assert set(contents(scene)[:, 3]) == {0.5 ** (levels - 1)}
        while tracer.merge():
            pass
    assert scene.cells == 2
