"""Whatever an argument is, it works or gives a `ConfigError`."""

import inspect

import numpy as np
import pytest

import stoker
from stoker import transforms as T

pytestmark = pytest.mark.filterwarnings("ignore")

NUMBERS = [10**400, 10**30, -(10**30), 2**63 - 1, -(2**63), 10**12, -1, np.nan, np.inf, 1e300]
ABSURD = [
    *NUMBERS,
    *[(number, number) for number in NUMBERS],
    *["x", b"x", [], {}, object(), 1j, ("x", None), np.zeros((2, 2)), [[1], [1, 2]]],
    *[range(10**12), range(10**30), slice(0, None, 10**30), slice(0, 5, 0), slice("a")],
    *[{"x": ("x", rows)} for rows in ([10**30], range(10**12), [2**63 - 1, -(2**63)])],
]
SOURCE = stoker.Arrays({"x": np.zeros((12, 3, 8, 8), np.float32)})
METHODS = {
    "subset": {},
    "split": {"fractions": [0.5, 0.5]},
    "select": {"fields": {"x": ["x", "x"]}, "concatenate": True},
    "slice": {},
    "grouped": {},
    "sample": {},
    "windows": {"size": 2},
    "patches": {"size": 2},
    "column": {"field": "x"},
    "moments": {"field": "x"},
    "name": {},
    "__getitem__": {},
}
TARGETS = ["BoundingBoxes", "KeyPoints", "Mask"]
STEPS = ["CutMix", "MixUp"]
TRANSFORMS = sorted(
    set(T.__all__) - {"KernelTransform", "from_torchvision", "random_uniform", *TARGETS, *STEPS}
)
RANDOM_SIZES = ["RandomResize", "RandomShortestSize", "RandomZoomOut", "ScaleJitter"]
REQUIRED = {
    "size": 4,
    "min_size": 4,
    "max_size": 6,
    "target_size": (4, 4),
    "padding": 1,
    "kernel_size": 3,
    "degrees": 10,
    "mean": 0.5,
    "std": 0.5,
    "axis": -1,
    "transforms": [T.RandomHorizontalFlip()],
    "fn": np.negative,
    "threshold": 0.5,
    "bits": 4,
    "sharpness_factor": 2,
}


def sweep(function, usual, use):
    """Try each absurd value in each parameter, and `use` whatever is accepted."""
    failures = []
    for name in inspect.signature(function).parameters:
        for value in ABSURD:
            try:
                use(function(**usual | {name: value}))
            except (stoker.ConfigError, stoker.DeviceError):
                pass
            except Exception as error:
                failures.append(f"{name}={value!r:.40}: {error!r:.80}")
    assert not failures, "\n".join(failures)


def first_batch(loader):
    with loader:
        next(iter(loader), None)


@pytest.mark.parametrize("options", [{}, {"last": "pad"}, {"loop": True, "shuffle": True}])
def test_the_loader(options):
    sweep(stoker.Loader, {"source": SOURCE, "batch_size": 2, "threads": 1, **options}, first_batch)


@pytest.mark.parametrize("method", METHODS)
def test_a_method_of_sources(method):
    def use(result):
        for source in result if isinstance(result, list) else [result]:
            if isinstance(source, stoker.Source) and len(source):
                assert not source[-1]["x"].any()

    sweep(getattr(SOURCE, method), METHODS[method], use)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transform(name):
    def use(transform):
        steps = [transform, T.CenterCrop(4)] if name in RANDOM_SIZES else [transform]
        first_batch(stoker.Loader(SOURCE, 2, threads=1, transform={"x": steps}))

    parameters = inspect.signature(getattr(T, name)).parameters.values()
    usual = {x.name: REQUIRED[x.name] for x in parameters if x.default is x.empty}
    sweep(getattr(T, name), usual, use)


@pytest.mark.parametrize("name", STEPS)
def test_a_step(name):
    def use(step):
        first_batch(stoker.Loader(source, 2, threads=1, transform=step))

    source = stoker.Arrays({"image": SOURCE.column("x"), "label": np.arange(12)})
    sweep(getattr(T, name), {"num_classes": 12}, use)


@pytest.mark.parametrize(
    "arguments",
    [
        {"size": 2, "stride": 10**30},
        {"size": {"x": ("x", range(10**12))}},
        {"size": {"x": ("x", [2**63 - 1, -(2**63)])}},
        {"size": {"x": ("x", [np.int64(2**62)]), "y": ("x", [np.int64(-(2**62))])}},
    ],
)
def test_windows_that_would_overflow_are_refused(arguments):
    with pytest.raises(stoker.ConfigError):
        SOURCE.windows(**arguments)
