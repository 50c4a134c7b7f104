"""An epoch on a few ranks, with random breaks, restores, and changes of the arguments."""

import json
import pickle
import re

import numpy as np

import stoker
from stoker.sources.reading.routes import route_of
from stoker.units import parse_bytes
from tests.stress import caps
from tests.stress.compositions.batches import Batches


def enough_memory(source, memory, **options):
    """That budget, or the one that a loader asks for when it refuses it."""
    try:
        stoker.Loader(source, memory=memory, **options)
    except stoker.ConfigError as refusal:
        if figure := re.search(r'(too small|is spread over).*?memory="(.+?)"', str(refusal)):
            return parse_bytes(figure[2], "memory")
        raise
    return memory


class Training:
    """The ranks are loaders of this process, which take their steps in turn."""

    def __init__(self, made):
        self._made, self._source, self._reached = made, made.source, made.reached
        self._rng = rng = made.rng
        self._batches = Batches(rng, made.source, made.model)
        self._reached.update(self._batches.used)
        self._order = {"shuffle": bool(rng.random() < 0.8), "seed": int(rng.integers(99))}
        self._epoch, self._seen, self._held, self._ranks, self._loops = (
            rng.integers(3),
            [],
            [],
            [],
            [],
        )
        caps.note(f"{self._order}, epoch {self._epoch}, transform={self._batches.transform}")

    def run(self):
        try:
            self._choose(world=self._rng.integers(1, 4))
            self._start()
            for loader in self._ranks:
                loader.set_epoch(self._epoch)
            for action in self._rng.choice(ACTIONS, self._rng.integers(4)):
                self._take(self._rng.integers(len(self._ranks[0]) // 2 + 2))
                if not self._remaining():
                    break
                caps.note(f"after {len(self._seen)} samples: {action.__name__}")
                self._reached[action.__name__] += 1
                action(self)
            if self._loops or self._remaining():
                self._take()
            self._check_epoch()
            self._look_ahead(3)  # Into the next epoch.
            if self._rng.random() < 0.1:
                self._check_loop()
        finally:
            self._close()
        for batch in self._held:  # They must outlast their loaders.
            self._batches.check(batch)

    def restore(self):
        """New loaders, with other threads, must give what the old ones would have."""
        state, ahead = self._state(), self._look_ahead(3)
        self._start(state)
        self._assert_next(ahead)

    def rewind(self):
        """Leave the loop, start another epoch, and come back."""
        state, ahead = self._state(), self._look_ahead(3)
        self._loops = []
        for loader in self._ranks:
            loader.set_epoch(self._epoch + 1)
        self._look_ahead(2)
        self._loops = []
        for loader in self._ranks:
            loader.load_state_dict(state)
        self._assert_next(ahead)

    def reset(self):
        for loader in self._ranks:
            loader.reset()
        self._seen = []

    def resize(self):
        state = self._state()
        self._choose(world=self._rng.integers(1, 5))
        self._start(state)

    def move(self):
        """To a copy of the data, through a pickle."""
        self._source = pickle.loads(pickle.dumps(self._made.twin()))
        self.resize()

    def replace(self):
        self._choose(self._world)
        old, self._ranks = self._ranks, [x.replace(**self._options) for x in self._ranks]
        self._loops = []
        for loader in old:
            loader.close()

    def _choose(self, world):
        rng, sized = self._rng, self._batches.sized
        self._world, self._options = (
            int(world),
            {
                "batch_size": int(
                    rng.choice([1, 3, 8, 17, 64]) * rng.choice([1, self._made.data.size])
                ),
                "last": str(rng.choice(["pad", "pad", "partial", "drop"])),
                "bucket_by": str(rng.choice(sized)) if sized and rng.random() < 0.3 else None,
                "on_error": str(rng.choice(["raise", "raise", "mask"])),
            },
        )
        size, left = self._options["batch_size"], len(self._source) - len(self._seen)
        # "partial" cannot give every rank a last batch then, and "drop" might leave no batch.
        if size == 1 or left < 2 * size * world:
            self._options["last"] = "pad"
        options = self._arguments() | self._options
        memory = enough_memory(self._source, 1, **options)
        if (factor := rng.choice([1, 1, 1.3, 2, 4, 10, 10_000])) > 1:
            memory = enough_memory(self._source, min(int(memory * factor), 1 << 30), **options)
        self._options["memory"] = memory
        self._reached.update(["bucket_by"] * bool(self._options["bucket_by"]))
        self._reached[f'last="{self._options["last"]}"'] += 1
        caps.note(f"{world} ranks with {self._options}")

    def _arguments(self):
        return {"ids": True, "transform": self._batches.transform, **self._order}

    def _start(self, state=None):
        self._close()
        speed = {
            "threads": int(self._rng.integers(1, 7)),
            "prefetch": self._rng.choice([None, 1, 9]),
        }
        caps.note(f"  new loaders with {speed}")
        options = self._arguments() | self._options | speed
        for rank in range(self._world):
            self._ranks.append(stoker.Loader(self._source, shard=(rank, self._world), **options))
            if state:
                self._ranks[-1].load_state_dict(state)

    def _close(self):
        for loader in self._ranks:
            self._reached["retries"] += loader.stats().retries
            loader.close()
        self._ranks, self._loops = [], []

    def _state(self):
        (state,) = {json.dumps(loader.state_dict()) for loader in self._ranks}
        return json.loads(state)

    def _remaining(self):
        found, left = sum(x.remaining for x in self._ranks), len(self._source) - len(self._seen)
        tail = self._world * self._options["batch_size"] * (self._options["last"] == "drop")
        assert found == left or 0 < left - found < tail, (found, left)
        return found

    def _steps(self, count=None):
        """Each rank's batch, with its checked ids, for so many steps or to the epoch's end."""
        is_new, self._loops = not self._loops, self._loops or [*map(iter, self._ranks)]
        steps, size = zip(*self._loops, strict=True), self._options["batch_size"]
        for number, batches in enumerate(steps, 1):
            if is_new and number == 1:
                self._count_routes()
            for batch in batches:
                is_full = len(batch["_id"]) == size
                assert is_full or (self._options["last"] == "partial" and len(batch["_id"]))
                yield batch, self._batches.check(batch)
            if number == count:
                return
        self._loops = []

    def _take(self, count=None):
        for batch, ids in self._steps(count) if count != 0 else ():
            self._seen += ids
            self._reached["samples"] += len(ids)
            if self._rng.random() < 0.02:
                self._held.append(batch)

    def _look_ahead(self, count):
        return [batch for batch, _ in self._steps(count)]

    def _assert_next(self, batches):
        found = list(self._steps(len(batches) // self._world))
        for (batch, ids), expected in zip(found, batches, strict=True):
            self._seen += ids
            for name, values in expected.items():
                assert values.dtype == object or np.array_equal(batch[name], values), name

    def _count_routes(self):
        engine = self._ranks[0]._engine
        for column in engine.view.columns:
            route = route_of(column, engine.view.table, engine._plan.for_reader)
            self._reached[f"{route.name}, {'remote' if column.is_remote else 'local'}"] += 1
        self._reached["shared memory"] += bool(self._ranks[0].stats().shared_bytes)

    def _check_epoch(self):
        assert not self._remaining()
        # With the count that `_remaining` checked, this is "exactly once".
        drawn = self._drawn(self._epoch)
        assert (np.bincount(self._seen, minlength=len(drawn)) <= drawn).all()

    def _check_loop(self):
        """Endless batches run from one whole epoch into the next."""
        caps.note("loop=True")
        self._reached["loop"] += 1
        options = self._arguments() | {"batch_size": 23 * self._made.data.size, "loop": True}
        memory, seen = enough_memory(self._source, 1, **options), []
        with stoker.Loader(self._source, memory=memory, **options) as loader:
            for batch in loader:
                seen += self._batches.check(batch)
                if len(seen) > len(self._source):
                    break
        drawn = self._drawn(0)
        assert (np.bincount(seen[: len(self._source)], minlength=len(drawn)) == drawn).all()

    def _drawn(self, epoch):
        """How often each sample is in an epoch."""
        model = self._made.model
        drawn = np.ones(len(model.samples), int)
        if model.expected_counts is not None:
            with stoker.Loader(self._source, 256, **self._arguments()) as loader:
                loader.set_epoch(epoch)
                ids = np.concatenate([batch["_id"] for batch in loader])
            drawn = np.bincount(ids, minlength=len(drawn))
            assert len(ids) == len(self._source) and (abs(drawn - model.counts) < 1 + 1e-6).all()
        return drawn


ACTIONS = [
    getattr(Training, x) for x in ("restore", "rewind", "reset", "resize", "move", "replace")
]
