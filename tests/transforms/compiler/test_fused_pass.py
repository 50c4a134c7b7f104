import numpy as np
import pytest
import scipy.stats

from stoker import transforms as T
from stoker.errors import ConfigError
from tests.transforms import reference
from tests.transforms.cases import CASES, FLOAT, assert_matches, crop, step
from tests.transforms.support import apply, keys_for, make, passes, samples, stages_for


@pytest.mark.parametrize("case", CASES)
def test_a_chain_matches_the_reference(case, device):
    shape, dtype, steps, _ = CASES[case]
    batch = samples(shape, dtype, 40)
    assert_matches(apply(make(steps), batch, device), steps, batch, keys_for(batch))


@pytest.mark.parametrize("case", CASES)
def test_a_chain_takes_as_few_passes_as_its_order_allows(case):
    shape, dtype, steps, count = CASES[case]
    stages = stages_for({"x": make(steps)}, {"x": samples(shape, dtype)})["x"]
    assert len(passes(stages)) == count


def random_chain(rng):
    """Steps that fit one another, on an image of any size and type."""
    shape = tuple(rng.integers(1, [3, 6, 12, 50][-rng.integers(2, 5) :]).tolist())
    dtype = rng.choice(["?", "u1", "u1", "i1", "u2", "i2", "i4", "u8", "f2", "f4", "f8"])
    steps, sample = [], samples(shape, dtype, 1)
    for _ in range(rng.integers(2, 7)):
        steps.append(random_step(rng, sample[0]))
        sample = reference.transformed(steps[-1:], sample, [0])
    return shape, dtype, steps


def random_step(rng, sample):
    axis = int(rng.integers(-sample.ndim, sample.ndim))
    size = rng.integers(1, np.add(sample.shape[-2:], 4)).tolist()
    fill = rng.integers(2, size=sample.shape[-3:-2]).tolist()
    mode = rng.choice(["constant", "constant", "edge", "reflect", "symmetric"])
    padding = rng.integers(4, size=rng.choice([1, 2, 4])).tolist()
    choices = [
        crop(size, padding=padding, pad_if_needed=True, fill=fill, padding_mode=mode),
        step("CenterCrop", size=size),
        step("RandomFlip", axis=axis, p=0.6),
        FLOAT,
    ]
    if sample.ndim >= 3:
        choices.append(step(rng.choice(["ChannelsFirst", "ChannelsLast"])))
    if sample.dtype.kind == "f":
        mean, std = rng.uniform(0.8, 1.2, (2, sample.shape[axis]))
        choices[3] = step("Normalize", mean=mean, std=std, axis=axis)
    return choices[rng.integers(len(choices))]


@pytest.mark.filterwarnings("ignore:.*looks channels-last")
@pytest.mark.parametrize("seed", range(30))
def test_any_order_on_any_image_matches_the_reference(seed):
    shape, dtype, steps = random_chain(np.random.default_rng(seed))
    batch = samples(shape, dtype)
    assert_matches(apply(make(steps), batch), steps, batch, keys_for(batch))


def test_an_old_processor_pads_and_refuses_only_float16(monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    monkeypatch.setattr("stoker.native.simd.processor._features", lambda: "+sse2,-ssse3,-f16c")
    with pytest.raises(ConfigError, match="F16C"):
        apply(T.ToFloat("float16"), samples((4,), "u1"))
    shape, dtype, steps, _ = CASES["cifar"]
    batch = samples(shape, dtype)
    assert_matches(apply(make(steps), batch), steps, batch, keys_for(batch))


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_to_float_divides_exactly(dtype, device):
    white = np.iinfo(dtype).max
    batch = np.arange(white + 1).astype(dtype).reshape(-1, 256)
    expected = batch.astype(np.float32) / np.float32(white)
    np.testing.assert_array_equal(apply(T.ToFloat(), batch, device), expected)


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_narrowing_rounds_as_numpy_does(name, device):
    ties = [1 + 2.0**-8, 1 + 3 * 2.0**-8, 1 + 2.0**-11, 1 + 3 * 2.0**-11]
    batch = np.float32([[*ties, np.nan, np.inf, -np.inf, -0.0, 7e4, 3.4e38, 1e-6, -0.1]])
    result = apply(T.ToFloat(name), batch, device)
    with np.errstate(over="ignore"):
        expected = batch.astype(result.dtype)
    assert result.dtype.name == name
    np.testing.assert_array_equal(result.astype("f4"), expected.astype("f4"))


def test_crops_and_flips_are_uniform_and_independent():
    batch = np.tile(np.arange(36, dtype=np.uint8).reshape(6, 6), (18_000, 1, 1))
    result = apply([T.RandomCrop(4), T.RandomHorizontalFlip()], batch)
    _, counts = np.unique(result[:, 0, :2], axis=0, return_counts=True)
    assert len(counts) == 3 * 3 * 2
    assert scipy.stats.chisquare(counts).pvalue > 0.001


@pytest.mark.parametrize("p", [0, 0.2, 1])
def test_a_flip_has_its_probability(p):
    batch = np.tile(np.uint8([[0], [1]]), (5000, 1, 1))
    flipped = apply(T.RandomVerticalFlip(p), batch)[:, 0, 0]
    assert scipy.stats.binomtest(int(flipped.sum()), len(batch), p).pvalue > 0.001


def test_samples_without_elements_pass_through(device):
    result = apply([T.RandomFlip(0), T.ToFloat()], np.zeros((2, 3, 0), np.uint8), device)
    assert (result.shape, result.dtype) == ((2, 3, 0), np.float32)
