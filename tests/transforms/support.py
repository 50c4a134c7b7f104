"""Runs transforms through a loader, or their stages alone, watching the bytes around the output."""

import numpy as np

import stoker
from stoker import transforms as T
from stoker.fields import Field
from stoker.native.program import Program
from stoker.native.sample_addresses import SampleAddresses
from stoker.transforms.compiler.entries import build_chains, split_steps
from stoker.transforms.compiler.pipeline import DevicePipeline, split_stages
from stoker.transforms.compiler.stage import DevicePointer, DeviceWork, Work
from tests.devices.support import get, put
from tests.transforms.reference import salt_of, splitmix

GUARD = 64


def make(steps):
    def inner(arguments):
        return {"transforms": make(arguments["transforms"])} if "transforms" in arguments else {}

    return [getattr(T, name)(**arguments | inner(arguments)) for name, arguments in steps]


def keys_for(batch, seed=0, epoch=0):
    """The keys that a loader gives the samples of `batch`."""
    epoch_key = salt_of("sample", seed, epoch)
    return np.array([splitmix(epoch_key, number) for number in range(len(batch))], np.uint64)


def samples(shape, dtype, count=12):
    """Values over the whole range of an integer type, or else of moderate size."""
    rng, dtype, shape = np.random.default_rng(0), np.dtype(dtype), (count, *shape)
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    if dtype.kind == "c":
        return (rng.random(shape) + 1j * rng.random(shape)).astype(dtype)
    return rng.random(shape) < 0.5 if dtype.kind == "b" else rng.random(shape).astype(dtype)


def stages_for(entries, batches):
    fields = {name: Field(batch.shape[1:], batch.dtype) for name, batch in batches.items()}
    (dicts,) = split_steps(entries, next(iter(fields)))

    def probe(name, stages):
        yield on_host(stages, batches[name][:2])

    chains = build_chains(dicts, fields, probe, {})
    return {name: chain.finish() for name, chain in chains.items()}


def passes(stages):
    """The stages, with each series taken apart."""
    return [inner for stage in stages for inner in getattr(stage, "stages", [stage])]


def plan(entries, fields):
    return stages_for(
        entries, {name: np.empty((0, *f.shape), f.dtype) for name, f in fields.items()}
    )


def load(entries, batches):
    """All of `batches` as one batch of a loader."""
    count = len(next(iter(batches.values())))
    with stoker.Loader(stoker.Arrays(batches), count, transform=entries, threads=1) as loader:
        (batch,) = loader
    return batch


def apply(transforms, batch, device=None):
    """`batch`, as field "x", after `transforms`: from a loader, or from stages on `device`."""
    if device is None:
        return load({"x": transforms}, {"x": batch})["x"]
    stages = stages_for({"x": transforms}, {"x": batch})["x"]
    if device.kind == "cpu":
        return on_host(stages, batch)
    first, rest = split_stages(stages, device)
    return on_device(device, rest, on_host(first, batch))


def on_host(stages, batch):
    program, keys, batch = Program(), keys_for(batch), batch.copy()
    blocks = []
    for stage in stages:
        blocks.append(np.full(len(batch) * stage.output.nbytes + 2 * GUARD, 0xA5, np.uint8))
        target = np.ndarray(
            (len(batch), *stage.output.shape), stage.output.dtype, blocks[-1], GUARD
        )
        stage.add_to(
            program, Work(len(batch), keys, SampleAddresses.of(batch), SampleAddresses.of(target))
        )
        blocks.insert(0, batch)
        batch = target
    program.run()
    for block in blocks[len(stages) :]:
        assert_guarded(block)
    return batch


def on_device(device, stages, batch, rows=None):
    count = len(batch if rows is None else rows)
    field = Field(batch.shape[1:], batch.dtype)
    pipeline = DevicePipeline(device.current_queue(), field, stages, count + 1)
    output = pipeline.output
    target = guarded(device, np.zeros(count * output.nbytes, np.uint8))
    keys, source = guarded(device, keys_for(range(count))), guarded(device, batch)
    rows = None if rows is None else guarded(device, np.array(rows, np.int64))
    pipeline.launch(DeviceWork(count, keys, source, target, rows))
    block = get(target.memory)
    assert_guarded(block)
    return np.ndarray((count, *output.shape), output.dtype, block, GUARD)


def guarded(device, array):
    guard = b"\xa5" * GUARD
    return DevicePointer(
        put(device, np.frombuffer(guard + array.tobytes() + guard, np.uint8)), GUARD
    )


def assert_guarded(block):
    assert (block[:GUARD] == 0xA5).all() and (block[-GUARD:] == 0xA5).all()
