"""Random tensors, and the storages and views that hold them."""

import numpy as np
from hypothesis import strategies as st

from stoker.textures import Size, Storage
from tests.textures import reference

COPY = "void main() { gl_FragColor = x(0, position()); }"


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(0, 256, shape, np.uint8)


def stored(device, tensor, **options):
    height, width, depth = tensor.shape
    storage = Storage(device, Size(width, height, depth), **options)
    storage.write(tensor)
    return storage


def on_gpu(storage):
    """All textures of a storage, read with the binding alone."""
    view, (width, height) = storage.view(), storage.layout.texture_size
    textures = dict.fromkeys(view.texture(c) for c in range(0, storage.size.depth, 4))
    return np.stack([np.frombuffer(t.read(), np.uint8).reshape(height, width, 4) for t in textures])


def assert_within_a_level(actual, expected):
    assert actual.shape == expected.shape
    assert np.abs(actual.astype(int) - expected).max() <= 1


layouts = st.fixed_dictionaries(
    {
        "pad": st.integers(0, 3),
        "reserved": st.sampled_from([0, 4, 32]),
        "units": st.sampled_from([1, 2, 5, 8]),
    }
)


@st.composite
def tensors(draw, largest_side=20, most_quads=40):
    sides = st.integers(1, largest_side)
    return noise(draw(sides), draw(sides), 4 * draw(st.integers(1, most_quads)))


def rearranged(draw, view, tensor):
    """A view after some random slices and shuffles, and the array that it should equal."""
    for _ in range(draw(st.integers(0, 4))):
        quads = tensor.shape[2] // 4
        if draw(st.booleans()):
            step = draw(st.sampled_from([n for n in range(1, quads + 1) if quads % n == 0]))
            view, tensor = view.shuffle(step), reference.shuffle(tensor, step)
        else:
            start = 4 * draw(st.integers(0, quads - 1))
            stop = 4 * draw(st.integers(start // 4 + 1, quads))
            view, tensor = view.channels(start, stop), tensor[..., start:stop]
    return view, tensor


def arranged(device, how, height, width, depth):
    """A view of this size, made in one of the `ARRANGEMENTS`, and the array that it equals."""
    if how == "plain":
        tensor = noise(height, width, depth)
        return stored(device, tensor).view(), tensor
    if how == "packed":
        tensor = noise(height, width, depth)
        return stored(device, tensor, reserved=96, units=8).view(), tensor
    tensor = noise(height, width, 96)
    view = stored(device, tensor, units=8).view()
    if how == "shuffled":
        view, tensor = view.shuffle(2), reference.shuffle(tensor, 2)
    return view.channels(8, 8 + depth), tensor[..., 8 : 8 + depth]


ARRANGEMENTS = ["plain", "packed", "sliced", "shuffled"]
