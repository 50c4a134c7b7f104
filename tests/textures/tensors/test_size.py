import itertools

import pytest

from stoker import ConfigError
from stoker.textures import Size
from tests.textures import reference


def test_arithmetic_works_by_axis():
    size = Size(8, 6, 4)
    assert size + Size(1, 2, 3) == Size(9, 8, 7)
    assert size - 1 == Size(7, 5, 3)
    assert 2 * size == size * 2 == Size(16, 12, 8)
    assert size // Size(3, 2, 1) == Size(2, 3, 4)
    assert (tuple(size), size.shape, size.volume) == ((8, 6, 4), (6, 8, 4), 192)


def test_axes_are_indexed_in_the_order_of_the_arguments():
    size = Size(8, 6, 4)
    assert [size[0], size[1], size[2], size[-1]] == [8, 6, 4, 4]
    with pytest.raises(IndexError):
        size[3]


def test_outputs_and_origins_follow_tensorflow():
    for length, kernel, stride in itertools.product(range(1, 14), range(1, 8), range(1, 6)):
        size = Size(length, length, length)
        for padding in ["same", "valid"][: 1 + (kernel <= length)]:
            margins = reference.same_padding(length, kernel, stride)
            before, after = margins if padding == "same" else (0, 0)
            starts = range(-before, length + after - kernel + 1, stride)
            assert size.output(kernel, stride, padding) == Size(len(starts), len(starts), length)
            origin = size.origin(Size(1, 1, 1) * kernel, Size(1, 1, 1) * stride, padding)
            assert set(origin) == {starts[0] + kernel // 2}


def test_a_stride_beyond_the_kernel_starts_at_the_first_position():
    assert Size(4, 4, 4).origin(1, 4, "same") == Size(0, 0, 0)


def test_axes_are_independent_and_the_depth_can_be_chosen():
    assert Size(10, 7, 4).output(Size(3, 1, 1), Size(1, 2, 1), "valid", 16) == Size(8, 4, 16)


@pytest.mark.parametrize(("padding", "side"), [("SAME", 5), ("Same", 5), ("VALID", 3)])
def test_padding_is_named_in_any_case(padding, side):
    assert Size(5, 5, 4).output(3, 1, padding) == Size(side, side, 4)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Size(2, 9, 4).output(3, 1, "valid"), "3x3 kernel does not fit into 2x9"),
        (lambda: Size(9, 2, 4).origin(3, 1, "valid"), "does not fit"),
        (lambda: Size(5, 5, 4).output(3, 0, "same"), "stride"),
        (lambda: Size(5, 5, 4).output(3, 1, "full"), "'same', 'valid'"),
        (lambda: Size(5, 5, 4) - 5, "depth"),
        (lambda: Size(1.5, 5, 4), "width"),
    ],
)
def test_impossible_sizes_are_refused(mistake, message):
    with pytest.raises(ConfigError, match=message):
        mistake()
