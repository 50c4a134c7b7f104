"""Train with JAX on all of this machine's devices, and validate exactly.

JAX_NUM_CPU_DEVICES=4 python examples/with_jax.py
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import stoker

points = np.random.default_rng(0).normal(size=(10_001, 16)).astype(np.float32)
source = stoker.Arrays({"x": points, "label": points[:, :4].argmax(axis=1)})

mesh = Mesh(np.array(jax.devices()), ("batch",))
options = {"batch_size": 64, "output": "jax", "device": NamedSharding(mesh, PartitionSpec("batch"))}
training = stoker.Loader(source.subset(slice(9000)), shuffle=True, last="drop", **options)
validation = stoker.Loader(source.subset(slice(9000, None)), last="pad", **options)


def loss(weights, batch):
    logarithms = jax.nn.log_softmax(batch["x"] @ weights)
    return -(logarithms * jax.nn.one_hot(batch["label"], 4)).sum(axis=1).mean()


@jax.jit
def step(weights, batch):
    return weights - 0.5 * jax.grad(loss)(weights, batch)


@jax.jit
def count(weights, batch):
    is_right = (batch["x"] @ weights).argmax(axis=1) == batch["label"]
    return jnp.stack([(is_right & batch["_valid"]).sum(), batch["_valid"].sum()])


weights = jax.device_put(np.zeros((16, 4), np.float32), NamedSharding(mesh, PartitionSpec()))
for epoch in range(3):
    for batch in training:
        # On several CPU devices, XLA can hang if many steps are queued. GPUs need no such wait.
        weights = step(weights, batch).block_until_ready()
    right, total = sum(count(weights, batch) for batch in validation)
    print(f"epoch {epoch}: right on {right} of {total}")
