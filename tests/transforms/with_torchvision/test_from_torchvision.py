"""Translations: their arguments, their values, and the manual's table of them."""

import functools
import inspect
import re
import types
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import AutoAugmentPolicy, InterpolationMode, v2

import stoker
from stoker import transforms as T
from tests.codecs.images.support import encode, opened, photo, write
from tests.transforms.ragged.support import objects
from tests.transforms.support import apply, load, samples

pytestmark = pytest.mark.filterwarnings("ignore:The transform `.*` is deprecated")

PAGE = Path(__file__).parents[3] / "docs" / "torchvision.md"
STATISTICS = {"mean": (0.5, 0.4, 0.3), "std": (0.2, 0.3, 0.4)}
CUBIC = {"interpolation": InterpolationMode.BICUBIC}
LINEAR = {"interpolation": InterpolationMode.BILINEAR, "fill": (1, 2, 3)}
# Each differs from the default, and from its neighbours, so that none can be lost or swapped.
ARGUMENTS = {
    "AutoAugment": {"policy": AutoAugmentPolicy.SVHN, **LINEAR},
    "CenterCrop": {"size": (3, 4)},
    "ColorJitter": {"brightness": 0.5, "contrast": (0.2, 0.9), "saturation": 0.25, "hue": 0.125},
    "CutMix": {"alpha": 0.3, "num_classes": 5},
    "ElasticTransform": {"alpha": (20.0, 30.0), "sigma": (2.0, 3.0), **LINEAR},
    "GaussianBlur": {"kernel_size": (3, 5), "sigma": (0.5, 0.7)},
    "GaussianNoise": {"mean": 0.1, "sigma": 0.2, "clip": False},
    "Grayscale": {"num_output_channels": 3},
    "MixUp": {"alpha": 0.3, "num_classes": 5},
    "Normalize": STATISTICS,
    "Pad": {"padding": (1, 2, 3, 4), "fill": 5, "padding_mode": "edge"},
    "RandAugment": {"num_ops": 3, "magnitude": 5, "num_magnitude_bins": 11, **LINEAR},
    "RandomAdjustSharpness": {"sharpness_factor": 1.5, "p": 0.3},
    "RandomAffine": {
        "degrees": 9,
        "translate": (0.1, 0.2),
        "scale": (0.5, 2),
        "shear": (1, 2, 3, 4),
        "center": (5, 6),
        **LINEAR,
    },
    "RandomAutocontrast": {"p": 0.3},
    "RandomCrop": {"size": (5, 6), "padding": (1, 2, 3, 4), "pad_if_needed": True, "fill": 7},
    "RandomEqualize": {"p": 0.3},
    "RandomErasing": {"p": 0.3, "scale": (0.1, 0.2), "ratio": (1, 2), "value": "random"},
    "RandomGrayscale": {"p": 0.3},
    "RandomHorizontalFlip": {"p": 0.3},
    "RandomInvert": {"p": 0.3},
    "RandomIoUCrop": {
        "min_scale": 0.4,
        "max_aspect_ratio": 3,
        "sampler_options": [0.2],
        "trials": 9,
    },
    "RandomPerspective": {"distortion_scale": 0.2, "p": 0.3, **LINEAR},
    "RandomPhotometricDistort": {"brightness": (0.5, 1), "hue": (0, 0.1), "p": 0.3},
    "RandomPosterize": {"bits": 3, "p": 0.3},
    "RandomResize": {"min_size": 5, "max_size": 9, "antialias": False, **CUBIC},
    "RandomResizedCrop": {"size": (5, 6), "scale": (0.2, 0.3), "ratio": (1, 2), **CUBIC},
    "RandomRotation": {"degrees": (5, 9), "center": (5, 6), **LINEAR},
    "RandomShortestSize": {"min_size": (5, 6), "max_size": 9, **CUBIC},
    "RandomSolarize": {"threshold": 99, "p": 0.3},
    "RandomVerticalFlip": {"p": 0.3},
    "RandomZoomOut": {"fill": 5, "side_range": (2, 3), "p": 0.3},
    "Resize": {"size": 5, "max_size": 9, "antialias": False, **CUBIC},
    "ScaleJitter": {"target_size": (5, 6), "scale_range": (0.5, 3), **CUBIC},
    "TrivialAugmentWide": {"num_magnitude_bins": 11, **LINEAR},
}
REQUIRED = {
    "clamping_mode": "soft",
    "dtype": torch.float32,
    "format": "XYWH",
    "lambd": abs,
    "mean_vector": torch.zeros(2),
    "num_samples": 2,
    "quality": 50,
    "size": 4,
    "transformation_matrix": torch.eye(2),
    "transforms": [v2.RandomHorizontalFlip()],
}
CLASSES = [
    pytest.param(kind, id=f"{label}.{name}")
    for label, module in [("v1", v1), ("v2", v2)]
    for name, kind in vars(module).items()
    if inspect.isclass(kind) and name not in ("AutoAugmentPolicy", "InterpolationMode", "Transform")
]
TABLE = {
    name: twin
    for names, twin in re.findall(r"^\| (`[A-Z].*?) \| (.*) \|$", PAGE.read_text(), re.MULTILINE)
    for name in re.findall(r"\w+", names)
}


def state(value):
    """All that a transform has made of its arguments, in a form that compares."""
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, functools.partial):
        return value.func, value.args
    if isinstance(value, list | tuple):
        return [state(x) for x in value]
    if isinstance(value, dict):
        return {key: state(x) for key, x in value.items() if key != "_arguments_text"}
    is_object = hasattr(value, "__dict__") and not callable(value)
    return (type(value), state(vars(value))) if is_object else value


def test_the_table_has_all_of_torchvisions_transforms():
    assert set(TABLE) == {case.values[0].__name__ for case in CLASSES}


@pytest.mark.parametrize("kind", CLASSES)
def test_the_table_is_right(kind):
    name, parameters = kind.__name__, inspect.signature(kind).parameters.values()
    needed = [x.name for x in parameters if x.default is x.empty and x.name in REQUIRED]
    arguments = ARGUMENTS.get(name) or {x: REQUIRED[x] for x in needed}
    if TABLE[name].startswith("None"):
        with pytest.raises(stoker.ConfigError, match=f"{name} has no twin.*PerSample"):
            T.from_torchvision(kind(**arguments))
        return
    twins = T.from_torchvision(kind(**arguments))
    if TABLE[name].startswith("The same name"):
        assert [type(x) for x in twins] == [getattr(T, name)]
    if name in ARGUMENTS:
        assert state(twins) == state([getattr(T, name)(**arguments)])


@pytest.mark.parametrize("name", ARGUMENTS)
def test_torchvisions_defaults_are_taken(name):
    parameters = inspect.signature(getattr(v2, name)).parameters.values()
    arguments = {x.name: ARGUMENTS[name][x.name] for x in parameters if x.default is x.empty}
    for module in (v1, v2) if hasattr(v1, name) else (v2,):
        assert len(T.from_torchvision(getattr(module, name)(**arguments))) == 1


def test_containers_nest_and_stokers_own_transforms_pass():
    own, flip = T.PerSample(v2.JPEG(50), "torch"), v1.RandomHorizontalFlip(1)
    choice = v2.RandomChoice([flip, v1.Compose([flip, flip]), v2.Identity()], [1, 2, 1])
    twins = T.from_torchvision([v1.RandomApply(torch.nn.ModuleList([choice]), 0.3), own])
    ours = T.RandomHorizontalFlip(1)
    expected = T.RandomApply([T.RandomChoice([ours, [ours, ours], []], [0.25, 0.5, 0.25])], 0.3)
    assert state(twins[0]) == state(expected) and twins[1] is own
    assert repr(T.from_torchvision(torch.nn.Sequential(flip))) == "[RandomHorizontalFlip(p=1)]"


def test_pillow_always_antialiases():
    resize = v1.Resize((4, 4), antialias=False)
    first, _, last = T.from_torchvision([resize, v1.ToTensor(), resize])
    assert "antialias" not in repr(first) and "antialias=False" in repr(last)


def test_types_are_converted_as_torchvision_does():
    images = samples((3, 4, 5), "u1")
    for dtype, scale in [(torch.float32, False), (torch.uint8, True), (torch.int64, False)]:
        theirs = v2.ToDtype(dtype, scale)
        expected = theirs(torch.from_numpy(images)).numpy()
        assert_array_equal(apply(T.from_torchvision(theirs), images), expected, strict=True)
    with pytest.raises(stoker.ConfigError, match="does not scale or narrow to uint8"):
        apply(T.from_torchvision(v2.ToDtype(torch.uint8, scale=True)), images / 255)


@pytest.mark.parametrize(
    ("theirs", "shape", "dtype"),
    [
        (v1.ToTensor(), (5, 6), "u1"),
        (v1.ToTensor(), (5, 6), "i2"),
        (v1.ToTensor(), (5, 6), "f8"),
        (v2.Compose([torch.from_numpy, v2.ToDtype(torch.float32, scale=True)]), (3, 5, 6), "i2"),
        (v2.Compose([torch.from_numpy, v2.RGB()]), (1, 5, 6), "u1"),
        (v2.Compose([torch.from_numpy, v2.RGB()]), (3, 5, 6), "u1"),
    ],
)
def test_stored_arrays_get_torchvisions_shapes_and_scales(theirs, shape, dtype):
    images, last = samples(shape, dtype), getattr(theirs, "transforms", [theirs])[-1]
    expected = np.stack([theirs(x) for x in images])
    assert_allclose(apply(T.from_torchvision(last), images), expected, rtol=1e-6, strict=True)


@pytest.mark.parametrize("theirs", [v1.ToTensor(), v2.ToDtype(torch.float32, scale=True)])
def test_channels_that_stay_last_are_pointed_out(theirs):
    with pytest.warns(stoker.StokerWarning, match="ChannelsFirst"):
        apply(T.from_torchvision(theirs), samples((5, 6, 3), "u1"))


def test_timms_training_pipeline_is_taken_but_for_its_policy():
    options = {"is_training": True, "color_jitter": None, "re_prob": 0.25, "re_mode": "pixel"}
    crop, *_, erasing = T.from_torchvision(timm.data.create_transform(16, **options))
    assert state(crop) == state(T.RandomResizedCrop(16, interpolation="bilinear"))
    assert state(erasing) == state(T.RandomErasing(0.25, (0.02, 1 / 3), erasing._ratio, "random"))
    assert_allclose(erasing._ratio, (0.3, 1 / 0.3))
    twins = T.from_torchvision(timm.data.create_transform(16, interpolation="random", **options))
    assert apply(twins, samples((3, 20, 24), "u1")).shape[1:] == (3, 16, 16)
    with pytest.raises(stoker.ConfigError, match=r"timm.RandAugment has no twin.*torchvision's"):
        T.from_torchvision(timm.data.create_transform(16, auto_augment="rand-m9", **options))


def test_mixing_may_be_left_out():
    mixing = v2.RandomChoice([v2.MixUp(num_classes=4), v2.Identity()])
    script = script_class("RandomCutMix", num_classes=4, p=0.5, alpha=1.0)
    fields = {"image": samples((1, 6, 6), "f4", 4), "label": np.arange(4)}
    for theirs in (v2.RandomApply([mixing]), v1.RandomChoice([script])):
        assert load(T.from_torchvision(theirs), fields)["label"].shape == (4, 4)


class Subclass(v2.RandomHorizontalFlip):
    pass


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (v2.Compose([Subclass()]), "Subclass has no twin.*PerSample"),
        (v1.Compose([np.negative]), "negative has no twin"),
        (
            v2.Resize(4, InterpolationMode.LANCZOS),
            "Resize has no twin with these arguments.*lanczos",
        ),
        (v2.SanitizeBoundingBoxes(min_size=5), "only when nothing is left"),
        (v2.ToImage, r"write ToImage\("),
        (None, "needs a transform"),
    ],
)
def test_what_has_no_twin_is_refused_by_name(transform, message):
    with pytest.raises(stoker.ConfigError, match=message):
        T.from_torchvision(transform)


def test_every_pretrained_classifiers_preset_is_taken():
    for name in torchvision.models.list_models(torchvision.models):
        for weights in torchvision.models.get_model_weights(name):
            twins = T.from_torchvision(weights.transforms())
            assert [type(x) for x in twins] == [T.Resize, T.CenterCrop, T.ToFloat, T.Normalize]


@pytest.mark.parametrize(
    "weights",
    [
        "ResNet50_Weights.DEFAULT",
        "EfficientNet_B0_Weights.DEFAULT",
        "LRASPP_MobileNet_V3_Large_Weights.DEFAULT",
    ],
)
def test_a_preset_gives_its_values_within_one_level(weights):
    preset, file = torchvision.models.get_weight(weights).transforms, encode(photo(300, 410), "PNG")
    (found,) = apply([T.Decode(), *T.from_torchvision(preset)], objects([file]))
    assert_allclose(found, preset()(opened(file)), atol=1.01 / 255 / 0.224)


def script_class(name, **attributes):
    """Like an object of the reference scripts, which are not part of torchvision's package."""
    return type(name, (types.SimpleNamespace,), {"__call__": None})(**attributes)


@pytest.mark.parametrize("module", [v1, v2])
@pytest.mark.parametrize("policy", ["RandAugment", "TrivialAugmentWide", "AutoAugment"])
def test_the_reference_classification_pipeline_runs(module, policy):
    pipeline = [
        module.RandomResizedCrop(16, **CUBIC),
        module.RandomHorizontalFlip(),
        getattr(module, policy)(**CUBIC),
        module.PILToTensor(),
        module.ConvertImageDtype(torch.float),
        module.Normalize(**STATISTICS),
        module.RandomErasing(0.1),
    ]
    preset = script_class("ClassificationPresetTrain", transforms=module.Compose(pipeline))
    twins = T.from_torchvision(preset)
    ours = [
        T.RandomResizedCrop(16, **CUBIC),
        T.RandomHorizontalFlip(),
        getattr(T, policy)(**CUBIC),
        T.ToFloat(),
        T.Normalize(**STATISTICS),
        T.RandomErasing(0.1),
    ]
    images = samples((3, 20, 24), "u1")
    assert_array_equal(apply(twins, images), apply(ours, images))


def segmentation_pipelines():
    fill = {tv_tensors.Mask: 255, "others": 0}
    dtypes = {torch.Tensor: torch.float32, tv_tensors.Mask: torch.int64, "others": None}
    yield v2.Compose(
        [
            v2.RandomResize(10, 41),
            v2.RandomHorizontalFlip(0.5),
            script_class("PadIfSmaller", size=24, fill=fill),
            v2.RandomCrop(24),
            v2.PILToTensor(),
            v2.ToDtype(dtypes, scale=True),
            v2.Normalize([0.5], [0.5]),
            v2.ToPureTensor(),
        ]
    )
    own = [
        script_class("RandomResize", min_size=10, max_size=40),
        script_class("RandomHorizontalFlip", flip_prob=0.5),
        script_class("RandomCrop", size=24),
        script_class("PILToTensor"),
        script_class("ToDtype", dtype=torch.float, scale=True),
        script_class("Normalize", mean=0.5, std=0.5),
    ]
    yield script_class("Compose", transforms=own)
    yield script_class("Compose", transforms=[*own[:3], script_class("ToTensor"), own[-1]])


def test_a_class_that_a_project_has_changed_is_refused():
    own = script_class("RandomResize", min_size=10, max_size=40, ratio=0.5)
    pipeline = script_class("Compose", transforms=[own])
    with pytest.raises(stoker.ConfigError, match="RandomResize has no twin"):
        T.from_torchvision(script_class("SegmentationPresetTrain", transforms=pipeline))


@pytest.mark.parametrize("pipeline", list(segmentation_pipelines()))
def test_the_reference_segmentation_pipeline_pads_below_and_on_the_right(pipeline):
    twins = T.from_torchvision(script_class("SegmentationPresetTrain", transforms=pipeline))
    classes = np.full((30, 40), 3, np.uint8)
    classes[:, 20:] = 200
    files = objects([encode(Image.fromarray(classes), "PNG")] * 40)
    decoding = {"image": T.Decode(), "gt": T.Decode("MASK")}
    batch = load(decoding | {("image", T.Mask("gt")): twins}, {"image": files, "gt": files})
    images, masks = batch["image"], batch["gt"]
    assert images.shape == (40, 3, 24, 24) and images.dtype == np.float32
    assert masks.dtype == np.int64 and np.unique(masks).tolist() == [3, 200, 255]
    is_padding = masks == 255
    assert_array_equal(is_padding, images[:, :1] < -0.999)
    assert not is_padding[..., 0, 0].any() and 5 < is_padding[..., -1, 0].sum() < 35
    assert np.mean(np.abs((images[:, :1] + 1) * 127.5 - masks)[~is_padding] < 1) > 0.85


def test_the_manuals_example_runs(tmp_path, monkeypatch):
    write(tmp_path / "train", {f"{x}/a.jpg": encode(photo(30, 40)) for x in "ab"})
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```py\n(.*?)```", PAGE.read_text(), re.DOTALL)[1], names := {})
    (batch,) = names["loader"]
    assert batch["image"].shape == (2, 3, 224, 224) and batch["label"].shape == (2, 1000)
