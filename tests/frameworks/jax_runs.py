"""One of two JAX processes with two devices each. It prints what its devices were given.

Nothing is reduced across the processes, because JAX's collectives cannot be held to loopback.
"""

import json
import os
import sys

os.environ["KERAS_BACKEND"] = "jax"

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import stoker
from stoker import transforms as T

SOURCE = stoker.Arrays({"x": np.arange(21, dtype="f4"), "y": np.arange(21)})
HALVED = {"x": [T.ToFloat("bfloat16")]}


def by_device(array):
    """Each local device's first row in the global array, and its values."""
    return [(x.index[0].start or 0, x.data.tolist()) for x in array.addressable_shards]


def refusal(source=SOURCE, **arguments):
    try:
        next(iter(stoker.Loader(source, 4, **arguments)))
    except stoker.ConfigError as error:
        return str(error)


def under_keras(shard):
    import keras
    from keras.src.trainers.data_adapters import get_data_adapter

    with keras.distribution.DataParallel().scope():
        adapter = get_data_adapter(stoker.Loader(SOURCE, 4, last="pad", shard=shard).as_keras())
        adapter.on_epoch_end()
        steps = adapter.num_batches
        adapter.on_epoch_begin()
        try:
            return steps, [y[valid].tolist() for _, y, valid in adapter.get_jax_iterator()]
        except stoker.ConfigError as error:
            return str(error)


def main(address, rank):
    early = stoker.Loader(SOURCE, 4, shuffle=True, shard="auto", output="jax", transform=HALVED)
    jax.config.update("jax_num_cpu_devices", 2)
    jax.config.update("jax_cpu_collectives_implementation", None)
    jax.distributed.initialize(
        address, 2, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    found = {"local": [(x["x"] + 0).tolist() for x in early]}

    mesh = Mesh(np.array(jax.devices()).reshape(2, 2), ("process", "device"))
    specs = {"all": ("process", "device"), "interleaved": ("device", "process"), "same": "device"}
    for name, spec in specs.items():
        sharding = NamedSharding(mesh, PartitionSpec(spec))
        loader = stoker.Loader(
            SOURCE, 4, shuffle=True, last="drop", device=sharding, transform=HALVED
        )
        found[name] = [
            {"shape": x.shape, "dtype": str(x.dtype), "devices": by_device(x)}
            for x in (batch["x"] for batch in loader)
            if x.sharding == sharding
        ]

    spread = NamedSharding(mesh, PartitionSpec(specs["all"]))
    ragged = stoker.Arrays({"x": [np.ones(1 + k, "f4") for k in range(8)]})
    found["refusals"] = [
        refusal(device=spread),
        refusal(device=spread, last="pad", shard=(0, 1)),
        refusal(ragged, device=spread, transform={"x": [T.PadTo("longest")]}),
    ]
    found["keras"], found["keras, unsharded"] = under_keras("auto"), under_keras((0, 1))
    print(json.dumps(found))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
