"""Turning an OpenVINO model's heavy layers into 8-bit ones.

Ranges are measured on synthetic pictures, so a graph needs no data and owes nothing to any video.
Weights take 7 bits, because AVX2's 8-bit products saturate with 8.
"""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from masklet.utils.telemetry import quiet_openvino

ov = quiet_openvino()
op = ov.opset13

FloatArray = NDArray[np.float32]


def quantize_convolutions(model: Any) -> None:
    """Quantise each convolution that follows a ReLU, as all but the first of a ResNet's do."""
    layers = [
        node
        for node in _nodes(model, "Convolution")
        if node.input_value(0).get_node().get_type_name() in ("Relu", "MaxPool")
    ]
    activations = list(dict.fromkeys(layer.input_value(0) for layer in layers))
    peaks = _measure(model, [op.reduce_max(activation, [0, 1, 2, 3]) for activation in activations])
    for activation, peak in zip(activations, peaks, strict=True):
        readers = [port for port in activation.get_target_inputs() if not _is(port, "ReduceMax")]
        _connect(_bytes(activation, peak.mean()), readers)  # the residual sums read bytes too
    for layer in layers:
        _connect(_weights(*_round(layer.input_value(1).get_node().get_data())), [layer.input(1)])


def quantize_linears(model: Any) -> None:
    """Quantise each linear layer as a 1×1 convolution, whose 8-bit kernel is twice as fast.

    A few input channels are far larger than the rest, so half of each channel's scale moves into
    the weights first (SmoothQuant, Xiao et al. 2023).
    """
    layers = [n for n in _nodes(model, "MatMul") if n.input_value(1).get_node().get_type_name() == "Constant"]
    inputs = [layer.input_value(0) for layer in layers]
    lows = _measure(model, [op.reduce_min(x, list(range(len(x.shape) - 1))) for x in inputs])
    highs = _measure(model, [op.reduce_max(x, list(range(len(x.shape) - 1))) for x in inputs])
    for layer, low, high in zip(layers, lows, highs, strict=True):
        _linear_as_convolution(layer, low.min(0), high.max(0))


def _linear_as_convolution(layer: Any, low: FloatArray, high: FloatArray) -> None:
    (port,) = layer.output(0).get_target_inputs()
    addition = port.get_node()
    weight = layer.input_value(1).get_node().get_data()
    bias = addition.input_value(1 - port.get_index()).get_node().get_data().ravel()

    smooth = np.sqrt(np.maximum(np.maximum(-low, high), 1e-2) / np.maximum(np.abs(weight).max(0), 1e-6))
    floor, ceiling = min((low / smooth).min(), np.float32(0)), (high / smooth).max()
    step = (ceiling - floor) / 255
    floor = np.round(floor / step) * step  # so that the zeros that pad a window stay exact
    integers, scales = _round((weight * smooth)[..., None, None])
    bias = bias + floor * (integers * scales).sum((1, 2, 3))

    tokens = int(np.prod(list(layer.input_value(0).shape)[:-1]))
    x = op.add(op.multiply(layer.input_value(0), 1 / smooth), -floor)
    x = op.transpose(op.reshape(x, [1, -1, int(np.gcd(tokens, 28)), len(smooth)], False), [0, 3, 1, 2])
    y = op.convolution(_bytes(x, 255 * step), _weights(integers, scales), [1, 1], [0, 0], [0, 0], [1, 1])
    y = op.transpose(op.add(y, bias[None, :, None, None]), [0, 2, 3, 1])
    _connect(op.reshape(y, list(layer.output(0).shape), False), addition.output(0).get_target_inputs())


def _nodes(model: Any, kind: str) -> list[Any]:
    return [node for node in model.get_ordered_ops() if node.get_type_name() == kind]


def _is(port: Any, kind: str) -> bool:
    return port.get_node().get_type_name() == kind


def _connect(node: Any, ports: Sequence[Any]) -> None:
    for port in ports:
        port.replace_source_output(node.output(0))


def _bytes(activation: Any, peak: float) -> Any:
    low, high = np.float32(0), np.float32(peak)
    return op.fake_quantize(activation, low, high, low, high, 256)


def _round(weight: FloatArray) -> tuple[NDArray[np.int8], FloatArray]:
    scales = np.abs(weight).max((1, 2, 3), keepdims=True) / 63 + 1e-12
    return np.round(weight / scales).astype(np.int8), scales


def _weights(integers: NDArray[np.int8], scales: FloatArray) -> Any:
    return op.multiply(op.convert(op.constant(integers), "f32"), scales)


def _measure(model: Any, probes: Sequence[Any]) -> list[FloatArray]:
    """Each probe's values on four calibration pictures, stacked."""
    probing = ov.Model([probe.output(0) for probe in probes], model.get_parameters())
    compiled = ov.Core().compile_model(probing, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    _, height, width, _ = model.input(0).shape
    values = [compiled(_dead_leaves(height, width, seed)[None]).to_tuple() for seed in range(4)]
    return [np.stack(probe) for probe in zip(*values, strict=True)]


def _dead_leaves(height: int, width: int, seed: int) -> NDArray[np.uint8]:
    """Piled-up ellipses with a power law of sizes, which have a photograph's edge statistics."""
    random = np.random.default_rng(seed)
    image = np.zeros((height, width, 3), np.uint8)
    for radius in np.sort(random.uniform(150**-1.5, 3**-1.5, 3000)) ** (-1 / 1.5):
        colour = np.clip(random.uniform(0, 255) + random.normal(0, 40, 3), 0, 255)
        centre, axes = random.uniform(0, (width, height)), radius * random.uniform(1, 6, 2)
        ellipse = (centre.tolist(), axes.tolist(), random.uniform(0, 180))
        cv2.ellipse(image, ellipse, colour.tolist(), -1, cv2.LINE_AA)
    return image
