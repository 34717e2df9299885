"""Post-training int8 quantization of an OpenVINO model's convolutions and linear layers."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from masklet.models.runtime import openvino_core
from masklet.models.runtime.graphs import Arrays
from masklet.utils.telemetry import import_openvino

ov = import_openvino()
op = ov.opset13

Float32Array = NDArray[np.float32]

_SMOOTHING = 0.55  # the share of a channel's scale that moves from a layer's input into its weight
_MIN_WEIGHTS = 10_000  # a smaller linear layer gains nothing, and is often a head that rounding would harm


class Kernels(NamedTuple):
    """What this processor's int8 kernels can do."""

    max_weight: int
    """127 with VNNI. Without it, sums of 8-bit products saturate, so weights take 7 bits."""
    has_quick_linear_layers: bool
    """False with plain AVX2, where oneDNN's generic int8 kernel is slower than f32."""


@cache
def kernels() -> Kernels:
    """Try the kernels on a linear layer with the largest inputs and weights."""
    x, ones = op.parameter([-1, 64], np.float32), np.ones((64, 64), np.float32)
    y = op.matmul(
        _as_bytes(x, 0, 255),
        _dequantized(127 * ones.astype(np.int8), np.full((64, 1), 1 / 127, np.float32)),
        False,
        True,
    )
    compiled = _compile(ov.Model([y], [x]))
    is_exact = np.allclose(compiled([255 * ones])[0], 255 * 64)
    used = (
        node.get_rt_info()["primitiveType"].astype(str) for node in compiled.get_runtime_model().get_ops()
    )
    is_quick = "jit_gemm_I8" not in used
    return Kernels(127 if is_exact and is_quick else 63, is_quick)


def quantize(model: Any, samples: Sequence[Arrays], float_layers: Sequence[str] = ()) -> None:
    """Quantize a model in place, with the ranges that its activations have on some samples of its inputs.

    A linear layer is left as it is if its name has any of `float_layers` in it.
    """
    convolutions = list(filter(_is_quantizable_convolution, _nodes(model, "Convolution")))
    maps = list(dict.fromkeys(layer.input_value(0) for layer in convolutions))
    readers = defaultdict(list)  # linear layers that share an input share its bytes too
    for layer in filter(_is_quantizable_linear_layer, _nodes(model, "MatMul")):
        if not any(part in layer.get_friendly_name() for part in float_layers):
            readers[layer.input_value(0)].append(layer)

    ranges = _calibrate(model, samples, [*map(_range, maps), *(_range(x, by_channel=True) for x in readers)])
    for activation, (lows, highs) in zip(maps, ranges, strict=False):
        ports = [port for port in activation.get_target_inputs() if not _type(port).startswith("Reduce")]
        if lows.min() < 0:
            peak = max(-lows.min(), highs.max())
            _connect(_as_bytes(activation, -peak * 128 / 127, peak), ports)  # so that 0 is a level
        else:
            _connect(_as_bytes(activation, 0, highs.mean()), ports)  # the residual sums read bytes too
    for layer in convolutions:
        _connect(_dequantized(*_quantize_weight(_constant(layer))), [layer.input(1)])
    for layers, (lows, highs) in zip(readers.values(), ranges[len(maps) :], strict=True):
        _quantize_linear_layers(layers, lows.min(axis=0), highs.max(axis=0))


def _is_quantizable_convolution(layer: Any) -> bool:
    """Return whether a convolution follows a ReLU or reads the image, as all of a ResNet's do."""
    if _type(layer.input_value(1)) != "Constant":
        return False
    return _type(layer.input_value(0)) in ("Relu", "MaxPool") or _constant(layer).shape[1] == 3


def _is_quantizable_linear_layer(matmul: Any) -> bool:
    """Return whether a MatMul has a large constant weight, as PyTorch lays it out."""
    return (
        _type(matmul.input_value(1)) == "Constant"
        and matmul.get_attributes() == {"transpose_a": False, "transpose_b": True}
        and _constant(matmul).ndim == 2
        and _constant(matmul).size >= _MIN_WEIGHTS
        and kernels().has_quick_linear_layers
    )


def _range(x: Any, by_channel: bool = False) -> Any:
    """Return a node with an activation's least and greatest value, in all or along its last axis."""
    axes = list(range(len(x.partial_shape) - by_channel))
    return op.concat([reduce(x, axes, True) for reduce in (op.reduce_min, op.reduce_max)], 0)


def _calibrate(model: Any, samples: Sequence[Arrays], ranges: Sequence[Any]) -> list[Float32Array]:
    """Evaluate nodes of `_range`, each as an array of shape (2, samples, channels)."""
    if not ranges:
        return []
    compiled = _compile(ov.Model([node.output(0) for node in ranges], model.get_parameters()))
    by_sample = [compiled(list(inputs)).to_tuple() for inputs in samples]
    return [np.stack(values, 1).reshape(2, len(samples), -1) for values in zip(*by_sample, strict=True)]


def _quantize_linear_layers(layers: Sequence[Any], low: Float32Array, high: Float32Array) -> None:
    """Replace MatMuls that share an input, given the range of each of its channels.

    A few channels are far larger than the rest, so some of each channel's scale moves into the weights
    (SmoothQuant, Xiao et al. 2023).
    """
    weights = list(map(_constant, layers))
    peaks = np.maximum(-low, high)
    peaks = np.maximum(peaks, max(np.median(peaks), 1e-2))  # a channel that was quiet may not stay so
    steps = peaks**_SMOOTHING / np.abs(np.vstack(weights)).max(axis=0).clip(1e-6) ** (1 - _SMOOTHING)
    floor = min((low / steps).min(), np.float32(0))
    step = max((high / steps).max() - floor, np.float32(1e-6)) / 255
    zero, steps = np.round(-floor / step), steps * step

    # Without the maximum, OpenVINO folds the scaling into the rounding, which has a slow kernel by channel.
    levels = op.maximum(op.add(op.multiply(layers[0].input_value(0), 1 / steps), zero), np.float32(0))
    x = _as_bytes(levels, 0, 255)
    for layer, weight in zip(layers, weights, strict=True):
        integers, scales = _quantize_weight(weight * steps)
        y = op.matmul(x, _dequantized(integers, scales), False, True)
        _connect(op.add(y, -zero * (integers * scales).sum(axis=1)), layer.output(0).get_target_inputs())


def _quantize_weight(weight: Float32Array) -> tuple[NDArray[np.int8], Float32Array]:
    """Round a layer's weight symmetrically, and return the integers and each output channel's scale."""
    peaks = np.abs(weight).max(axis=tuple(range(1, weight.ndim)), keepdims=True)
    scales = peaks / kernels().max_weight + 1e-12
    return np.round(weight / scales).astype(np.int8), scales


def _dequantized(integers: NDArray[np.int8], scales: Float32Array) -> Any:
    """Return the nodes that OpenVINO takes for an int8 weight."""
    return op.multiply(op.convert(op.constant(integers), "f32"), scales)


def _as_bytes(activation: Any, low: float, high: float) -> Any:
    """Return a node that rounds an activation to 256 levels from `low` to `high`."""
    limits = np.float32(low), np.float32(high)
    return op.fake_quantize(activation, *limits, *limits, 256)


def _compile(model: Any) -> Any:
    return openvino_core.core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})


def _nodes(model: Any, kind: str) -> list[Any]:
    """Return the nodes of a kind that depend on the inputs' values. Compiling folds the others away."""
    varying = dict.fromkeys(model.get_parameters())
    for node in model.get_ordered_ops():
        if node.get_type_name() != "ShapeOf" and any(x.get_node() in varying for x in node.input_values()):
            varying[node] = None
    return [node for node in varying if node.get_type_name() == kind]


def _constant(node: Any) -> Float32Array:
    """Return the value of a node's second input."""
    return node.input_value(1).get_node().get_data()


def _type(port: Any) -> str:
    return port.get_node().get_type_name()


def _connect(node: Any, ports: Iterable[Any]) -> None:
    for port in ports:
        port.replace_source_output(node.output(0))
