"""How far from float64 each element of a float32 result may be.

The ops of an eager run in float64 are recorded, and run again with noise wherever float32 could
round. An element may be off by twice the most that the noise has moved it, and a few units in its
own last place. What is exact in float32, such as a sum of zeros or the difference of two close
numbers, gets no noise, so it must stay exact.
"""

import math
from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context, execute
from tensorflow.python.framework import op_callbacks

# Two to four units in the last place. A comparison that could flip must often do so in the noise.
NOISE = 2.0**-22
UNDERFLOW = 1e-36
WINOGRAD = 1e-5  # Of the outputs' root mean square.

# Any other op is taken to be exact.
ROUNDED = {"Add", "AddV2", "BiasAdd", "Mul", "MulNoNan", "Sub"}
CLOSE_TO_ITS_VALUE = {
    "Asinh",
    "Atan",
    "Atan2",
    "ComplexAbs",
    "DivNoNan",
    "Expm1",
    "LeakyRelu",
    "Log1p",
    "Pow",
    "RealDiv",
    "Rsqrt",
    "Sqrt",
    "SquaredDifference",
    "Tan",
}
CLOSE_TO_ONE = {"Cos", "Elu", "Erf", "Log", "Selu", "Sigmoid", "Sin", "Softplus", "Tanh"}
PRODUCTS = {
    "BatchMatMulV2", "Conv2D", "Conv2DBackpropInput", "DepthwiseConv2dNative", "Einsum", "MatMul",
    "Conv3D", "Conv3DBackpropInputV2",
}  # fmt: skip
SUMS = {
    "AddN",
    "Cumsum",
    "ScatterNd",
    "SparseSegmentSum",
    "Sum",
    "TensorScatterAdd",
    "SegmentSum",
    "UnsortedSegmentSum",
}
RESIZES = {"CropAndResize", "ResizeArea", "ResizeBicubic", "ResizeBilinear", "ScaleAndTranslate"}
AVERAGES = {"AvgPool", "Mean", "SparseSegmentMean", "SparseSegmentSqrtN"}


@dataclass
class Op:
    type: str
    inputs: list
    attributes: dict
    outputs: list

    def run(self, inputs):
        attributes = tuple(part for pair in self.attributes.items() for part in pair)
        return execute.execute(self.type, len(self.outputs), inputs, attributes, context.context())

    def run_on(self, change):
        """Its first output, with `change` applied to the inputs that are floats."""
        inputs = [tf.constant(change(x.numpy())) if x.dtype.is_floating else x for x in self.inputs]
        return self.run(inputs)[0].numpy()


def record(function):
    """Return the tensors that an eager function gives, and the ops that they come from."""
    ops = []

    def note(type, inputs, attributes, outputs, *_, **__):
        pairs = zip(attributes[::2], attributes[1::2], strict=True) if attributes else []
        # What is read from a variable counts as an input, since the variable may change.
        if all(x.dtype != tf.resource for x in inputs):
            given = {name: value for name, value in pairs if value is not None}
            ops.append(Op(tf.compat.as_str(type), list(inputs), given, list(outputs or [])))

    op_callbacks.add_op_callback(note)
    try:
        results = function()
    finally:
        op_callbacks.remove_op_callback(note)
    needed, kept = set(map(id, results)), []
    for op in reversed(ops):
        if op.type not in ("Shape", "Size") and not needed.isdisjoint(map(id, op.outputs)):
            needed.update(map(id, op.inputs))
            kept.append(op)
    return results, kept[::-1]


def is_inexact(tensor):
    return tensor.dtype.is_floating or tensor.dtype.is_complex


def noise_of(op):
    """How much each element of the op's output may err, given exact inputs."""
    size = np.abs(op.outputs[0].numpy())
    rounded = NOISE * size + UNDERFLOW * (size > 0)
    if op.type in ROUNDED:
        return rounded * (np.float32(size) != size)
    if op.type in CLOSE_TO_ITS_VALUE:
        return rounded
    if op.type in CLOSE_TO_ONE:
        return rounded + NOISE / 2
    if op.type == "Softmax":  # The exponent is rounded, and so is the sum.
        exponent = -np.log(size + UNDERFLOW)
        return rounded * (1 + exponent / 2 + math.sqrt(size.shape[-1]) / 2) + UNDERFLOW
    if op.type == "LogSoftmax":  # The logarithm of a rounded sum.
        return 2 * rounded + NOISE * (1 + math.sqrt(size.shape[-1]) / 2)
    if op.type == "Prod":
        return rounded * math.sqrt(op.inputs[0].numpy().size / max(size.size, 1))
    if op.type in RESIZES:  # The positions are rounded too.
        largest = np.abs(op.inputs[0].numpy()).max((1, 2), keepdims=True, initial=0)
        if op.type == "CropAndResize":
            largest = largest[op.inputs[2].numpy()]
        return 2 * NOISE * np.broadcast_to(largest, size.shape)
    if op.type in ("RFFT", "IRFFT"):  # Each pass spreads its errors over the whole row.
        typical = np.sqrt(np.square(size).mean(-1, keepdims=True))
        return rounded + NOISE * typical * math.log2(2 * size.shape[-1] + 2)
    if op.type in AVERAGES:
        window = op.attributes.get("ksize", [op.inputs[0].numpy().size / max(size.size, 1)])
        return noise_of_sum(op, rounded, math.prod(window))
    if op.type in PRODUCTS | SUMS:
        terms = op.run_on(lambda x: np.float64(x != 0))
        exact = (terms <= 1) & (np.float32(size) == size)
        return noise_of_sum(op, rounded, terms) * ~exact + noise_of_winograd(op)
    return np.zeros(())


def noise_of_sum(op, rounded, terms):
    """In any order: terms that cancel leave their error behind, and others add theirs up."""
    growth = np.maximum(np.sqrt(terms) / 2, terms / 20)  # Equal terms may all round the same way.
    return NOISE * op.run_on(np.abs) / 2 + rounded * growth


def noise_of_winograd(op):
    """Capped by the median, so that a huge value excuses no error outside its own windows."""
    if op.type != "Conv2D" or op.inputs[1].shape[:2] != (3, 3) or max(op.attributes["strides"]) > 1:
        return 0
    image, filter = (x.numpy() for x in op.inputs)
    power = tf.constant(np.square(image).sum(-1, keepdims=True))
    windows = np.sqrt(op.run([power, tf.ones((3, 3, 1, 1), tf.float64)])[0].numpy())
    if not windows.any():
        return 0
    typical = min(np.sqrt(np.square(windows).mean()), 4 * np.median(windows[windows > 0]))
    weights = np.sqrt(np.square(filter).mean((0, 1, 2)))
    return WINOGRAD * weights * np.maximum(windows, typical) * (windows > 0)


class Reference:
    """The outputs of an eager function in float64, and the bounds on their errors."""

    def __init__(self, function):
        self.outputs, self.ops = record(function)
        self.values = [output.numpy() for output in self.outputs]
        self.least = [2 * NOISE * np.nan_to_num(np.abs(value), posinf=0) for value in self.values]
        self.bounds = list(self.least)
        self.noises, self.runs, self.generator = None, 0, np.random.default_rng(0)

    def overflows(self):
        floats = (op.outputs[0].numpy() for op in self.ops if op.outputs[0].dtype.is_floating)
        return any(np.any(np.isfinite(x) & (np.abs(x) > 1e36)) for x in floats)

    def allows(self, outputs, most_runs):
        """Bounds only widen with more runs, so few are made unless an element is in doubt."""
        if [output.shape for output in outputs] != [value.shape for value in self.values]:
            return False
        while not all(map(within, outputs, self.values, self.bounds)):
            if self.runs >= most_runs:
                return False
            self.widen()
        return True

    @np.errstate(all="ignore")
    def widen(self):
        if self.noises is None:
            self.noises = [
                np.nan_to_num(noise_of(op), posinf=0) if is_inexact(op.outputs[0]) else 0
                for op in self.ops
            ]
        moved = {}
        for op, noise in zip(self.ops, self.noises, strict=True):
            outputs = op.outputs
            if any(id(x) in moved for x in op.inputs):
                outputs = op.run([moved.get(id(x), x) for x in op.inputs])
            if np.any(noise) and self.runs == 0:  # Plain rounding makes ties, which noise does not.
                narrow = np.complex64 if outputs[0].dtype.is_complex else np.float32
                outputs = [tf.constant(narrow(outputs[0].numpy()), outputs[0].dtype)]
            elif np.any(noise):
                error = noise * self.generator.uniform(-1, 1, noise.shape)
                if outputs[0].dtype.is_complex:
                    error = error + 1j * noise * self.generator.uniform(-1, 1, noise.shape)
                outputs = [tf.constant(outputs[0].numpy() + error, outputs[0].dtype)]
            if outputs is not op.outputs:
                moved.update(zip(map(id, op.outputs), outputs, strict=True))
        for index, output in enumerate(self.outputs):
            error = np.abs(moved.get(id(output), output).numpy() - self.values[index])
            self.bounds[index] = np.fmax(self.bounds[index], self.least[index] + 2 * error)
        self.runs += 1


@np.errstate(all="ignore")
def close(actual, expected, bound):
    """For each element. Infinities and NaNs must match."""
    both_nan = np.isnan(actual) & np.isnan(expected)
    return (np.abs(actual - expected) <= bound) | (actual == expected) | both_nan


def within(actual, expected, bound):
    return actual.shape == expected.shape and bool(np.all(close(actual, expected, bound)))
