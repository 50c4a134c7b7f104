"""The kernel that orders streamed samples, against the same arithmetic in NumPy."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker.loader.order import sampler
from stoker.loader.order.epoch import Epoch, EpochConfig, epoch_key
from stoker.loader.order.row_groups import RowGroups
from stoker.loader.order.window import shuffled_groups
from stoker.native.hashing import draws, permute
from stoker.prefetch.pool import Pool


def draw(key, numbers):
    return np.array([draws(np.array([key % 2**64], np.uint64), int(x))[0] for x in numbers], "u8")


def reference(epoch, groups):
    """Each position's sample, block and index in that block. All groups cost 1."""
    drawn, _, _ = shuffled_groups(epoch, groups)
    members = [np.arange(*groups.bounds[group : group + 2]) for group in drawn]
    cuts = range(0, len(members), groups.block_bytes)
    blocks = [np.concatenate(members[first : first + groups.block_bytes]) for first in cuts]
    starts = np.cumsum([0, *map(len, blocks)])
    width = min(groups.mixed_blocks, len(blocks)) if epoch.shuffle else 1
    lead = 0 if width == len(blocks) else width // 2
    key, rounds = epoch_key(epoch, "window", 0, int(starts[-1])), len(blocks) - width + 2 * lead + 1
    order = []
    for now in range(rounds):
        listed = []
        for number, block in enumerate(blocks):
            enters, leaves = max(number + lead - width + 1, 0), min(number + lead, rounds - 1)
            if enters <= now <= leaves:
                life, age = leaves - enters + 1, now - enters
                firsts = np.arange(0, len(block) - age, life)
                dealt = np.minimum(life, len(block) - firsts)
                chance = (draw(key, starts[number] + firsts) >> np.uint64(32)).astype(np.int64)
                indices = firsts + (age + (chance * dealt >> 32)) % dealt
                listed += [(block[index], number, index) for index in indices]
        places = np.arange(len(listed))
        if epoch.shuffle and listed:
            permute(places, len(listed), int(draw(key, [~now]).view(np.int64)[0]))
        order += [listed[place] for place in places]
    return order


@given(
    sizes=st.lists(st.integers(1, 9), min_size=1, max_size=60),
    groups_in_block=st.integers(1, 20),
    width=st.integers(1, 8),
    epoch=st.builds(Epoch, st.integers(0, 9), st.integers(0, 9), st.booleans()),
    steps=st.lists(st.integers(1, 30), min_size=1, max_size=3),
)
def test_the_order_is_the_same_however_it_is_cut_and_whoever_works_it_out(
    sizes, groups_in_block, width, epoch, steps
):
    total, costs = sum(sizes), np.ones(len(sizes), np.int64)
    groups = RowGroups(None, np.cumsum([0, *sizes]), costs, groups_in_block, 9, 10, width, 1)
    order = sampler.ShardedSampler(epoch, EpochConfig(1, 1, 1, "partial"), groups, total)
    ends = itertools.takewhile(total.__gt__, itertools.accumulate(itertools.cycle(steps)))
    found, pool = [], Pool(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sampler, "_LOOKAHEAD_SAMPLES", 40)
        for first, end in itertools.pairwise([0, *ends, total]):
            ids, _, places, errand = order.between(0, first, end)
            if errand and first % 2:
                errand.task = pool.submit_program(errand.program, None)
            found += zip(ids, places.block_of, places.in_block, strict=True)
    pool.close()
    assert found == reference(epoch, groups)
