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
from masklet.models.runtime.graphs import Int8Layers
from masklet.utils.telemetry import import_openvino

ov = import_openvino()
op = ov.opset13

Float32Array = NDArray[np.float32]

_CALIBRATION_IMAGES = 4
_MAX_WEIGHT = 63


def quantize(model: Any, layers: Int8Layers) -> None:
    """Quantize a model in place. Its one input is uint8 RGB of shape (1, height, width, 3)."""
    if layers is Int8Layers.CONVOLUTIONS:
        _quantize_convolutions(model)
    else:
        _quantize_linear_layers(model)


def calibrate(model: Any, statistics: Sequence[Any]) -> list[Float32Array]:
    """Run the int8 calibration: evaluate nodes that reduce activations, on each calibration image.

    Returns each node's values, with the images along the first axis.
    """
    measuring = ov.Model([node.output(0) for node in statistics], model.get_parameters())
    compiled = openvino_core.core().compile_model(measuring, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    _, height, width, _ = model.input(0).shape
    images = (_calibration_image(height, width, seed) for seed in range(_CALIBRATION_IMAGES))
    by_image = [compiled(image[None]).to_tuple() for image in images]
    return [np.stack(values) for values in zip(*by_image, strict=True)]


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


def _quantize_convolutions(model: Any) -> None:
    """Quantize each convolution that follows a ReLU, as all but the first of a ResNet's do."""
    layers = [
        node for node in _nodes(model, "Convolution") if _type(node.input_value(0)) in ("Relu", "MaxPool")
    ]
    activations = list(dict.fromkeys(layer.input_value(0) for layer in layers))
    peaks = calibrate(model, [op.reduce_max(activation, [0, 1, 2, 3]) for activation in activations])
    for activation, peak in zip(activations, peaks, strict=True):
        readers = [port for port in activation.get_target_inputs() if _type(port) != "ReduceMax"]
        _connect(_as_uint8(activation, peak.mean()), readers)  # the residual sums read bytes too
    for layer in layers:
        integers, scales = _quantize_weight(layer.input_value(1).get_node().get_data())
        _connect(_dequantized(integers, scales), [layer.input(1)])


def _quantize_linear_layers(model: Any) -> None:
    """Quantize each linear layer as a 1×1 convolution, whose 8-bit kernel is twice as fast."""
    layers = [node for node in _nodes(model, "MatMul") if _type(node.input_value(1)) == "Constant"]
    inputs = [layer.input_value(0) for layer in layers]
    lows = calibrate(model, [op.reduce_min(x, list(range(len(x.shape) - 1))) for x in inputs])
    highs = calibrate(model, [op.reduce_max(x, list(range(len(x.shape) - 1))) for x in inputs])
    for layer, low, high in zip(layers, lows, highs, strict=True):
        _replace_by_convolution(layer, low.min(axis=0), high.max(axis=0))


def _replace_by_convolution(layer: Any, low: Float32Array, high: Float32Array) -> None:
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
    integers, scales = _quantize_weight((weight * smoothing)[..., None, None])
    bias = bias + floor * (integers * scales).sum(axis=(1, 2, 3))

    num_tokens = int(np.prod(list(layer.input_value(0).shape)[:-1]))
    as_image = [1, -1, int(np.gcd(num_tokens, 28)), len(smoothing)]
    x = op.add(op.multiply(layer.input_value(0), 1 / smoothing), -floor)
    x = _as_uint8(op.transpose(op.reshape(x, as_image, False), [0, 3, 1, 2]), 255 * step)
    y = op.convolution(x, _dequantized(integers, scales), [1, 1], [0, 0], [0, 0], [1, 1])
    y = op.transpose(op.add(y, bias[None, :, None, None]), [0, 2, 3, 1])
    _connect(op.reshape(y, list(layer.output(0).shape), False), addition.output(0).get_target_inputs())


def _quantize_weight(weight: Float32Array) -> tuple[NDArray[np.int8], Float32Array]:
    """Round a convolution's weight symmetrically, and return the integers and each output channel's scale."""
    scales = np.abs(weight).max(axis=(1, 2, 3), keepdims=True) / _MAX_WEIGHT + 1e-12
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
