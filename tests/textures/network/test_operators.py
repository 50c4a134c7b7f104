"""Each operator alone, against onnxruntime. Inputs and outputs have 16 bits, so errors show."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from stoker import ConfigError
from stoker.textures import Network
from tests.textures.network.models import FEW_IMAGES, Model, check, compare, onnx
from tests.textures.support import noise

pytestmark = FEW_IMAGES

SHAPE = (6, 5, 7)


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


def fits(sides, kernel, dilations, pads):
    return (np.add(sides, pads[:2]) + pads[2:] > np.subtract(kernel, 1) * dilations).all()


@settings(max_examples=30)
@given(st.integers(1, 5), pairs(1, 7), pairs(1, 9), pairs(1, 4), pairs(1, 3), st.data())
def test_random_convolutions(gl, tmp_path, groups, channels, sides, kernel, strides, data):
    pads, dilations = data.draw(pairs(0, 4)) + data.draw(pairs(0, 4)), data.draw(pairs(1, 3))
    assume(fits(sides, kernel, dilations, pads))
    inputs, outputs = (groups * n for n in data.draw(st.sampled_from([channels, (1, 1)])))
    m = Model(inputs, *sides)
    m.conv("x", inputs, outputs, kernel, groups, strides=strides, dilations=dilations, pads=pads)
    check(m, gl, tmp_path, tolerance=3e-3)


@given(pairs(1, 9), pairs(1, 4), pairs(1, 3), st.booleans(), st.integers(0, 2), st.data())
def test_random_poolings(gl, tmp_path, sides, kernel, strides, ceil, kind, data):
    pads = [data.draw(st.integers(0, side - 1)) for side in kernel * 2]
    assume(fits(sides, kernel, (1, 1), pads))
    m, options = Model(5, *sides, opset=19), {"strides": strides, "pads": pads, "ceil_mode": ceil}
    if kind == 2:
        m.MaxPool("x", kernel_shape=kernel, **options)
    else:
        m.AveragePool("x", kernel_shape=kernel, count_include_pad=kind, **options)
    check(m, gl, tmp_path)


def shuffle(m, x="x"):
    halves = m.Transpose(m.Reshape(x, [0, 2, 3, 5, 7]), perm=[0, 2, 1, 3, 4])
    return m.Reshape(halves, [-1, *SHAPE])


def flatten_by_computed_shape(m):
    batch = m.Unsqueeze(m.Gather(m.Shape("x"), 0), [0])
    m.dense(m.Reshape("x", m.Concat(batch, [-1], axis=0)), 210, 3)


CASES = {
    "same upper": lambda m: m.conv("x", 6, 3, (2, 4), strides=[2, 2], auto_pad="SAME_UPPER"),
    "same lower": lambda m: m.conv("x", 6, 3, (2, 4), strides=[2, 2], auto_pad="SAME_LOWER"),
    "valid, no bias": lambda m: m.Conv("x", m.normal(3, 6, 2, 2), auto_pad="VALID"),
    "pad, convolve": lambda m: m.conv(m.Pad("x", [0, 0, 0, 1, 0, 0, 2, 1]), 6, 3, (3, 3)),
    "pad, pool": lambda m: m.MaxPool(m.Pad("x", [1, 0, 2, 3], "", [2, -1]), kernel_shape=[2, 2]),
    "dilated pool": lambda m: m.MaxPool("x", kernel_shape=[2, 3], dilations=[3, 2]),
    "normalise": lambda m: m.norm("x", 6),
    "convolve, normalise": lambda m: m.norm(m.conv("x", 6, 5), 5),
    "relu": lambda m: m.Relu("x"),
    "relu6": lambda m: m.Clip(m.Mul("x", 4.0), 0.0, 6.0),
    "clip above": lambda m: m.Clip("x", "", 0.5),
    "sigmoid": lambda m: m.Sigmoid(m.Mul(m.normal(6, 1, 1), "x")),
    "hard sigmoid": lambda m: m.HardSigmoid("x", alpha=0.4, beta=0.3),
    "hard swish": lambda m: m.HardSwish(m.Mul("x", 2.0)),
    "hard swish, spelt out": lambda m: m.Mul("x", m.HardSigmoid("x", alpha=1 / 6)),
    "swish": lambda m: m.Mul(m.Sigmoid("x"), "x"),
    "constants": lambda m: m.Sub(1.5, m.Div(m.Sub("x", m.normal(1, 6, 1, 1)), 3.0)),
    "square": lambda m: m.Add(m.Mul(m.Mul("x", "x"), m.normal(6, 1, 1)), 2.0),
    "subtract": lambda m: m.Sub(shuffle(m), "x"),
    "residual": lambda m: m.Relu(m.Add("x", m.conv("x", 6, 6))),
    "multiply by channel": lambda m: m.Mul(m.GlobalAveragePool("x"), "x"),
    "multiply by position": lambda m: m.Mul("x", m.Slice("x", [2], [3], [1])),
    "add rows": lambda m: m.Add("x", m.ReduceMax("x", [3])),
    "concat": lambda m: m.Concat("x", m.conv("x", 6, 3), m.Relu("x"), axis=1),
    "shuffle": shuffle,
    "slice": lambda m: m.Slice(shuffle(m), [-2], [-(2**63)], [1], [-2]),
    "split": lambda m: m.Split("x", [1, 5], axis=1, outputs=2),
    "global max": lambda m: m.GlobalMaxPool("x"),
    "mean": lambda m: m.ReduceMean("x", [-1, -2], keepdims=0),
    "mean of means": lambda m: m.ReduceMean(m.ReduceMean("x", [3], keepdims=0), [2], keepdims=0),
    "max, flattened": lambda m: m.ReduceMax(m.Reshape("x", [0, 6, -1]), [-1]),
    "squeeze": lambda m: m.Unsqueeze(m.Squeeze(m.GlobalMaxPool("x"), [2, 3]), [1]),
    "flatten": lambda m: m.Flatten(m.Dropout(m.Identity(m.Cast("x", to=1)))),
    "dense": lambda m: m.Gemm(m.Flatten("x"), m.normal(210, 9), [[2.0]], alpha=0.5, beta=3.0),
    "matmul": lambda m: m.norm(m.Add(m.MatMul(m.Flatten("x"), m.normal(210, 9)), m.normal(9)), 9),
    "computed shape": flatten_by_computed_shape,
    "softmax by position": lambda m: m.Softmax("x", axis=1),
    "softmax": lambda m: m.Softmax(m.Add(m.dense(m.Flatten("x"), 210, 11), 1000.0)),
}


@pytest.mark.parametrize("case", CASES)
def test_an_operator(gl, tmp_path, case):
    CASES[case](m := Model(*SHAPE))
    check(m, gl, tmp_path, tolerance=2e-3)


def test_an_old_opset_has_attributes_for_inputs(gl, tmp_path):
    m = Model(*SHAPE, opset=9)
    x = m.Clip(m.Pad("x", pads=[0, 0, 1, 1, 0, 0, 1, 1]), min=-1.0, max=2.0)
    x = m.ReduceMean(m.Slice(x, starts=[1], ends=[6], axes=[1]), axes=[2, 3])
    m.Softmax(m.Split(x, split=[1, 4], axis=1, outputs=2)[1])
    check(m, gl, tmp_path, tolerance=5e-3)


def test_a_vector_is_an_input_too(gl, tmp_path):
    m = Model(10)
    m.dense(m.Relu(m.dense("x", 10, 7)), 7, 2)
    assert check(m, gl, tmp_path).input_shape == (10,)


def test_a_large_mean_keeps_its_precision_inside_a_network(board, tmp_path):
    m = Model(3, 32, 32)
    m.conv(m.AveragePool(m.conv("x", 3, 4), kernel_shape=[16, 16], strides=[16, 16]), 4, 1)
    check(m, board, tmp_path, tolerance=0.01)


def test_an_input_of_bytes_must_be_cast_before_any_arithmetic(board, tmp_path):
    m, images = Model(*SHAPE), noise(4, *SHAPE)
    m.Div(m.Cast("x", to=1), 2.0)
    compare(m.save(tmp_path, kind=onnx.TensorProto.UINT8), images, board, tolerance=1e-3)
    m.Div("x", np.uint8(2))
    with pytest.raises(ConfigError, match=r"'div_2'.*cast to floats first"):
        Network.from_onnx(m.save(tmp_path, kind=onnx.TensorProto.UINT8), images, board)


def test_a_global_pooling_beyond_a_shaders_loops(gl, tmp_path):
    m = Model(2, 260, 260)
    m.GlobalAveragePool(m.Add("x", [[[0.0]], [[5.0]]]))
    check(m, gl, tmp_path)


REFUSED = {
    "this operator is not supported": lambda m: m.Tanh("x"),
    "operators of 'com.example'": lambda m: m.Relu("x", domain="com.example"),
    "input 1 must be a constant": lambda m: m.Conv("x", "x"),
    "input 0 must depend on the image": lambda m: m.Div(1.0, "x"),
    "do not suit 6 channels": lambda m: m.conv("x", 4, 4),
    "does not fit": lambda m: m.conv("x", 6, 4, (6, 6)),
    "too large": lambda m: m.conv("x", 6, 4, pads=[10**9] * 4),
    "no window": lambda m: m.conv("x", 6, 4, strides=[0, 1]),
    "NaN": lambda m: m.Conv("x", np.full((1, 6, 1, 1), np.nan)),
    "infinity": lambda m: m.Div("x", 0.0),
    "from channel to channel": lambda m: m.Add("x", m.normal(5, 7)),
    "along the channels": lambda m: m.Concat("x", "x", axis=2),
    "over the channels": lambda m: m.Softmax("x"),
    "only channels can be reordered": lambda m: m.Transpose("x", perm=[0, 2, 3, 1]),
    "as it was made": lambda m: m.GlobalMaxPool(m.Reshape("x", [1, 6, 7, 5])),
    "batch must stay": lambda m: m.Flatten("x", axis=2),
    "only zeros": lambda m: m.Pad("x", [0, 0, 1, 1, 0, 0, 1, 1], mode="reflect"),
    "only the height and the width": lambda m: m.ReduceMean("x", [1]),
    "only casts to floats": lambda m: m.Cast("x", to=onnx.TensorProto.INT32),
    "evaluation mode": lambda m: m.Dropout("x", 0.5, True),
    "in evaluation": lambda m: m.BatchNormalization("x", *np.ones((4, 6)), outputs=5),
    r"\(1, 3, 70\) must be": lambda m: m.ReduceMean(m.Reshape("x", [1, 3, 70]), [2]),
    "malformed": lambda m: m.MaxPool("x"),
    "nothing that is supported gives": lambda m: m.Relu(
        m.MaxPool("x", kernel_shape=[1, 1], outputs=2)[1]
    ),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_cannot_run_is_refused_on_import_by_its_nodes_name(board, tmp_path, reason):
    REFUSED[reason](m := Model(*SHAPE))
    node = m.nodes[-1]
    with pytest.raises(ConfigError, match=rf"'{node.name}' \({node.op_type}\).*{reason}"):
        Network.from_onnx(m.save(tmp_path), m.images(1), board)
