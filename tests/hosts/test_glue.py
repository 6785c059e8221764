"""Each glue operation gives the results and the errors of TensorFlow's op, on random arguments."""

import itertools
import random

import numpy as np
import pytest
import tensorflow as tf

from tests.hosts import regions

DTYPES = [tf.float32, tf.int32, tf.int64, tf.bool, tf.bfloat16]
raw = tf.raw_ops


class Draw(random.Random):
    """Arguments that are mostly valid, with a few just outside."""

    def shape(self, rank=None):
        rank = self.randint(0, 4) if rank is None else rank
        return self.choices([0, 1, 2, 3, 4, 6, 17], [1, 8, 6, 6, 4, 3, 2], k=rank)

    def tensor(self, shape=None, dtype=None):
        shape = self.shape() if shape is None else shape
        values = np.random.default_rng(self.getrandbits(32)).integers(-99, 99, shape)
        dtype = dtype or self.choice(DTYPES)
        return tf.constant(values > 0) if dtype == tf.bool else tf.cast(values, dtype)

    def axis(self, rank):
        return self.randint(-rank - 1, rank)

    def spoilt(self, values):
        """Now and then with an element changed, added or dropped."""
        values, chance = list(values), self.random()
        if chance < 0.1 and values:
            values[self.randrange(len(values))] = self.randint(-2, 4)
        elif chance < 0.14:
            values.append(1)
        elif chance < 0.18:
            values = values[1:]
        return values

    def like(self, shape):
        return [abs(dim) for dim in self.spoilt(shape)]

    def broadcastable(self, shape):
        return self.like([self.choice([1, dim, dim]) for dim in shape[self.randint(0, 2) :]])


def ints(values, dtype=tf.int32):
    return tf.constant(values, dtype)


def plain(op, **inputs):
    """A case: our operation, its inputs, how many outputs it has, and the stock call."""
    encoded = regions.layout(op) if regions.is_layout(op) else regions.integer(op)
    return encoded, list(inputs.values()), 1, lambda: getattr(raw, op)(**inputs)


def reshape(draw, x):
    shape = [*draw.sample(list(x.shape), x.ndim), 1]
    shape[draw.randrange(len(shape))] = -1
    return plain("Reshape", tensor=x, shape=ints(draw.spoilt(shape), tf.int64))


def expand_dims(draw, x):
    return plain("ExpandDims", input=x, axis=ints(draw.axis(x.ndim + 1)))


def squeeze(draw, x):
    axes = [draw.axis(x.ndim) for _ in range(draw.choice([0, 0, 1, 2]))]
    return regions.squeeze(axes), [x], 1, lambda: raw.Squeeze(input=x, axis=axes)


def transpose(draw, x):
    return plain("Transpose", x=x, perm=ints(draw.spoilt(draw.sample(range(x.ndim), x.ndim))))


def slice_(draw, x):
    begin = [draw.randint(0, dim) for dim in x.shape]
    size = [draw.randint(-1, dim - first) for dim, first in zip(x.shape, begin, strict=True)]
    return plain("Slice", input=x, begin=ints(draw.spoilt(begin)), size=ints(draw.spoilt(size)))


def strided_slice(draw, x):
    count = draw.randint(0, x.ndim + 1)
    bounds = [ints([draw.randint(-5, 5) for _ in range(count)]) for _ in range(2)]
    strides = ints(draw.choices([1, -1, 2, -3, 0], [30, 5, 5, 3, 1], k=count))
    chances = {"begin": 0.5, "end": 0.5, "ellipsis": 0.15, "new_axis": 0.15, "shrink_axis": 0.2}
    masks = {
        f"{name}_mask": sum((draw.random() < chance) << bit for bit in range(count))
        for name, chance in chances.items()
    }
    inputs = dict(zip(["input", "begin", "end", "strides"], [x, *bounds, strides], strict=True))
    encoded = regions.with_integers("StridedSlice", *masks.values())
    return encoded, list(inputs.values()), 1, lambda: raw.StridedSlice(**inputs, **masks)


def tile(draw, x):
    return plain("Tile", input=x, multiples=ints(draw.spoilt(draw.randint(1, 3) for _ in x.shape)))


def broadcast_to(draw, x):
    source = draw.tensor(draw.broadcastable(x.shape))
    return plain("BroadcastTo", input=source, shape=ints(list(x.shape)))


def fill(draw, x):
    value = draw.tensor(draw.like([]))
    return plain("Fill", dims=ints(draw.spoilt(x.shape)), value=value)


def reverse(draw, x):
    axes = draw.sample(range(-x.ndim, 0), draw.randint(0, x.ndim))
    if x.ndim > 0 and 0 not in x.shape:  # Otherwise only the newer releases check the axes.
        axes = draw.spoilt(axes)
    return plain("ReverseV2", tensor=x, axis=ints(axes))


def pad(draw, x):
    pads = [draw.choices([0, 1, 3, -1], [30, 10, 10, 1], k=2) for _ in draw.spoilt(x.shape)]
    return plain("Pad", input=x, paddings=ints(np.reshape(pads, (-1, 2)).astype(int)))


def concat(draw, x):
    axis, parts = draw.axis(x.ndim), [x]
    for _ in range(draw.randint(1, 2)):
        shape = [
            draw.randint(0, 5) if axis in (i, i - x.ndim) else n for i, n in enumerate(x.shape)
        ]
        parts.append(draw.tensor(draw.like(shape), x.dtype))
    inputs = [*parts, ints(axis)]
    return regions.layout("ConcatV2"), inputs, 1, lambda: raw.ConcatV2(values=parts, axis=axis)


def split(draw, x):
    axis, count = ints(draw.axis(x.ndim)), draw.randint(1, 3)
    encoded = regions.layout("Split")
    return encoded, [axis, x], count, lambda: raw.Split(axis=axis, value=x, num_split=count)


def split_v(draw, x):
    axis = draw.axis(x.ndim)
    dim = x.shape[axis] if -x.ndim <= axis < x.ndim else 1
    first = draw.randint(0, dim)
    sizes = draw.spoilt([first, 0, draw.choice([-1, dim - first])])
    inputs = {"value": x, "size_splits": ints(sizes, tf.int64), "axis": ints(axis)}
    encoded, count = regions.layout("SplitV"), len(sizes)
    return encoded, list(inputs.values()), count, lambda: raw.SplitV(**inputs, num_split=count)


def gather(draw, x):
    axis = draw.axis(x.ndim)
    dim = x.shape[axis] if -x.ndim <= axis < x.ndim else 1
    ids = draw.tensor(draw.shape(draw.randint(0, 2)), draw.choice([tf.int32, tf.int64]))
    ids = ids % max(dim, 1) + draw.choice([0, 0, 0, 1, -1])
    return plain("GatherV2", params=x, indices=ids, axis=ints(axis))


def pack(draw, x):
    parts = [x] + [draw.tensor(draw.like(x.shape), x.dtype) for _ in range(draw.randint(0, 2))]
    axis = draw.axis(x.ndim + 1)
    return regions.with_integers("Pack", axis), parts, 1, lambda: raw.Pack(values=parts, axis=axis)


def unpack(draw, x):
    axis = draw.axis(x.ndim)
    count = max(x.shape[axis] + (draw.random() < 0.1), 1) if -x.ndim <= axis < x.ndim else 1
    encoded = regions.with_integers("Unpack", axis)
    return encoded, [x], count, lambda: raw.Unpack(value=x, num=count, axis=axis)


def shape(draw, x):
    dtype = draw.choice([tf.int32, tf.int64])
    return regions.with_type("Shape", dtype), [x], 1, lambda: raw.Shape(input=x, out_type=dtype)


def cast(draw, x):
    x = x * 1.003 if x.dtype == tf.float32 else x
    dtype = draw.choice(DTYPES)
    return regions.with_type("Cast", dtype), [x], 1, lambda: raw.Cast(x=x, DstT=dtype)


def binary(draw, x):
    op = draw.choice([
        "AddV2", "Sub", "Mul", "FloorDiv", "FloorMod", "Maximum", "Minimum", "Less", "LessEqual",
        "Greater", "GreaterEqual", "Equal", "NotEqual", "LogicalAnd", "LogicalOr",
    ])  # fmt: skip
    dtype = tf.bool if op.startswith("Logical") else draw.choice([tf.int32, tf.int64])
    a, b = (draw.tensor(draw.broadcastable(x.shape), dtype) for _ in range(2))
    return plain(op, x=a, y=b)


def logical_not(draw, x):
    return plain("LogicalNot", x=draw.tensor(x.shape, tf.bool))


def select(draw, x):
    mask, a, b = (draw.tensor(draw.broadcastable(x.shape), t) for t in (tf.bool, x.dtype, x.dtype))
    return plain("SelectV2", condition=mask, t=a, e=b)


def range_(draw, _):
    dtype = draw.choice([tf.int32, tf.int64])
    start, limit, delta = (ints(draw.randint(-n, n), dtype) for n in (20, 20, 4))
    return plain("Range", start=start, limit=limit, delta=delta)


def assert_same(encoded, inputs, count, stock):
    """Return whether the arguments were valid."""
    described = [each.numpy().tolist() if each.ndim < 2 else each.shape for each in inputs]
    try:
        expected = tf.nest.flatten(stock())
    except tf.errors.InvalidArgumentError as error:
        with pytest.raises(tf.errors.InvalidArgumentError, match="node: "):
            regions.run_operation(encoded, inputs, [inputs[0].dtype] * count)
            pytest.fail(f"accepted {described}, but stock says {error}")
        return False
    actual = regions.run_operation(encoded, inputs, [each.dtype for each in expected])
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.shape == theirs.shape, described
        assert np.array_equal(ours.numpy(), theirs.numpy()), described
    return True


CASES = [
    reshape, expand_dims, squeeze, transpose, slice_, strided_slice, tile, broadcast_to, fill,
    reverse, pad, concat, split, split_v, gather, pack, unpack, shape, cast, binary, logical_not,
    select, range_,
]  # fmt: skip


@pytest.mark.parametrize("count", [80, pytest.param(3000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", CASES)
def test_random_arguments(case, count):
    draw = Draw(count)
    valid = sum(assert_same(*case(draw, draw.tensor())) for _ in range(count))
    assert valid > count / 5


@pytest.mark.parametrize("dtype", [tf.float32, tf.bool])
@pytest.mark.parametrize("case", [strided_slice, tile, broadcast_to, reverse, pad, concat, split,
                                  gather, pack, unpack, cast, binary, select])  # fmt: skip
def test_tensors_of_many_tiles(case, dtype):
    draw = Draw(0)
    shapes = [[3, 174, 258], [132, 6, 174], [15006, 3, 3], [2, 2, 30006]] * 2
    assert sum(assert_same(*case(draw, draw.tensor(shape, dtype))) for shape in shapes) > 0


@pytest.mark.parametrize("dtype", [tf.float32, tf.int64, tf.bfloat16])
@pytest.mark.parametrize("dims", [[3, 131, 70, 5], [2, 3, 259, 130]])
def test_every_transposition_of_a_large_tensor(dims, dtype):
    x = Draw(0).tensor(dims, dtype)
    for order in itertools.permutations(range(4)):
        assert assert_same(*plain("Transpose", x=x, perm=ints(order)))


@pytest.mark.parametrize("dtype", [tf.int32, tf.int64])
def test_extreme_integers(dtype):
    extremes = ints([dtype.min, dtype.min + 1, -7, 2, dtype.max], dtype)
    for op in ["AddV2", "Sub", "Mul", "FloorDiv", "FloorMod", "Less"]:
        assert assert_same(*plain(op, x=extremes[:, None], y=extremes))
    # The hardware traps on this quotient.
    inputs = [extremes[0], ints(-1, dtype)]
    assert regions.run_operation(regions.integer("FloorDiv"), inputs, [dtype])[0] == dtype.min
