import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from typer.testing import CliRunner

import stoker
from stoker import transforms as T
from stoker.cli import app
from stoker.transforms.images import decoding, loading
from tests.codecs.images.support import (
    NORMALISE,
    assert_within,
    encode,
    epoch,
    images_of,
    normalised,
    opened,
    oriented,
    photo,
    planar,
    psnr,
    write,
)

SIZES = [(45, 70), (64, 33), (3, 50), (37, 2), (1, 1), (52, 52)]
FILES = [encode(photo(*size), kind) for size in SIZES for kind in ("JPEG", "PNG")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write(tmp_path_factory.mktemp("images"), FILES)


@pytest.mark.parametrize("size", [(32, 40), (12, 9), (100, 17)])
def test_resize_matches_pillow(folder, size):
    expected = [planar(opened(data).resize(size[::-1], Image.BILINEAR)) for data in FILES]
    assert_within(images_of(folder, [T.Resize(size)]), expected, 1)


def test_pad_to_reports_each_size(folder):
    transforms = [T.PadTo((64, 70), fill=(1, 2, 3)), *NORMALISE]
    batch = epoch(stoker.ImageFolder(folder), transforms, 5, last="pad")
    assert batch["image_size"].dtype == np.int64
    assert batch["image_size"][batch["_valid"]].tolist() == np.repeat(SIZES, 2, axis=0).tolist()
    for image, data in zip(batch["image"], FILES, strict=False):
        expected = Image.new("RGB", (70, 64), (1, 2, 3))
        expected.paste(opened(data))
        assert_within(image, normalised(planar(expected)), 1e-5)


def test_max_size_alone_fits_any_image_into_a_square(folder):
    batch = epoch(stoker.ImageFolder(folder), [T.Resize(None, max_size=35), T.PadTo(35)])
    expected = [[22, 35], [35, 18], [2, 35], [35, 1], [35, 35], [35, 35]]
    assert batch["image_size"][::2].tolist() == expected


@pytest.mark.parametrize(
    "transforms, advice",
    [
        (None, r"002\.jpg.*height 64 and width 33.*Resize.*PadTo"),
        ([T.Resize(20)], r"002\.jpg.*CenterCrop"),
        ([T.PadTo(64)], r"000\.jpg.*larger.*max_size"),
        ([T.RandomCrop(30)], r"004\.jpg.*pad_if_needed"),
    ],
)
def test_an_image_that_does_not_fit_names_the_remedy_even_under_mask(folder, transforms, advice):
    with pytest.raises(stoker.ConfigError, match=advice):
        images_of(folder, transforms, on_error="mask")


CHAINS = {
    "evaluate": [T.Resize(36), T.CenterCrop(31), *NORMALISE],
    "train": [
        T.RandomResizedCrop(31),
        T.RandomHorizontalFlip(),
        T.RandomVerticalFlip(),
        *NORMALISE,
    ],
    "flip first": [T.RandomHorizontalFlip(), T.RandomResizedCrop(31, interpolation="nearest")],
    "crop again": [T.Resize((40, 40)), T.RandomHorizontalFlip(), T.RandomCrop(31)],
    "resize twice": [T.Resize(60), T.RandomResizedCrop(31)],
    "floats first": [*NORMALISE, T.Resize(30), T.CenterCrop(33)],
    "grow": [T.RandomCrop((50, 31), (1, 2, 3, 4), pad_if_needed=True, fill=9)],
    **{
        mode: [T.RandomCrop(31, 60, padding_mode=mode)] for mode in ("edge", "reflect", "symmetric")
    },
    "flip by number": [T.RandomFlip(2), T.RandomFlip(1), T.CenterCrop(31)],
    "no sizing": [T.RandomVerticalFlip(), T.ChannelsLast()],
}


@pytest.mark.parametrize("name", CHAINS)
def test_files_get_the_draws_and_values_that_arrays_get(tmp_path, name):
    files = [encode(photo(45, 70, seed), ("JPEG", "PNG")[seed % 2]) for seed in range(12)]
    arrays = stoker.Arrays({"image": np.stack([planar(opened(data)) for data in files])})
    expected = epoch(arrays, CHAINS[name])["image"]
    found = images_of(write(tmp_path, files), CHAINS[name])
    assert found.dtype == expected.dtype
    # A mirrored sum may round the other way.
    assert_within(found, expected, 1 if found.dtype == np.uint8 else 1e-5)


JITTER = T.ColorJitter(0.4, 0.4, 0.4, 0.1)
AUGMENTED_FIRST = {
    "jitter": [JITTER, T.RandomGrayscale(0.5), T.RandomResizedCrop(31)],
    "between": [T.Resize(20), T.RandomApply([JITTER]), T.RandomFlip(2), T.CenterCrop(21)],
    "some flipped": [
        T.RandomApply(
            [T.RandomHorizontalFlip(1), T.RandomApply([T.RandomVerticalFlip(1), JITTER])]
        ),
        T.RandomApply([T.RandomVerticalFlip(1)], 0),
        T.RandomHorizontalFlip(1),
        T.CenterCrop(31),
    ],
    "blur": [T.GaussianBlur(5), T.RandomHorizontalFlip(), T.GaussianNoise(), T.Resize((9, 30))],
    "floats": [*NORMALISE, T.RandomErasing(1, value="random"), T.RandomCrop(31, 2)],
}


@pytest.mark.parametrize("name", AUGMENTED_FIRST)
def test_an_augmentation_before_the_sizing_meets_each_image_at_its_own_size(tmp_path, name):
    files = [encode(photo(*size)) for size in [(45, 70), (64, 33), (31, 31)] * 3]
    found = images_of(write(tmp_path, files), AUGMENTED_FIRST[name])
    for number, data in enumerate(files):
        alike = stoker.Arrays({"image": np.stack([planar(opened(data))] * len(files))})
        expected = epoch(alike, AUGMENTED_FIRST[name])["image"][number]
        assert found.dtype == expected.dtype
        assert_within(found[number], expected, 2 if found.dtype == np.uint8 else 1e-5)


def test_an_image_too_small_for_an_early_blur_is_named(folder):
    with pytest.raises(stoker.ConfigError, match=r"006\.jpg.*kernel_size"):
        images_of(folder, [T.GaussianBlur(5), T.Resize((8, 8))])


def test_views_of_one_image_share_its_decoding(folder, monkeypatch, any_device):
    decoded, regions = [], []
    decode, add_jpegs = loading.decode_image, decoding._decode_jpegs
    monkeypatch.setattr(loading, "decode_image", lambda *x: decoded.append(x) or decode(*x))
    monkeypatch.setattr(decoding, "_decode_jpegs", lambda *x: regions.append(x) or add_jpegs(*x))
    transform = {
        "a": [T.RandomResizedCrop(31), *NORMALISE],
        "b": [T.RandomCrop(9, 5, padding_mode="edge")],
        "c": [T.PadTo(70)],
    }
    source = stoker.ImageFolder(folder)
    views = source.select(dict.fromkeys(transform, "image"))
    together = epoch(views, transform, len(FILES), device=any_device)
    assert (len(regions), len(decoded)) == (1, len(FILES) // 2)
    for name, steps in transform.items():
        for field, values in epoch(source.select({name: "image"}), {name: steps}).items():
            assert_within(together[field], values, 1e-5)


def test_views_are_decoded_at_the_scale_that_the_largest_needs(tmp_path):
    source = stoker.ImageFolder(write(tmp_path, [encode(photo(411, 523))]))
    transform = {"small": T.Resize((15, 15)), "large": T.Resize((200, 200))}
    found = epoch(source.select(dict.fromkeys(transform, "image")), transform)
    for image in found.values():
        expected = opened(encode(photo(411, 523))).resize(image.shape[-2:], Image.BILINEAR)
        assert_within(image[0], planar(expected), 1)


@pytest.mark.parametrize("crop", [T.RandomResizedCrop(8), T.RandomCrop(8), T.CenterCrop(8)])
def test_fields_that_share_a_crop_must_have_one_size_before_it(tmp_path, crop):
    sizes = {"image": [(20, 30), (30, 20), (20, 30)], "mask": [(20, 30), (30, 20), (10, 15)]}
    with h5py.File(tmp_path / "pairs.h5", "w") as file:
        file["depth"] = np.zeros((3, 20, 30), np.float32)
        for name, kind in [("image", "JPEG"), ("mask", "PNG")]:
            rows = file.create_dataset(name, (3,), h5py.vlen_dtype(np.uint8))
            for number, size in enumerate(sizes[name]):
                rows[number] = np.frombuffer(encode(photo(*size), kind), np.uint8)
    pairs = stoker.HDF5(tmp_path / "pairs.h5", ["image", "mask"])
    with pytest.raises(stoker.DataError, match=r"row 2.*\(20, 30\).*\(10, 15\)"):
        epoch(pairs, {("image", "mask"): [T.Decode(), crop]})
    resized = epoch(pairs, {("image", "mask"): [T.Decode(), T.Resize(10), crop]}, on_error="mask")
    assert resized["_valid"].all()
    mixed = stoker.HDF5(tmp_path / "pairs.h5", ["image", "depth"])
    found = epoch(mixed, {"image": T.Decode(), ("image", "depth"): crop}, on_error="mask")
    assert found["_valid"].tolist() == [True, False, True]


def test_threads_and_device_change_nothing(folder, any_device):
    expected = images_of(folder, CHAINS["train"], threads=1, shuffle=True)
    found = images_of(folder, CHAINS["train"], threads=3, shuffle=True, device=any_device)
    assert_within(found, expected, 1e-6)


@given(
    size=st.tuples(st.integers(1, 90), st.integers(1, 90)),
    subsampling=st.sampled_from([0, 1, 2]),
    progressive=st.booleans(),
    orientation=st.integers(1, 8),
    crop=st.integers(1, 40),
)
def test_a_decoded_region_equals_that_of_the_whole(
    tmp_path_factory, size, subsampling, progressive, orientation, crop
):
    options = {
        "subsampling": subsampling,
        "progressive": progressive,
        "exif": oriented(orientation),
    }
    data = encode(photo(*size), **options)
    folders = [
        write(tmp_path_factory.mktemp("region"), [x] * 8)
        for x in (data, encode(opened(data), "PNG"))
    ]
    for transform in (T.RandomCrop(crop, pad_if_needed=True), T.RandomResizedCrop(max(crop, 32))):
        np.testing.assert_array_equal(*(images_of(folder, [transform]) for folder in folders))


@pytest.mark.parametrize("side", [60, 30, 15])
def test_reduced_scale_keeps_the_geometry_in_every_orientation(tmp_path, monkeypatch, side):
    files = [encode(photo(411, 523), quality=95, exif=oriented(n)) for n in range(1, 9)]
    exact = write(tmp_path / "exact", [encode(opened(data), "BMP") for data in files])
    crop = [T.RandomResizedCrop(side, scale=(0.8, 1))]
    expected = images_of(exact, crop)
    monkeypatch.setattr(loading, "decode_image", lambda *_: pytest.fail("Python decoded it"))
    found = images_of(write(tmp_path / "jpeg", files), crop)
    assert not np.array_equal(found, expected)
    assert min(map(psnr, found, expected)) > 40


@pytest.mark.parametrize("side", [224, 56, 28])
def test_real_photos_stay_within_40_db_of_pillow(shared_data, side):
    folder = shared_data / "images" / "photos"
    found = images_of(folder, [T.Resize((side, side))])
    for image, path in zip(found, sorted(folder.glob("*/*")), strict=True):
        expected = opened(path.read_bytes()).resize((side, side), Image.BILINEAR)
        assert psnr(image, planar(expected)) > 40, path


@pytest.fixture
def scans(tmp_path):
    """An HDF5 file with a scan of its own size, and its mask, in each group."""
    arrays = [planar(photo(*size)).astype(np.float32) for size in SIZES]
    with h5py.File(tmp_path / "scans.h5", "w") as file:
        for number, values in enumerate(arrays):
            file.create_dataset(f"{number}/scan", data=values, compression="gzip")
            file[f"{number}/y"] = values[0].astype(np.int64) + 2**60
    return stoker.HDF5(tmp_path / "scans.h5", groups="*", sample_axis=None), arrays


def test_stored_arrays_of_varying_sizes_are_resized_like_fixed_ones(scans):
    source, arrays = scans
    transform = {("scan", "y"): [T.RandomResizedCrop(20), T.RandomHorizontalFlip()]}
    found = epoch(source, transform, 4)
    for number, values in enumerate(arrays):
        fields = {"scan": values, "y": values[0].astype(np.int64) + 2**60}
        fixed = stoker.Arrays({name: np.stack([x] * len(arrays)) for name, x in fields.items()})
        expected = epoch(fixed, transform)
        assert_within(found["scan"][number], expected["scan"][number], 1e-3)
        np.testing.assert_array_equal(found["y"][number], expected["y"][number])


@pytest.mark.parametrize("first", ["Decode", "ChannelsFirst"])
def test_one_dataset_an_image_may_hold_its_file_or_its_pixels(folder, tmp_path, first):
    with h5py.File(tmp_path / "images.h5", "w") as file:
        for number, data in enumerate(FILES):
            file[f"{number}/Decode"] = np.frombuffer(data, np.uint8)
            file[f"{number}/ChannelsFirst"] = np.asarray(opened(data))
    source = stoker.HDF5(tmp_path / "images.h5", {"image": first}, groups="*", sample_axis=None)
    steps = [T.RandomHorizontalFlip(1), T.Resize((31, 31)), *NORMALISE]
    assert_within(
        epoch(source, [getattr(T, first)(), *steps])["image"], images_of(folder, steps), 0
    )
    for wrong in (steps, [], [T.ChannelsLast()]):
        with pytest.raises(stoker.ConfigError, match=first):
            epoch(source, wrong)


def test_stored_arrays_are_padded_and_their_damage_is_named(scans, tmp_path):
    source, arrays = scans
    source, transform = source.select("scan").subset([5, 1]), {"scan": T.PadTo(64, -1)}
    batch = epoch(source, transform)
    assert batch["scan_size"].tolist() == [[52, 52], [64, 33]]
    padded = np.pad(arrays[1], [(0, 0), (0, 0), (0, 31)], constant_values=-1)
    np.testing.assert_array_equal(batch["scan"][1], padded)
    with h5py.File(tmp_path / "scans.h5") as file:
        offset = file["1/scan"].id.get_chunk_info(0).byte_offset
    with (tmp_path / "scans.h5").open("r+b") as stream:
        stream.seek(offset + 20)
        stream.write(bytes(40))
    with pytest.warns(stoker.StokerWarning, match="written to after opening"):
        assert epoch(source, transform, on_error="mask")["_valid"].tolist() == [True, False]
    with pytest.raises(stoker.DataError, match="damaged") as caught:
        epoch(source, transform)
    assert str(caught.value).count("field 'scan'") == 1


def test_all_of_memory_goes_to_batches_and_stats_say_if_it_is_too_little(folder):
    def advice(memory):
        options = {"transform": {"image": T.Resize((512, 512))}, "threads": 2, "memory": memory}
        with stoker.Loader(stoker.ImageFolder(folder), 4, **options) as loader:
            list(loader)
            return loader.stats().advice

    assert "raise memory" in advice("20MB") and "raise memory" not in advice("40MB")


def test_the_bench_command_sizes_the_images_itself(folder):
    result = CliRunner().invoke(app, ["bench", str(folder), "--seconds", "0"])
    assert result.exit_code == 0 and "samples/s" in result.output


@pytest.mark.parametrize("name", ["unlabeled", "unlabelled", "masked_image"])
def test_an_image_is_not_taken_for_a_mask_by_an_adjective(folder, name):
    views = stoker.ImageFolder(folder).select({"image": "image", name: "image", "gtMask": "image"})
    found = epoch(views, {("image", name, "gtMask"): T.Resize((9, 9))})
    np.testing.assert_array_equal(found[name], found["image"])
    assert not np.array_equal(found["gtMask"], found["image"])


@pytest.mark.parametrize("code", [Image.NEAREST, Image.BILINEAR, Image.Resampling.BILINEAR])
def test_interpolation_may_be_one_of_pillows_constants(folder, code):
    expected = [planar(opened(data).resize((9, 9), code)) for data in FILES]
    assert_within(images_of(folder, [T.Resize((9, 9), code)]), expected, 1)


@pytest.mark.parametrize(
    "resize, cause",
    [(T.Resize(9, {"msk": "nearest"}), "names 'msk'"), (T.Resize(2**70), "1,048,576")],
)
def test_a_resize_that_cannot_be_meant_is_refused(folder, resize, cause):
    with pytest.raises(stoker.ConfigError, match=cause):
        images_of(folder, [resize, T.CenterCrop(8)])
