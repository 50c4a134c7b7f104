"""Tests that need four JAX devices, and so a process of their own. test_jax.py starts it."""

import copy
import runpy
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import stoker
from stoker import transforms as T
from stoker.loader import jax_arrays
from tests.loader.support import counting, order_of
from tests.sources.real_jobs.support import run

jax.config.update("jax_num_cpu_devices", 4)
MESH = Mesh(np.array(jax.devices()).reshape(2, 2), ("a", "b"))
ROWS = NamedSharding(MESH, PartitionSpec(("a", "b")))


@pytest.fixture(params=["quick", "public"])
def route(request, monkeypatch):
    if request.param == "public":
        monkeypatch.setattr(jax_arrays, "_BENEATH", "a module that JAX has moved")
    return request.param


def test_a_step_takes_a_batch_to_its_weights(route):
    weights = jax.device_put(np.ones(64, "i4"), NamedSharding(MESH, PartitionSpec()))
    step = jax.jit(lambda weights, x: x @ weights)
    for ours, plain in zip(
        *(stoker.Loader(counting(8), 4, output=x) for x in ("jax", None)), strict=True
    ):
        np.testing.assert_array_equal(step(weights, ours["x"]), plain["x"].sum(axis=1))


def test_batches_follow_the_default_device(route):
    batches = iter(stoker.Loader(counting(16), 4, output="jax"))
    for device in jax.devices()[::-1]:
        with jax.default_device(device):
            assert next(batches)["x"].devices() == {device}


def test_a_device_of_jax_may_be_given():
    (batch,) = stoker.Loader(counting(3), 4, output="jax", device=jax.devices()[2])
    assert batch["x"].committed and batch["x"].devices() == {jax.devices()[2]}


@pytest.mark.parametrize("explicit", [False, True])
@pytest.mark.parametrize("spec", [(("a", "b"),), ("b",), ("a", None), ("a", "b"), (None, "a"), ()])
def test_a_sharding_gives_what_device_put_would(route, spec, explicit):
    types = jax.sharding.AxisType
    mesh = jax.make_mesh((2, 2), ("a", "b"), (types.Explicit if explicit else types.Auto,) * 2)
    plain = stoker.Loader(counting(21), 8, shuffle=True, last="pad", ids=True)
    loader = plain.replace(device=NamedSharding(mesh, PartitionSpec(*spec)))
    for batch, wanted in zip(list(loader), plain, strict=True):
        for name, values in wanted.items():
            theirs = jax.device_put(
                values, NamedSharding(mesh, PartitionSpec(*spec[: values.ndim]))
            )
            assert (batch[name].sharding, batch[name].aval) == (theirs.sharding, theirs.aval)
            shards = [
                {x.device: x.data.tolist() for x in y.addressable_shards}
                for y in (batch[name], theirs)
            ]
            assert shards[0] == shards[1]


@pytest.mark.parametrize("device", ["cpu", ROWS], ids=["default", "sharding"])
def test_bfloat16_is_neither_copied_nor_put_the_slow_way(device, monkeypatch):
    values = np.arange(64 * 64, dtype="f4").reshape(64, 64)
    source, given = stoker.Arrays({"x": values}), []
    hand_over = jax_arrays.JaxArrays.__call__
    monkeypatch.setattr(
        jax_arrays.JaxArrays, "__call__", lambda *x: given.append(x[2]) or hand_over(*x)
    )
    transform = {"x": [T.ToFloat("bfloat16")]}
    batches = iter(stoker.Loader(source, 8, output="jax", device=device, transform=transform))
    next(batches)
    monkeypatch.delattr(jax, "device_put")
    for shard in next(batches)["x"].addressable_shards:
        assert shard.data.unsafe_buffer_pointer() == given[1][shard.index].ctypes.data
        np.testing.assert_array_equal(shard.data, values[8:16][shard.index].astype("bfloat16"))


def test_sharded_batches_that_are_held_never_change():
    loader = stoker.Loader(counting(400), 4, device=ROWS, prefetch=1)
    assert order_of(list(copy.copy(loader))) == np.arange(400).reshape(-1, 4).tolist()


def test_a_short_last_batch_that_divides_is_fine():
    assert [len(x) for x in order_of(stoker.Loader(counting(12), 8, device=ROWS))] == [8, 4]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"batch_size": 6}, "among the 4 devices"),
        ({"source": counting(18)}, 'last="pad"'),
        ({"output": "torch"}, 'output="jax"'),
        (
            {
                "source": stoker.Arrays({"odd": np.ones((8, 3), "f4")}),
                "device": NamedSharding(MESH, PartitionSpec("a", "b")),
            },
            "'odd' does not fit",
        ),
    ],
)
def test_what_cannot_be_spread_is_refused_by_the_first_batch(arguments, message):
    arguments = {"source": counting(16), "batch_size": 8, "device": ROWS} | arguments
    with pytest.raises(stoker.ConfigError, match=message):
        next(iter(stoker.Loader(**arguments)))


def test_the_example_learns():
    found = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "with_jax.py"))
    assert len(found["batch"]["x"].devices()) == 4
    assert found["total"] == 1001 and found["right"] > 900


def test_the_recipe_counts_each_sample_once():
    labels = np.arange(101) % 4
    validation = stoker.Arrays({"x": np.eye(4, dtype="f4")[labels], "label": labels})
    assert run("JAX", model=lambda x: x, validation=validation)["right"] == 101
