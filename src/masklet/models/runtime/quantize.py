"""Post-training int8 quantization of an OpenVINO model's heavy layers.

Activation ranges are calibrated on synthetic images, so a graph needs no data and owes nothing to any video.
Weights take 7 bits, because AVX2's 8-bit products saturate with 8.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from masklet.models.runtime import openvino_core
from masklet.models.runtime.graphs import Arrays, Int8Layers
from masklet.utils.telemetry import import_openvino

ov = import_openvino()
op = ov.opset13

Float32Array = NDArray[np.float32]

_CALIBRATION_IMAGES = 4
_MAX_WEIGHT = 63


def quantize(model: Any, layers: Int8Layers, examples: Arrays) -> None:
    """Quantize a model in place.

    One whose only input is uint8 RGB of shape (1, height, width, 3) is calibrated on synthetic images of its
    example's size, and any other on `examples`.
    """
    samples = [examples]
    if examples[0].dtype == np.uint8:
        _, height, width, _ = examples[0].shape
        samples = [[_calibration_image(height, width, seed)[None]] for seed in range(_CALIBRATION_IMAGES)]
    if layers is Int8Layers.CONVOLUTIONS:
        _quantize_convolutions(model, samples)
    else:
        _quantize_linear_layers(model, samples)


def calibrate(model: Any, samples: Sequence[Arrays], statistics: Sequence[Any]) -> list[Float32Array]:
    """Run the int8 calibration: evaluate nodes that reduce activations, on each sample of the inputs.

    Returns each node's values, with the samples along the first axis.
    """
    measuring = ov.Model([node.output(0) for node in statistics], model.get_parameters())
    compiled = openvino_core.core().compile_model(measuring, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    by_sample = [compiled(list(inputs)).to_tuple() for inputs in samples]
    return [np.stack(values) for values in zip(*by_sample, strict=True)]


def _calibration_image(height: int, width: int, seed: int) -> NDArray[np.uint8]:
    """Draw dead leaves: piled-up ellipses with a power law of sizes, which have a photograph's edges."""
    random = np.random.default_rng(seed)
    image = np.zeros((height, width, 3), np.uint8)
    for radius in np.sort(random.uniform(150**-1.5, 3**-1.5, 3000)) ** (-1 / 1.5):
        colour = np.clip(random.uniform(0, 255) + random.normal(0, 40, 3), 0, 255)
        centre = random.uniform(0, (width, height))
        axes = radius * random.uniform(1, 6, 2)
        ellipse = (centre.tolist(), axes.tolist(), random.uniform(0, 180))
        cv2.ellipse(image, ellipse, colour.tolist(), -1, cv2.LINE_AA)
    return image


def _quantize_convolutions(model: Any, samples: Sequence[Arrays]) -> None:
    """Quantize each convolution that follows a ReLU, as all but the first of a ResNet's do."""
    layers = [
        node for node in _nodes(model, "Convolution") if _type(node.input_value(0)) in ("Relu", "MaxPool")
    ]
    activations = list(dict.fromkeys(layer.input_value(0) for layer in layers))
    peaks = calibrate(model, samples, [op.reduce_max(activation, [0, 1, 2, 3]) for activation in activations])
    for activation, peak in zip(activations, peaks, strict=True):
        readers = [port for port in activation.get_target_inputs() if _type(port) != "ReduceMax"]
        _connect(_as_uint8(activation, peak.mean()), readers)  # the residual sums read bytes too
    for layer in layers:
        integers, scales = _quantize_weight(layer.input_value(1).get_node().get_data())
        _connect(_dequantized(integers, scales), [layer.input(1)])


def _quantize_linear_layers(model: Any, samples: Sequence[Arrays]) -> None:
    """Quantize each linear layer's input and weight."""
    layers = [node for node in _nodes(model, "MatMul") if _is_linear_layer(node)]
    inputs = [layer.input_value(0) for layer in layers]
    token_axes = [list(range(len(x.partial_shape) - 1)) for x in inputs]
    lows = calibrate(model, samples, list(map(op.reduce_min, inputs, token_axes)))
    highs = calibrate(model, samples, list(map(op.reduce_max, inputs, token_axes)))
    for layer, low, high in zip(layers, lows, highs, strict=True):
        _quantize_linear_layer(layer, low.min(axis=0), high.max(axis=0))


def _is_linear_layer(matmul: Any) -> bool:
    """Return whether a MatMul has a constant weight, and is followed by the addition of a constant bias."""
    readers = [port.get_node() for port in matmul.output(0).get_target_inputs()]
    has_bias = len(readers) == 1 and readers[0].get_type_name() == "Add"
    return has_bias and _type(matmul.input_value(1)) == _type(readers[0].input_value(1)) == "Constant"


def _quantize_linear_layer(layer: Any, low: Float32Array, high: Float32Array) -> None:
    """Replace a MatMul and the addition of its bias, given the range of each input channel.

    A few input channels are far larger than the rest, so half of each channel's scale moves into the weights
    first (SmoothQuant, Xiao et al. 2023).
    """
    (port,) = layer.output(0).get_target_inputs()
    addition = port.get_node()
    weight = layer.input_value(1).get_node().get_data()
    bias = addition.input_value(1 - port.get_index()).get_node().get_data().ravel()

    input_peaks = np.maximum(np.maximum(-low, high), 1e-2)
    smoothing = np.sqrt(input_peaks / np.maximum(np.abs(weight).max(axis=0), 1e-6))
    floor = min((low / smoothing).min(), np.float32(0))
    step = ((high / smoothing).max() - floor) / 255
    floor = np.round(floor / step) * step  # so that the zeros that pad a window stay exact
    integers, scales = _quantize_weight(weight * smoothing)
    bias = bias + floor * (integers * scales).sum(axis=1)

    x = _as_uint8(op.add(op.multiply(layer.input_value(0), 1 / smoothing), -floor), 255 * step)
    y = op.add(op.matmul(x, _dequantized(integers, scales), False, True), bias)
    _connect(y, addition.output(0).get_target_inputs())


def _quantize_weight(weight: Float32Array) -> tuple[NDArray[np.int8], Float32Array]:
    """Round a layer's weight symmetrically, and return the integers and each output channel's scale."""
    scales = np.abs(weight).max(axis=tuple(range(1, weight.ndim)), keepdims=True) / _MAX_WEIGHT + 1e-12
    return np.round(weight / scales).astype(np.int8), scales


def _dequantized(integers: NDArray[np.int8], scales: Float32Array) -> Any:
    """Return the nodes that OpenVINO takes for an int8 weight."""
    return op.multiply(op.convert(op.constant(integers), "f32"), scales)


def _as_uint8(activation: Any, peak: float) -> Any:
    """Return a node that rounds an activation to 256 levels from 0 to `peak`."""
    low, high = np.float32(0), np.float32(peak)
    return op.fake_quantize(activation, low, high, low, high, 256)


def _nodes(model: Any, kind: str) -> list[Any]:
    return [node for node in model.get_ordered_ops() if node.get_type_name() == kind]


def _type(port: Any) -> str:
    return port.get_node().get_type_name()


def _connect(node: Any, ports: Iterable[Any]) -> None:
    for port in ports:
        port.replace_source_output(node.output(0))
