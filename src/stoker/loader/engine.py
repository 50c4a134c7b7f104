"""Everything that a loader works out from its arguments, and the batches that follow from it."""

import functools
import os
import time
from collections.abc import Generator
from dataclasses import replace
from typing import Any

from stoker.cleanup import LaterInterrupt
from stoker.devices import device
from stoker.devices.protocol import ComputeDevice
from stoker.errors import ConfigError, warn
from stoker.fields import Array
from stoker.io.failures import ChangedError
from stoker.io.sharing.ledger import Sharing
from stoker.launchers import find_ranks
from stoker.loader.budget import checked_plan
from stoker.loader.container import fitted_memory
from stoker.loader.device.outputs import device_output
from stoker.loader.device.placement import Placement, place
from stoker.loader.device.prefetcher import DevicePrefetcher
from stoker.loader.device.uploader import DeviceUploader
from stoker.loader.file_watch import FileStates, FileWatch
from stoker.loader.host.pipeline import HostPipeline
from stoker.loader.host.prefetcher import HostPrefetcher
from stoker.loader.host.schedule import Schedule
from stoker.loader.jax_arrays import JaxArrays, ShardedArrays, sharding_of
from stoker.loader.marks import ID, VALID
from stoker.loader.options import Options
from stoker.loader.order.cursor import Cursor
from stoker.loader.order.digest import digest, without_codecs
from stoker.loader.order.epoch import LOOP, EpochConfig
from stoker.loader.order.jobs import jobs_from, plan_of
from stoker.loader.order.memory_plan import MemoryPlanner
from stoker.loader.order.pools import holding_pools
from stoker.loader.outputs import HandOver, hand_over
from stoker.loader.report.fallbacks import fallbacks_of_loader, warn_of_costly_fallbacks
from stoker.loader.report.idle_threads import warn_of_idle_threads
from stoker.loader.report.remedies import remedies_for
from stoker.loader.report.stats import Counters, Stats
from stoker.loader.sharding import default_threads, may_share_memory, resolve_shard
from stoker.loader.stages import plan_stages
from stoker.sources.model.view import View
from stoker.sources.ops.sizes import sizes_of
from stoker.threads import Future


class LoaderEngine:
    """The working part of a `Loader`: it turns a cursor into batches.

    Making one checks the arguments and plans the transforms and the memory. Files are opened and
    memory is allocated only for the first batch.
    """

    def __init__(self, view: View, options: Options) -> None:
        self._options = options
        self.trainers_shard: tuple[int, int] | None = None  # It stands in for `shard=None`.
        self.total = view.epoch_length
        if not self.total:
            raise ConfigError("the source has no samples")
        for name, added in ((ID, options.ids), (VALID, options.marks_valid)):
            if added and name in view.fields:
                raise ConfigError(f"the loader adds the field {name!r}; rename yours with select()")
        self.sharding = sharding_of(options.device, options.output)
        self.device = device("cpu" if self.sharding else options.device)
        self._given_view, self._sizes = view, dict[str, Array]()
        self.measure(options.bucket_by)
        size = options.batch_size
        self._largest_batch = size if options.ending in ("pad", "loop") else min(size, self.total)
        marks = (options.ids, options.marks_valid)
        self._stages = plan_stages(view, options.transform, self._largest_batch, *marks)
        self.view = self._stages.view
        self._counters = Counters()
        self._sharing: Sharing | None = None
        self._may_share = True
        self.plan_memory(options.missing_codecs)
        warn_of_costly_fallbacks(view)
        self._placement: Placement | None = None
        self._hand_over: HandOver | None = None
        if isinstance(self.device, ComputeDevice):
            self._output = device_output(options.output, self.device)
            room = self._plan.ring_bytes // (3 * self._largest_batch)
            self._placement = place(self._stages, self.device, options.device_memory or 0, room)
        elif self.sharding:
            self._hand_over = sharded = ShardedArrays(self.sharding, options.batch_size)
            options.shard = sharded.shard(options.shard, self._stages.loose)
        elif self.device.kind == "cpu":
            output = options.output or "numpy"
            self._hand_over = JaxArrays() if output == "jax" else hand_over(output)
        else:
            raise ConfigError(
                f'the loader fills batches on "cpu", "cuda" or "opencl", not on {self.device.name}'
            )

    def plan_memory(self, missing_codecs: frozenset[str]) -> None:
        """Divide `memory`, which decides the order. See `order.digest` for `missing_codecs`."""
        options, batch_bytes = self._options, self._largest_batch * self._stages.sample_bytes
        view = without_codecs(self.view, missing_codecs)
        planner = MemoryPlanner(view, options.batch_size, batch_bytes, options.shuffle)
        options.memory = fitted_memory(planner, options.memory, options.memory_is_default)
        options.memory_is_default = False  # A copy of the loader must keep the same order.
        self._plan, self._planner = checked_plan(planner, options.memory), planner
        if options.bucket_by is not None:
            self._plan = holding_pools(self._plan)
        self._pipeline: HostPipeline | DeviceUploader | None = None
        self._watch = FileWatch(self.view, self._plan.for_reader.streamed)
        for planned in ("config", "digest"):
            vars(self).pop(planned, None)

    def measure(self, name: str | None) -> None:
        """Find the samples' sizes in a field that this loader, or a restored state, buckets by."""
        if name is not None and name not in self._sizes:
            self._sizes[name] = sizes_of(self._given_view, name)

    def prepare_to_replay(self, config: EpochConfig, missing_codecs: frozenset[str]) -> None:
        """Refuse a restored segment that no loader of this data can have delivered."""
        self.measure(config.bucket_by)
        if (config.window, config.remote) != self._window():
            plan_of(without_codecs(self.view, missing_codecs), config, self._options.shuffle)

    @functools.cached_property
    def shard(self) -> tuple[int, int]:
        return resolve_shard(self._options.shard or self.trainers_shard)

    def present_shard(self) -> tuple[int, int]:
        """The shard of a loop that began now. Asking does not fix it."""
        return self._settled_shard() or resolve_shard("auto")

    def present_config(self) -> EpochConfig:
        """The config of a loop that began now. Asking does not fix the shard."""
        settled = self._settled_shard()
        world_size = settled[1] if settled else find_ranks().world_size
        config: EpochConfig | None = vars(self).get("config")
        return config if config and config.world_size == world_size else self._config(world_size)

    def follow_launch(self) -> None:
        """Take the present shard, if earlier batches were made before the job was launched."""
        if "shard" in vars(self) and self.shard != self.present_shard():
            del self.shard
            vars(self).pop("config", None)
            self.release()

    def _settled_shard(self) -> tuple[int, int] | None:
        """None for "auto" until it has found other ranks: a launcher may yet start them."""
        if (given := self._options.shard) != "auto":
            return given or self.trainers_shard or (0, 1)
        return self.shard if "shard" in vars(self) and self.shard[1] > 1 else None

    @functools.cached_property
    def config(self) -> EpochConfig:
        return self._config(self.shard[1])

    def _window(self) -> tuple[int, tuple[int, ...]]:
        """An `EpochConfig`'s `window` and `remote`."""
        window = self._plan.data_bytes if self._plan.streaming else 0
        columns = enumerate(self.view.table.columns)
        return window, tuple(k for k, x in columns if window and x.is_remote)

    def _config(self, world_size: int) -> EpochConfig:
        options, (window, remote) = self._options, self._window()
        config = EpochConfig(
            world_size, options.batch_size, window, options.ending, remote, options.bucket_by
        )
        config.require_no_empty_batch(self.total)
        if not config.length(self.total):
            warn(f'last="drop" leaves no batch of these {self.total} samples')
        return config

    @functools.cached_property
    def digest(self) -> str:
        return digest(self._planner.view)

    def batches(self, cursor: Cursor) -> Generator[Any, None, None]:
        """The batches from `cursor` on, which it moves along.

        They end early in a forked child, and if an endless loop finds that a file has changed.
        """
        options, counters, convert = self._options, self._counters, self._hand_over
        if isinstance(convert, ShardedArrays):
            convert.require_even_end(cursor)
        states = self._watch.check(raises=not options.masks_errors)
        if self._pipeline and self._is_outdated(states):
            self.release()
        # An earlier loop may have kept remote rows. Their checks run beside the first job.
        checks = self._watch.start_remote_checks() if self._pipeline else []
        for segment in cursor.past:  # A copy of a loader has yet to measure them.
            self.measure(segment.config.bucket_by)
        pipeline, epoch = self._open_pipeline(states), cursor.epoch
        asked = marked = time.perf_counter()
        jobs = self._schedule(cursor, pipeline.concurrency.batches, states)
        prefetcher = (
            HostPrefetcher(pipeline, jobs, counters, options.masks_errors)
            if isinstance(pipeline, HostPipeline)
            else DevicePrefetcher(pipeline, jobs, counters, options.masks_errors)
        )
        try:
            while pipeline.pid == os.getpid() and (filled := prefetcher.next_batches()):
                if checks and not self._passes(checks):
                    return
                now = time.perf_counter()
                counters.waited += now - asked
                counters.elapsed, marked = counters.elapsed + now - marked, now
                for size, batch in filled.batches(options.ids, options.marks_valid):
                    if convert:
                        batch = {name: convert(name, values) for name, values in batch.items()}
                    cursor.step()
                    counters.batches += 1
                    counters.samples += size
                    yield batch
                del filled, batch
                asked = time.perf_counter()
                if cursor.epoch != epoch and asked > self._watch.next_check:  # Only with loop=True.
                    epoch = cursor.epoch
                    if self._is_outdated(self._watch.check(raises=False)):
                        return
        finally:
            try:
                prefetcher.close()
                counters.elapsed += time.perf_counter() - marked
            except KeyboardInterrupt:
                # After a `break` this runs as the iterator is freed, where it would be dropped.
                prefetcher.close()
                del prefetcher, jobs  # Python 3.14 would free them later, and drop it there.
                _interrupt = LaterInterrupt()

    def release(self) -> None:
        """Let go of the slots, the kept data and the files."""
        self._pipeline = None

    def stats(self) -> Stats:
        threads = self._pipeline.concurrency.threads if self._pipeline else None
        remedies = remedies_for(
            self._options, self._stages, self._planner, self._plan, self._placement, self._host
        )
        layouts, fields = self.view.layouts, self.view.fields
        sample_bytes = sum(
            layouts[x].mean_bytes if x in layouts else y.nbytes for x, y in fields.items()
        )
        sharing = self._sharing or Sharing()
        fallbacks = (*fallbacks_of_loader(self._stages), *sharing.refusals)
        report = self._counters.report
        return report(sample_bytes, threads or 1, remedies, fallbacks, sharing.nbytes)

    @property
    def _host(self) -> HostPipeline | None:
        pipeline = self._pipeline
        return pipeline.host if isinstance(pipeline, DeviceUploader) else pipeline

    def _schedule(self, cursor: Cursor, batches: int, states: FileStates) -> Schedule:
        """The one that the last loop began to read, if that foresaw this loop. Else a new one."""
        seed = self._options.seed

        def starting_at(place: Cursor) -> Schedule:
            jobs = jobs_from(
                place,
                self._planner.view,
                self._plan.streaming,
                seed=seed,
                shuffle=self._options.shuffle,
                rank=self.shard[0],
                batches=batches,
                sizes=self._sizes,
            )
            return Schedule((replace(place), seed), jobs)

        host = self._host
        if not (host and self._may_read_next_epoch(host)):
            return starting_at(cursor)
        begun, host.next_epoch = host.next_epoch, None
        is_foreseen = begun and begun.held and begun.place == (cursor, seed)
        is_usable = is_foreseen and states == self._watch.on_opening
        schedule = begun if begun and is_usable else starting_at(cursor)
        following = starting_at(Cursor(self.total, self.config, cursor.epoch + 1))
        host.next_epoch = schedule.following = following
        return schedule

    def _may_read_next_epoch(self, host: HostPipeline) -> bool:
        """Only where that is cheap, and a file that changes before then is sure to be seen."""
        objects = self.view.table.objects
        return bool(
            self._plan.streaming
            and self.config.last != LOOP  # Its jobs run on by themselves.
            and self.config.length(self.total)
            and self.view.draw is None
            and host.reader.is_quick_to_queue
            and all(x.is_local and not x.is_checked_by_reads for x in objects)
        )

    def _passes(self, checks: list[Future[None]]) -> bool:
        """If not, the loop must begin again with nothing kept, so that changed rows are masked."""
        try:
            while checks:
                checks.pop().result()
        except ChangedError:
            if not self._options.masks_errors:
                raise
            self._may_share = False  # Other ranks may still keep the old rows.
            self.release()
            return False
        return True

    def _is_outdated(self, states: FileStates) -> bool:
        """Whether what is kept or held open no longer stands for the files."""
        files = self._host.reader.open_files if self._host else None
        return bool(files and files.has_failed_mapping) or self._watch.shows_change(states)

    def _open_pipeline(self, states: FileStates) -> HostPipeline | DeviceUploader:
        # A fork leaves behind the threads that were filling the parent's buffers.
        if self._pipeline is None or self._pipeline.pid != os.getpid():
            options, self._watch.on_opening = self._options, states
            shares = self._may_share and may_share_memory(self.shard[1])
            self._sharing = Sharing() if shares else None
            plan, batch_size = self._plan.shared_through(self._sharing), self._largest_batch
            steps = self.total // (batch_size * self.shard[1])
            threads = options.threads or default_threads()
            self._pipeline = (
                DeviceUploader(
                    self._placement,
                    self._output,
                    options,
                    plan,
                    batch_size,
                    steps,
                    threads,
                    self._counters,
                )
                if self._placement
                else HostPipeline(self._stages, plan, batch_size, steps, threads, options.prefetch)
            )
            if self._host:
                warn_of_idle_threads(self._host, self._planner, options.memory)
        return self._pipeline
