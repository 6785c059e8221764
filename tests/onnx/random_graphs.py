"""Random graphs of ONNX nodes, whose first and last sizes are open.

A step takes some tensors that the graph has so far, and adds a node or a few. It knows each one's
shape as a tuple in which the strings are the open sizes.
"""

from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from tests.onnx.common import Builder

OPSETS = (11, 13, 17, 18, 21)
STEPS = []


class Tensor(NamedTuple):
    name: str
    shape: tuple

    @property
    def rank(self):
        return len(self.shape)

    @property
    def fixed_axes(self):
        return [axis for axis, size in enumerate(self.shape) if isinstance(size, int)]

    def resized(self, name, axis, *sizes):
        return Tensor(name, (*self.shape[:axis], *sizes, *self.shape[axis + 1 :]))


class Graph(Builder):
    def __init__(self, seed):
        super().__init__(OPSETS[seed % len(OPSETS)], seed)
        channels = self.number(1, 20)
        self.shape = self.pick(
            [
                ("batch", channels),
                ("batch", "length", channels),
                ("batch", channels, "length"),
                ("batch", channels, self.number(4, 9), self.number(4, 9)),
                ("batch", channels, self.number(4, 9), "length"),
            ]
        )
        self.tensors = [Tensor(self.input(self.example(2, 7), self.shape), self.shape)]
        self.used = set()
        while len(self.tensors) < 9:
            step, x = self.pick(STEPS), self.pick(self.tensors[-3:])
            if result := step(self, x):
                self.used.add(step.__name__)
                self.tensors.append(result)

    def example(self, batch, length):
        return self.random(*({"batch": batch, "length": length}.get(s, s) for s in self.shape))

    def number(self, least, most):
        return int(self.rng.integers(least, most + 1))

    def pick(self, choices):
        return choices[self.number(0, len(choices) - 1)]

    def axis_of(self, x, among=None):
        """Return it, and one of the ways to write it."""
        axis = self.pick(among or range(x.rank))
        return axis, axis - x.rank * self.number(0, 1)

    def with_axes(self, op, x, axes, since, **attributes):
        """The axes were an attribute before that opset."""
        add = getattr(self, op)
        return (
            add(x, axes, **attributes) if self.opset >= since else add(x, axes=axes, **attributes)
        )

    def size(self, x, axis):
        """As torch.onnx.export asks for one."""
        return self.with_axes("Unsqueeze", self.Gather(self.Shape(x.name), axis), [0], 13)

    def outputs(self):
        return [
            tensor.name
            for tensor in self.tensors[1:]
            if self.number(0, 3) == 0 or tensor is self.tensors[-1]
        ]


def step(function):
    STEPS.append(function)
    return function


@step
def activation(g, x):
    ops = ["Relu", "Sigmoid", "Tanh", "Abs", "Neg", "Erf", "Softplus", "Softsign", "Elu", "Selu"]
    ops += ["LeakyRelu", "HardSigmoid"] + ["HardSwish"] * (g.opset >= 14)
    return Tensor(getattr(g, g.pick(ops))(x.name), x.shape)


@step
def clip(g, x):
    return Tensor(g.Clip(x.name, *g.pick([(0.0, 6.0), (-0.5,), (None, 0.7)])), x.shape)


@step
def arithmetic(g, x):
    shape = [size if isinstance(size, int) and g.number(0, 1) else 1 for size in x.shape]
    alike = [each.name for each in g.tensors if each.shape == x.shape]
    operands = [x.name, g.pick([g.pick(alike), g.random(*shape[g.number(0, x.rank) :])])]
    op = getattr(g, g.pick(["Add", "Sub", "Mul", "Max", "Min"]))
    return Tensor(op(*operands[:: g.pick([1, -1])]), x.shape)


@step
def masked(g, x):
    """The mask follows from sizes, so that no rounding can flip it."""
    axis, _ = g.axis_of(x)
    places = g.Range(0, g.Gather(g.Shape(x.name), axis), 1)
    is_kept = g.Less(g.Mod(g.Div(g.Sub(places, 3), 2), 3), 2)
    shaped = g.Reshape(is_kept, [-1] + [1] * (x.rank - 1 - axis))
    return Tensor(g.Where(shaped, x.name, -1.0), x.shape)


@step
def dense(g, x):
    if x.rank < 2 or not isinstance(depth := x.shape[-1], int):
        return None
    width = g.number(1, 40)
    if x.rank == 2 and g.number(0, 1):
        y = g.Gemm(x.name, g.weight(width, depth), g.random(width), transB=1, alpha=0.5, beta=2.0)
    else:
        y = g.Add(g.MatMul(x.name, g.weight(depth, width)), g.random(width))
    return x.resized(y, x.rank - 1, width)


@step
def attention(g, x):
    if x.rank < 3 or not isinstance(x.shape[-1], int):
        return None
    keys = g.Transpose(x.name, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
    weights = g.Softmax(g.Div(g.MatMul(x.name, keys), float(x.shape[-1])), axis=-1)
    return Tensor(g.MatMul(weights, x.name), x.shape)


def _is_image(x):
    return x.rank in (3, 4) and isinstance(x.shape[1], int)


@step
def convolution(g, x):
    if not _is_image(x):
        return None
    sides, taps, dilation = x.rank - 2, g.pick([1, 3]), g.pick([1, 1, 2])
    groups = g.pick([1, 1, x.shape[1]])
    outputs = groups * g.number(1, 20 if groups == 1 else 2)
    filters = g.random(outputs, x.shape[1] // groups, *[taps] * sides, scale=0.2)
    same = [{"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}] * (dilation == 1)
    padding = g.pick([{"pads": [taps // 2 * dilation] * 2 * sides}, *same])
    bias = g.pick([None, g.random(outputs)])
    y = g.Conv(x.name, filters, bias, group=groups, dilations=[dilation] * sides, **padding)
    return x.resized(y, 1, outputs)


def _changed(shape, change, note):
    """Open sizes get new names, which tell which are still equal."""
    return (*shape[:2], *(change(s) if isinstance(s, int) else f"{s} {note}" for s in shape[2:]))


@step
def pool(g, x):
    if not _is_image(x):
        return None
    sides, ceil = x.rank - 2, g.number(0, 1)
    window = {"kernel_shape": [3] * sides, "strides": [2] * sides, "pads": [1] * 2 * sides}
    if g.number(0, 1):
        y = g.MaxPool(x.name, ceil_mode=ceil, **window)
    else:
        y = g.AveragePool(
            x.name, ceil_mode=ceil, count_include_pad=not ceil and g.number(0, 1), **window
        )
    return Tensor(y, _changed(x.shape, lambda size: (size - 1 + ceil) // 2 + 1, f"pooled {ceil}"))


@step
def enlarge(g, x):
    if not _is_image(x) or sum(x.shape[axis] for axis in x.fixed_axes) > 50:
        return None
    sides, factor = x.rank - 2, g.pick([2, 3])
    if g.number(0, 2) == 0:
        filters = g.random(x.shape[1], x.shape[1], *[factor] * sides, scale=0.3)
        y = g.ConvTranspose(x.name, filters, strides=[factor] * sides)
    else:
        transform = g.pick(["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"])
        scales = np.float32([1, 1, *[factor] * sides])
        mode = {
            "mode": g.pick(["nearest", "linear"]),
            "nearest_mode": g.pick(["floor", "round_prefer_floor"]),
        }
        y = g.Resize(
            x.name, np.float32([]), scales, coordinate_transformation_mode=transform, **mode
        )
    return Tensor(y, _changed(x.shape, lambda size: size * factor, f"times {factor}"))


@step
def batch_norm(g, x):
    if x.rank < 2 or not isinstance(count := x.shape[1], int):
        return None
    statistics = *(g.random(count) for _ in range(3)), np.abs(g.random(count)) + 0.5
    return Tensor(g.BatchNormalization(x.name, *statistics), x.shape)


@step
def layer_norm(g, x):
    if not isinstance(width := x.shape[-1], int) or width == 1:  # Old releases reject that one.
        return None
    if g.opset >= 17:
        return Tensor(
            g.LayerNormalization(x.name, g.random(width), g.random(width), epsilon=0.1), x.shape
        )
    centred = g.Sub(x.name, g.ReduceMean(x.name, axes=[-1]))
    spread = g.Sqrt(g.Add(g.ReduceMean(g.Pow(centred, 2.0), axes=[-1]), 0.1))
    return Tensor(g.Div(centred, spread), x.shape)


@step
def softmax(g, x):
    return Tensor(
        getattr(g, g.pick(["Softmax", "LogSoftmax"]))(x.name, axis=g.axis_of(x)[1]), x.shape
    )


@step
def reduction(g, x):
    (axis, written), keeps = g.axis_of(x), int(x.rank < 3 or g.number(0, 1))
    op = g.pick(
        ["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2", "ReduceLogSumExp"]
    )
    y = g.with_axes(op, x.name, [written], 13 if op == "ReduceSum" else 18, keepdims=keeps)
    return x.resized(y, axis, *[1] * keeps)


@step
def running_sum(g, x):
    y = g.CumSum(x.name, g.axis_of(x)[1], exclusive=g.number(0, 1), reverse=g.number(0, 1))
    return Tensor(y, x.shape)


@step
def transpose(g, x):
    axes = g.rng.permutation(x.rank).tolist()
    return Tensor(g.Transpose(x.name, perm=axes), tuple(x.shape[axis] for axis in axes))


@step
def reshape(g, x):
    """It merges two axes, and asks for the others in any of the ways that there are."""
    if x.rank < 3:
        return None
    axis = g.number(0, x.rank - 2)
    before = [g.pick([[0], g.size(x, each)]) for each in range(axis)]
    merged = g.pick([[-1], g.Mul(g.size(x, axis), g.size(x, axis + 1))])
    sizes = g.Concat(
        *before, merged, *(g.size(x, each) for each in range(axis + 2, x.rank)), axis=0
    )
    a, b = x.shape[axis : axis + 2]
    size = a * b if isinstance(a, int) and isinstance(b, int) else f"({a}) * ({b})"
    return Tensor(g.Reshape(x.name, sizes), (*x.shape[:axis], size, *x.shape[axis + 2 :]))


@step
def expand(g, x):
    if x.rank > 3:
        return None
    axis, copies = g.number(0, x.rank), g.number(1, 3)
    y = g.with_axes("Unsqueeze", x.name, [axis], 13)
    y = g.Expand(y, [copies] + [1] * (x.rank - axis))
    return Tensor(y, (*x.shape[:axis], copies, *x.shape[axis:]))


@step
def cut(g, x):
    """Its bounds may lie beyond the axis, but it leaves an element of any."""
    axis, written = g.axis_of(x)
    start, end, stride = g.pick(
        [(0, 3, 1), (-2, 2**63 - 1, 1), (-5, 99, 1), (0, 99, 2), (-1, -(2**63), -1), (9, -99, -2)]
    )
    size = x.shape[axis]
    kept = (
        len(range(size)[start:end:stride])
        if isinstance(size, int)
        else f"({size})[{start}:{end}:{stride}]"
    )
    return x.resized(g.Slice(x.name, [start], [end], [written], [stride]), axis, kept)


@step
def cut_table(g, x):
    """As positions are, to a size that may be beyond the table."""
    axis, _ = g.axis_of(x)
    table = g.Slice(g.random(6), [0], g.size(x, axis))
    total = g.with_axes("ReduceSum", table, [0], 13)
    return Tensor(g.Add(x.name, total), x.shape)


@step
def split_and_join(g, x):
    axes = [axis for axis in x.fixed_axes if 1 < x.shape[axis] < 40]
    if not axes:
        return None
    axis, written = g.axis_of(x, axes)
    first = g.number(1, x.shape[axis] - 1)
    sizes = [first, x.shape[axis] - first]
    listed = {"split": sizes} if g.opset < 13 else {}
    a, b = g.Split(x.name, *[sizes] * (not listed), axis=written, outputs=2, **listed)
    return x.resized(g.Concat(b, g.Tanh(a), b, axis=written), axis, x.shape[axis] + sizes[1])


@step
def pad(g, x):
    axis, _ = g.axis_of(x)
    amounts = np.zeros((2, x.rank), np.int64)
    amounts[:, axis] = g.number(0, 2), g.number(0, 2)
    mode, added, size = g.pick(["constant", "edge"]), int(amounts.sum()), x.shape[axis]
    y = g.Pad(x.name, amounts.ravel(), g.pick([None, 1.5]), mode=mode)
    return x.resized(y, axis, size + added if isinstance(size, int) else f"{size} + {added}")


@step
def gather(g, x):
    axis, written = g.axis_of(x)
    size = x.shape[axis] if axis in x.fixed_axes else 1
    indices = g.rng.integers(-size, size, g.pick([(3,), (2, 2), ()][: 1 + 2 * (1 < x.rank < 4)]))
    return x.resized(g.Gather(x.name, indices, axis=written), axis, *indices.shape)


@step
def recurrent(g, x):
    if x.rank != 3 or not isinstance(depth := x.shape[2], int):
        return None
    op, gates = g.pick([("RNN", 1), ("GRU", 3), ("LSTM", 4)])
    direction, count = g.pick([("forward", 1), ("reverse", 1), ("bidirectional", 2)])
    units = g.number(1, 12)
    weights = [g.random(count, gates * units, size, scale=0.3) for size in (depth, units)]
    more = {"linear_before_reset": g.number(0, 1)} if op == "GRU" else {}
    bias = g.pick([None, g.random(count, 2 * gates * units)])
    y, last = getattr(g, op)(
        x.name, *weights, bias, hidden_size=units, direction=direction, outputs=2, **more
    )
    return g.pick(
        [
            Tensor(y, (x.shape[0], count, x.shape[1], units)),
            Tensor(last, (count, x.shape[1], units)),
        ]
    )


@step
def dynamic_range(g, x):
    """Only the scale, since a rounding could flip a code."""
    _, scale, _ = g.DynamicQuantizeLinear(g.Add(g.Abs(x.name), 0.1), outputs=3)
    return Tensor(g.Mul(x.name, g.Mul(scale, 50.0)), x.shape)


@step
def foreign(g, x):
    """Ops that stay with ONNX Runtime, and so cut the graph into regions."""
    wide = g.Neg(g.Cast(x.name, to=TensorProto.DOUBLE))
    return Tensor(g.pick([g.Atan(x.name), g.Cast(wide, to=TensorProto.FLOAT)]), x.shape)
