"""Small generated ONNX models, and what onnxruntime makes of them."""

import numpy as np
import pytest

from stoker.textures import Network

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

# These tests run the very images that they calibrate on.
FEW_IMAGES = pytest.mark.filterwarnings("ignore:too few calibration images")


class Model:
    """`model.Relu(x)` adds a node and gives its output's name. The input is "x"."""

    def __init__(self, *shape, opset=18):
        self.shape, self.opset = shape, opset
        self.nodes, self.constants = [], []
        self.random = np.random.default_rng(shape)

    def __getattr__(self, operator):
        def add(*inputs, outputs=1, **attributes):
            names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
            name = f"{operator.lower()}_{len(self.nodes)}"
            results = [f"{name}:{n}" for n in range(outputs)]
            self.nodes.append(onnx.helper.make_node(operator, names, results, name, **attributes))
            return results[0] if outputs == 1 else results

        return add

    def constant(self, values):
        values, name = np.asarray(values), f"constant_{len(self.constants)}"
        values = values.astype("f4") if values.dtype.kind == "f" else values
        self.constants.append(onnx.numpy_helper.from_array(values, name))
        return name

    def normal(self, *shape):
        return self.random.normal(size=shape)

    def conv(self, x, inputs, outputs, kernel=(1, 1), group=1, **attributes):
        weights = self.normal(outputs, inputs // group, *kernel)
        weights /= np.sqrt(weights[0].size)
        return self.Conv(x, weights, 0.3 * self.normal(outputs), group=group, **attributes)

    def norm(self, x, channels):
        scale, variance = self.random.uniform(0.5, 1.5, (2, channels))
        shift, mean = 0.3 * self.normal(2, channels)
        return self.BatchNormalization(x, scale, shift, mean, variance, epsilon=0.01)

    def dense(self, x, inputs, outputs):
        weights = self.normal(outputs, inputs) / np.sqrt(inputs)
        return self.Gemm(x, weights, self.normal(outputs), transB=1)

    def save(self, folder, kind=1, **options):
        """The path of the model, whose output is that of its last node."""
        helper, path = onnx.helper, folder / "model.onnx"
        x = helper.make_tensor_value_info("x", kind, ["batch", *self.shape])
        y = helper.make_tensor_value_info(self.nodes[-1].output[-1], 1, None)
        graph = helper.make_graph(self.nodes, "test", [x], [y], self.constants)
        opsets = [helper.make_opsetid("", self.opset)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path, **options)
        return path

    def images(self, count):
        return self.random.uniform(-2, 3, (count, *self.shape)).astype("f4")


def reference(path, images):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    name = session.get_inputs()[0].name
    return np.concatenate([session.run(None, {name: image[np.newaxis]})[0] for image in images])


def compare(path, images, device, tolerance):
    """The network, once it has matched onnxruntime to a share of the output's range."""
    net, expected = Network.from_onnx(path, images, device), reference(path, images[:3])
    actual = np.stack([net(image) for image in images[:3]])
    assert (actual.dtype, actual.shape) == (np.float32, expected.shape)
    np.testing.assert_allclose(actual, expected, atol=tolerance * np.ptp(expected) + 3e-4)
    return net


def check(model, device, folder, tolerance=1e-3):
    return compare(model.save(folder), model.images(8), device, tolerance)


def every_layer():
    """A classifier with each kind of layer."""
    m = Model(3, 12, 10)
    x = m.Relu(m.conv("x", 3, 6, (3, 3), pads=[1] * 4))
    x = m.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    y = m.HardSwish(m.conv(x, 6, 6, (3, 3), group=6, pads=[1] * 4))
    y = m.Mul(y, m.Sigmoid(m.conv(m.GlobalAveragePool(y), 6, 6)))
    x = m.Concat(x, m.Add(m.conv(y, 6, 6), x), axis=1)
    m.Softmax(m.dense(m.Flatten(x), 12 * 6 * 5, 5))
    return m
