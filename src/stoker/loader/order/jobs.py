"""One rank's batches from a cursor on, several to a job."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.loader.order.buckets import BucketSampler
from stoker.loader.order.cursor import Cursor, Segment
from stoker.loader.order.epoch import LOOP, Epoch, EpochConfig
from stoker.loader.order.residency import plan_residency
from stoker.loader.order.row_groups import RowGroups, plan_row_groups
from stoker.loader.order.sampler import SampleIds, Sampler, ShardedSampler, joined
from stoker.sources.model.view import View


class Job(NamedTuple):
    """A few consecutive batches that one worker fills in one go."""

    samples: SampleIds
    sizes: list[int]  # Of each batch.
    real: int  # The samples from this one on are padding.
    epoch: int  # That of the last sample.


class _Plan(NamedTuple):
    """The data as a segment counted it, and its row groups if that streamed them."""

    view: View
    groups: RowGroups | None


def jobs_from(
    cursor: Cursor,
    view: View,
    groups: RowGroups | None,
    *,
    seed: int,
    shuffle: bool,
    rank: int,
    batches: int,
    sizes: Mapping[str, Array] | None = None,
) -> Iterator[Job]:
    """Jobs of up to so many `batches`. Moving `cursor` later does not change them.

    `groups` is the loader's present plan for streaming, if it streams. `sizes` has those of the
    samples in each field that the cursor's segments are bucketed by.
    """
    start, first = replace(cursor), Epoch(seed, cursor.epoch, shuffle)
    samplers = _samplers(start, view, groups, first, sizes or {})
    return (_endless if start.config.last == LOOP else _one_epoch)(start, samplers, rank, batches)


def _samplers(
    cursor: Cursor, view: View, groups: RowGroups | None, first: Epoch, sizes: Mapping[str, Array]
) -> Iterator[tuple[int, Sampler]]:
    """The number and sampler of what is left of the cursor's epoch, then of each later one."""

    def sampler(epoch: Epoch, at: Segment, plan: _Plan, undelivered: Array | None) -> Sampler:
        config = at.config
        arguments = (epoch, config, plan.groups, cursor.total, undelivered, plan.view)
        if config.bucket_by is None:
            return ShardedSampler(*arguments)
        phase = config.phase(at.progress)
        return BucketSampler(*arguments, sizes=sizes[config.bucket_by], phase=phase)

    present, now = _Plan(view, groups), Segment(cursor.config, cursor.progress)
    if cursor.count:
        undelivered = None
        # Earlier segments of the epoch are replayed on ids alone, each with its own window.
        for past in cursor.past:
            replayed = sampler(first, past, plan_of(view, past.config, first.shuffle), undelivered)
            undelivered = np.ones(cursor.total, bool) if undelivered is None else undelivered
            replayed.strike_delivered(undelivered, past.progress)
            del replayed
        yield first.number, sampler(first, now, present, undelivered)
    passed = cursor.count
    for number in itertools.count(first.number + 1):
        later = now._replace(progress=now.progress - passed)
        yield number, sampler(first._replace(number=number), later, present, None)
        passed += cursor.total


def plan_of(view: View, config: EpochConfig, shuffle: bool) -> _Plan:
    """That of a stored segment. Its window must work, since the kernels rely on that."""
    if not config.window:
        return _Plan(view, None)
    copy = _copy_with_remote(view, config.remote)
    residency, groups = plan_residency(copy, config.window), None
    if residency.streamed:
        groups = plan_row_groups(copy, residency, config.batch_size, shuffle)
    if not groups or groups.mixed_blocks < 1:
        raise ConfigError(
            f"this state is damaged: no loader streams this data through a window of "
            f"{config.window} bytes"
        )
    return _Plan(copy, groups)


def _copy_with_remote(view: View, remote: tuple[int, ...]) -> View:
    """The same data, as it is counted where just those columns are remote."""
    was_remote = {column: k in remote for k, column in enumerate(view.table.columns)}
    return view.with_columns(lambda x: replace(x, was_remote=was_remote[x]))


def _one_epoch(
    cursor: Cursor, samplers: Iterator[tuple[int, Sampler]], rank: int, batches: int
) -> Iterator[Job]:
    if cursor.finished:
        return
    config, count = cursor.config, cursor.count
    config.require_no_empty_batch(count)
    epoch, sampler = next(samplers)
    steps, size, share = config.length(count), config.batch_size, config.share(count, rank)
    for first in range(cursor.progress, steps, batches):
        end = min(first + batches, steps)
        if end < steps - 1:
            samples = sampler.between(rank, first * size, end * size)
            yield Job(samples, [size] * (end - first), len(samples.ids), epoch)
        elif config.last == "pad":
            # Padding repeats a real sample, so that any transform and any model can take it.
            positions = np.arange(first * size, end * size).clip(max=max(share - 1, 0))
            real = min(max(share - first * size, 0), len(positions))
            samples = sampler.at(rank if share else 0, positions)
            yield Job(samples, [size] * (end - first), real, epoch)
        else:
            cuts = [config.delivered(count, rank, step) for step in range(first, end + 1)]
            samples = sampler.between(rank, cuts[0], cuts[-1])
            yield Job(samples, np.diff(cuts).tolist(), len(samples.ids), epoch)


def _endless(
    cursor: Cursor, samplers: Iterator[tuple[int, Sampler]], rank: int, batches: int
) -> Iterator[Job]:
    config, samples = cursor.config, batches * cursor.config.batch_size
    epoch, sampler = next(samplers)
    # Ranks take turns across the ends of epochs. This is our next turn, counted in this epoch.
    turn = cursor.progress + rank
    while True:
        pieces, wanted = [], samples
        while wanted:
            while turn >= sampler.count:
                turn -= sampler.count
                del sampler  # Two epochs' draws need not be held at once.
                epoch, sampler = next(samplers)
            # Where epochs do not divide evenly, our turns fall in another rank's share of one.
            first, owner = divmod(turn, config.world_size)
            count = min(wanted, config.share(sampler.count, owner) - first)
            pieces.append(sampler.between(owner, first, first + count))
            turn, wanted = turn + count * config.world_size, wanted - count
        yield Job(joined(pieces), [config.batch_size] * batches, samples, epoch)
