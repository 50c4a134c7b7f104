"""What each transform means, one sample at a time, in plain NumPy. It imports nothing of Stoker.

A step is `(name, arguments)`, with the arguments of the transform of that name. Which draw a
transform uses is spelled out here too, since checkpoints rely on it never changing.
"""

import colorsys
import hashlib
import itertools

import ml_dtypes
import numpy as np
import scipy.ndimage


def salt_of(*parts):
    digest = hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def splitmix(key, number):
    bits = (int(key) + number * 0x9E3779B97F4A7C15) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return bits ^ bits >> 31


def fraction(key, number):
    return (splitmix(key, number) >> 32) / 2**32


def uniform(key, number):
    return (splitmix(key, number) >> 40) / 2**24


def normals(key, number):
    bits = splitmix(key, number)
    radius = np.sqrt(-2 * np.log(((bits >> 40) + 1) / 2**24))
    angle = np.pi * (bits % 2**24 / 2**24 - 0.5)
    return radius * np.sin(angle), radius * np.cos(angle) * (-1) ** (bits >> 24 & 1)


def transformed(steps, batch, keys, entry=("x",)):
    """The batch after `steps`. Changed values are float64, so that only the product rounds."""
    pairs = zip(batch, keys, strict=True)
    return np.stack([in_turn(steps, sample, key, entry) for sample, key in pairs])


def in_turn(steps, sample, key, entry):
    for place, (name, arguments) in enumerate(steps):
        sample = STEPS[name](sample, key, salt_of(*entry, place), **arguments)
    return sample


def result_dtype(steps, dtype):
    names = [arguments.get("dtype", "float32") for name, arguments in steps if name == "ToFloat"]
    return np.dtype(getattr(ml_dtypes, names[-1], names[-1]) if names else dtype)


def pad(image, left, top, right, bottom, fill=0, mode="constant"):
    widths = [(0, 0)] * (image.ndim - 2) + [(top, bottom), (left, right)]
    if mode != "constant":
        return np.pad(image, widths, mode)
    outside = np.pad(np.zeros(image.shape, bool), widths, constant_values=True)
    fill = np.reshape(fill, (-1, 1, 1) if np.size(fill) > 1 else ()).astype(image.dtype)
    return np.where(outside, fill, np.pad(image, widths))


def random_crop(
    image, key, salt, size, padding=0, pad_if_needed=False, fill=0, padding_mode="constant"
):
    height, width = np.broadcast_to(size, 2).tolist()
    left, top, right, bottom = np.resize(padding, 4).tolist()
    down = max(height - image.shape[-2] - top - bottom, 0) if pad_if_needed else 0
    across = max(width - image.shape[-1] - left - right, 0) if pad_if_needed else 0
    image = pad(image, left + across, top + down, right + across, bottom + down, fill, padding_mode)
    y = int(fraction(key, salt_of(salt, -2)) * (image.shape[-2] - height + 1))
    x = int(fraction(key, salt_of(salt, -1)) * (image.shape[-1] - width + 1))
    return image[..., y : y + height, x : x + width]


def center_crop(image, key, salt, size):
    height, width = np.broadcast_to(size, 2).tolist()
    down, across = max(height - image.shape[-2], 0), max(width - image.shape[-1], 0)
    image = pad(image, across // 2, down // 2, (across + 1) // 2, (down + 1) // 2)
    y, x = round((image.shape[-2] - height) / 2), round((image.shape[-1] - width) / 2)
    return image[..., y : y + height, x : x + width]


def pad_sides(image, key, salt, padding, fill=0, padding_mode="constant"):
    return pad(image, *np.resize(padding, 4).tolist(), fill, padding_mode)


def zoom_out(image, key, salt, fill=0, side_range=(1, 4), p=0.5):
    if fraction(key, salt_of(salt, "p")) >= p:
        return image
    factor = np.interp(fraction(key, salt), (0, 1), side_range)
    down, across = (int(side * factor) - side for side in image.shape[-2:])
    top, left = (int(x * fraction(splitmix(key, salt), k)) for k, x in ((1, down), (2, across)))
    return pad(image, left, top, across - left, down - top, fill)


def triangle(length, new_length):
    """The antialiased bilinear filter as a matrix, from its definition."""
    scale = length / new_length
    centres = (np.arange(new_length)[:, None] + 0.5) * scale
    matrix = np.maximum(1 - np.abs(np.arange(length) + 0.5 - centres) / max(scale, 1), 0)
    return matrix / matrix.sum(axis=1, keepdims=True)


def blended(image, size):
    rows, columns = map(triangle, image.shape[-2:], size)
    return rows @ image.astype(np.float64) @ columns.T


def resize(image, key, salt, size, interpolation="bilinear"):
    if interpolation == "nearest":
        sides = zip(image.shape[-2:], size, strict=True)
        rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for old, new in sides)
        return image[..., rows[:, None], columns]
    exact = blended(image, size)
    return np.floor(exact + 0.5).astype(image.dtype) if image.dtype.kind == "u" else exact


def scaled_by(image, factor, **options):
    size = [max(int(side * factor + 1e-9), 1) for side in image.shape[-2:]]
    return resize(image, None, None, size, **options)


def scale_jitter(image, key, salt, target_size, scale_range=(0.1, 2), **options):
    fit = min(target_size[1] / image.shape[-2], target_size[0] / image.shape[-1])
    return scaled_by(image, fit * np.interp(fraction(key, salt), (0, 1), scale_range), **options)


def shortest_size(image, key, salt, min_size, max_size=np.inf, **options):
    chosen, sides = sorted(min_size)[int(fraction(key, salt) * len(min_size))], image.shape[-2:]
    return scaled_by(image, min(chosen / min(sides), max_size / max(sides)), **options)


def random_resize(image, key, salt, min_size, max_size, **options):
    return shortest_size(image, key, salt, range(min_size, max_size), **options)


def flip(sample, key, salt, axis, p=0.5):
    return np.flip(sample, axis) if fraction(key, salt) < p else sample


def to_float(sample, key, salt, dtype=None):
    white = np.iinfo(sample.dtype).max if sample.dtype.kind == "u" else 1
    return sample.astype(np.float64) / float(white)


def normalize(sample, key, salt, mean, std, axis=-3):
    def along(values):
        return np.reshape(values, (-1,) + (1,) * (sample.ndim - 1 - axis % sample.ndim))

    mean, std = (along(values) if np.size(values) > 1 else values for values in (mean, std))
    return (sample.astype(np.float64) - mean) / std


def random_apply(sample, key, salt, transforms, p=0.5):
    return in_turn(transforms, sample, key, [salt]) if fraction(key, salt) < p else sample


# These take floats from 0 to 1.


def luma(image):
    if image.shape[-3] == 1:
        return image
    return np.einsum("c,...chw->...hw", [0.2989, 0.587, 0.114], image)[..., None, :, :]


def turn_hue(image, turns):
    def turn(color):
        hue, saturation, value = colorsys.rgb_to_hsv(*color)
        return colorsys.hsv_to_rgb((hue + turns) % 1, saturation, value)

    return np.apply_along_axis(turn, -3, image)


def color_jitter(image, key, salt, **ranges):
    key, names = splitmix(key, salt), ("brightness", "contrast", "saturation", "hue")
    for name in list(itertools.permutations(names))[int(fraction(key, 4) * 24)]:
        if name not in ranges or (image.shape[-3] == 1 and name in names[2:]):
            continue
        amount = np.interp(uniform(key, names.index(name)), (0, 1), ranges[name])
        if name == "hue":
            image = turn_hue(image, amount)
            continue
        mean = luma(image).mean(axis=(-1, -2), keepdims=True)
        other = {"brightness": 0, "contrast": mean, "saturation": luma(image)}[name]
        image = np.clip(other + amount * (image - other), 0, 1)
    return image


def grayscale(image, key, salt, p=0.1):
    chosen = fraction(key, salt_of(salt, "p")) < p
    return np.broadcast_to(luma(image), image.shape) if chosen else image


def blur(image, key, salt, kernel_size, sigma=(0.1, 2.0)):
    sigma = np.interp(uniform(splitmix(key, salt), 0), (0, 1), sigma)
    radii = np.broadcast_to(kernel_size, 2) // 2
    return scipy.ndimage.gaussian_filter(image, sigma, mode="mirror", radius=radii, axes=(-1, -2))


def noise(image, key, salt, mean=0.0, sigma=0.1, clip=True):
    half = image.size // 2
    drawn = np.array([normals(splitmix(key, salt), number) for number in range(half + 1)])
    values = np.concatenate([drawn[:half, 0], drawn[:half, 1], drawn[half:, 0]])[: image.size]
    image = image + mean + sigma * values.reshape(image.shape)
    return np.clip(image, 0, 1) if clip else image


def erasing(image, key, salt, p=0.5, scale=(0.02, 0.33), ratio=(0.3, 3.3), value=0):
    if fraction(key, salt_of(salt, "p")) >= p:
        return image
    key, image, (rows, columns) = splitmix(key, salt), image.copy(), image.shape[-2:]
    for attempt in range(0, 20, 2):
        first, second = ((int(fraction(key, attempt + k) * 1024) + 0.5) / 1024 for k in (0, 1))
        area = rows * columns * np.interp(first, (0, 1), scale)
        aspect = np.exp(np.interp(second, (0, 1), np.log(ratio)))
        height, width = round(np.sqrt(area * aspect)), round(np.sqrt(area / aspect))
        if height < rows and width < columns:
            top = int(fraction(key, 20) * (rows - height + 1))
            left = int(fraction(key, 21) * (columns - width + 1))
            box = image[..., top : top + height, left : left + width]
            if value == "random":
                box.flat = [normals(key, 22 + number)[0] for number in range(box.size)]
            else:
                box[...] = np.reshape(value, (-1, 1, 1) if np.size(value) > 1 else ())
            break
    return image


STEPS = {
    "Pad": pad_sides,
    "RandomZoomOut": zoom_out,
    "Resize": resize,
    "ScaleJitter": scale_jitter,
    "RandomShortestSize": shortest_size,
    "RandomResize": random_resize,
    "RandomApply": random_apply,
    "ColorJitter": color_jitter,
    "RandomGrayscale": grayscale,
    "GaussianBlur": blur,
    "GaussianNoise": noise,
    "RandomErasing": erasing,
    "RandomCrop": random_crop,
    "CenterCrop": center_crop,
    "RandomFlip": flip,
    "RandomHorizontalFlip": lambda *given, p=0.5: flip(*given, -1, p),
    "RandomVerticalFlip": lambda *given, p=0.5: flip(*given, -2, p),
    "ChannelsFirst": lambda sample, *_: np.moveaxis(sample, -1, -3),
    "ChannelsLast": lambda sample, *_: np.moveaxis(sample, -3, -1),
    "ToFloat": to_float,
    "Normalize": normalize,
    "Map": lambda sample, *_, fn: fn(sample[None].copy())[0],
}
