"""A random graph, as a list of seeds. Running it eagerly in float64 settles its shapes and operands
and gives the reference. The same choices are then made again inside a graph."""

import math
import random
from dataclasses import dataclass, field

import numpy as np
import tensorflow as tf

from tests.differential import (
    channels_first,
    control_flow,
    data,
    fewer_bits,
    images,
    layers,
    selections,
    shipped,
    steps,
    whole_requests,
)

MOST_ELEMENTS = 13000
LARGEST = 1e17  # Its square is still a float32.

PLAIN = [
    steps.unary, steps.binary, steps.binary, steps.add_n, steps.clip, steps.select, steps.view,
    steps.view, steps.transpose, steps.part, steps.join, steps.repeat, steps.reduce, steps.softmax,
    steps.positions, steps.foreign, layers.dense, layers.dense, layers.product, layers.einsum,
    layers.norm, layers.attention, layers.attention, layers.lookup, images.conv,
    control_flow.control_edge,
]  # fmt: skip
ALL = [
    *PLAIN, *PLAIN, images.large_conv, images.large_conv, images.wide_pool, images.recentre,
    control_flow.loop, control_flow.idle_loop, control_flow.scan, control_flow.branch,
    control_flow.write,
]  # fmt: skip
SELECTIONS = [
    selections.function, selections.fold, selections.running_sum, selections.best,
    selections.window, selections.scatter, selections.band, selections.rotary, selections.gate,
    selections.decode,
]  # fmt: skip
FEWER_BITS = [
    fewer_bits.rounding, fewer_bits.coded_dense, fewer_bits.integer_product,
    fewer_bits.coded_lookup,
]  # fmt: skip
SHIPPED = [
    shipped.function, shipped.rearrange, shipped.retrieve, shipped.group_norm, shipped.volume,
    shipped.sparse_lookup, shipped.encode,
]  # fmt: skip
REQUESTS = [
    whole_requests.padded_encoder, whole_requests.padded_encoder, whole_requests.stacked_cache,
    whole_requests.spectrum, whole_requests.resample, whole_requests.suppress,
]  # fmt: skip

# A seed's bits above the 32nd choose a further list of steps, so a new list spoils no old seed.
SEED_BITS = 40
FURTHER = {
    1: SHIPPED + PLAIN[1::3], 2: FEWER_BITS + PLAIN[::2], 3: SELECTIONS,
    4: [channels_first.network, channels_first.network, steps.transpose],
    5: SHIPPED, 6: FEWER_BITS + SELECTIONS,
    7: [fewer_bits.aware_network, *PLAIN[::5]],
    8: REQUESTS,
}  # fmt: skip


@dataclass
class Value:
    tensor: object
    shape: tuple  # The true one, which the graph may not know.

    @property
    def rank(self):
        return len(self.shape)

    def like(self, tensor, shape=None):
        return Value(tensor, self.shape if shape is None else shape)


@dataclass
class Operand:
    kind: str  # "fed", "constant" or "variable"
    values: np.ndarray
    known_shape: list


@dataclass
class Program:
    seeds: list
    has_variables: bool
    has_hard_data: bool = False
    may_need_the_plugin: bool = False  # Stock may be unable to run it.
    operands: dict = field(default_factory=dict)  # These two by the places where they arise.
    shapes: dict = field(default_factory=dict)  # None for a step that is left out.

    def of_kind(self, kind):
        return {place: each for place, each in self.operands.items() if each.kind == kind}

    def in_float64(self, replaced):
        """Return the outputs. `replaced` has other values for the operands at some places."""
        tensors = {}

        def provide(place):
            if place not in tensors:
                operand = self.operands[place]
                values = replaced.get(place, operand.values)
                make = tf.Variable if operand.kind == "variable" else tf.constant
                tensors[place] = make(np.float64(values) if values.dtype == np.float32 else values)
            return tensors[place]

        return self.build(provide)

    def build(self, provide):
        """Return the outputs. `provide` gives the operand at a place."""
        builder = Builder(self, provide, (), self.seeds[0], [])
        shape = tuple(builder.size() for _ in range(builder.choice([1, 2, 2, 3, 3, 3, 4, 4])))
        builder.pool.append(Value(builder.new("fed", builder.values(shape)), shape))
        last = builder.run(self.seeds[1:], ALL)
        others = [value for value in builder.pool if value is not last and builder.chance(0.25)]
        return [value.tensor for value in (last, *others)]


class BatchProgram(Program):
    """Starts with a layer that two threads would shard, and ends in a row for each example. Whether
    the steps between them allow shards is left to chance."""

    def build(self, provide):
        builder = Builder(self, provide, (), self.seeds[0], [])
        batch = builder.choice([4, 6])
        heavy = {
            "examples": Operand("fed", builder.values((batch, 64, 128)), [None, 64, 128]),
            "layer": Operand("variable", builder.normal((128, 64)) / 11, [128, 64]),
        }
        self.operands.update(heavy)
        shape = (batch, builder.size() or 1, builder.size() or 1)
        rows = (
            builder.new("fed", np.asarray(shape[1], np.int32)) if builder.chance(0.3) else shape[1]
        )
        first = (provide("examples") @ provide("layer"))[:, :rows, : shape[2]]
        builder.pool.append(Value(first, shape))
        last = builder.run(self.seeds[1:], ALL)
        output = last.tensor if last.shape[:1] == (batch,) else first + tf.reduce_sum(last.tensor)
        return [output]


class Builder(random.Random):
    """The choices of one step."""

    def __new__(cls, *_):
        return super().__new__(cls)

    def __init__(self, program, provide, place, seed, pool):
        super().__init__(f"{place} {seed}")
        self.program, self.provide, self.place, self.pool = program, provide, place, pool
        self.count, self.seed_bits = 0, SEED_BITS if seed >> 32 else 32

    def run(self, seeds, choices):
        shapes = self.program.shapes
        for index, seed in enumerate(seeds):
            place = (*self.place, "step", index)
            builder = Builder(self.program, self.provide, place, seed, self.pool)
            step, x = (
                builder.choice(FURTHER.get((seed >> 32) % (len(FURTHER) + 1), choices)),
                builder.pick(),
            )
            if place not in shapes:
                tensor = attempt(step, builder, x)
                shapes[place] = None if tensor is None else tuple(tensor.shape)
            elif shapes[place] is not None:
                tensor = step(builder, x)
            if shapes[place] is not None:
                if tensor.shape.rank is None:
                    tensor.set_shape([None] * len(shapes[place]))
                self.pool.append(Value(tensor, shapes[place]))
        return self.pool[-1]

    def block(self, example):
        """A few steps as a function of a value like `example`. They may read earlier values."""
        place, pool = self.next_place(), list(self.pool)
        seeds = [self.getrandbits(self.seed_bits) for _ in range(self.randint(1, 3))]

        def body(x):
            builder = Builder(self.program, self.provide, place, 0, [*pool, x])
            return builder.run(seeds, PLAIN)

        if tf.executing_eagerly():
            body(example)  # It must be settled even if it never runs.
        return body

    def next_place(self):
        self.count += 1
        return (*self.place, self.count)

    def chance(self, probability):
        return self.random() < probability

    def shuffled(self, items):
        return self.sample(list(items), len(items))

    def some(self, items):
        return [item for item in items if self.chance(0.5)]

    def size(self):
        return (
            0
            if self.chance(0.03 if self.program.has_hard_data else 0.005)
            else self.choice([1, 1, 2, 2, 3, 4, 4, 6, 9])
        )

    def sizes(self, x):
        """Its sizes, as numbers or as the graph finds them."""
        sizes = tf.unstack(tf.shape(x.tensor), x.rank) if x.rank else []
        return [
            size if self.chance(0.7) else true for size, true in zip(sizes, x.shape, strict=True)
        ]

    def broadcastable(self, shape):
        """A shape that broadcasts against this one, and may enlarge it."""
        if self.chance(0.3):
            return shape
        sizes = [1 if self.chance(0.3) else size for size in shape]
        if self.chance(0.15):
            return tuple(3 if old == 1 else new for old, new in zip(shape, sizes, strict=True))
        return tuple(sizes[self.randint(0, len(shape)) :])

    def pick(self):
        return self.pool[-1] if self.chance(0.75) else self.choice(self.pool)

    def generator(self):
        return np.random.default_rng(self.getrandbits(32))

    def normal(self, shape):
        return self.generator().standard_normal(shape, np.float32)

    def selection(self, shape):
        return data.selection(self.generator(), shape)

    def offset(self):
        """One for the whole program, so that operands that have it can cancel."""
        return np.float32(10 ** (4 + self.program.seeds[0] % 5))

    def values(self, shape, scale=1, hard=data.FOR_INPUTS, odds=0.4):
        values = np.asarray(self.normal(shape) * np.float32(scale))
        if self.program.has_hard_data and self.chance(odds) and values.size:
            values = self.choice(hard)(self.generator(), values, self.offset())
        return np.asarray(values, np.float32)

    def new(self, kind, values, hidden=None):
        place = self.next_place()
        hidden = self.choice([0, 0.3, 0.7, 1]) if hidden is None else hidden
        known = [None if self.chance(hidden) else size for size in values.shape]
        if kind == "variable" and not self.program.has_variables:
            kind = "constant"
        self.program.operands.setdefault(place, Operand(kind, values, known))
        return self.provide(place)

    def operand(self, shape):
        earlier = [value for value in self.pool if value.shape == tuple(shape)]
        if earlier and self.chance(0.5):
            return self.choice(earlier).tensor
        kind = self.choice(["fed", "fed", "fed", "constant", "variable"])
        return tf.convert_to_tensor(self.new(kind, self.values(shape)))

    def weights(self, shape):
        values = self.values(shape, (math.prod(shape[:-1]) or 1) ** -0.5, data.FOR_WEIGHTS, 0.25)
        return self.new(self.choice(["variable"] * 4 + ["constant", "fed"]), values)

    def variable(self, shape):
        return self.new("variable", self.normal(shape) / 3) if self.program.has_variables else None

    def ids(self, shape, below):
        generator, dtype = self.generator(), self.choice([np.int32, np.int64])
        return self.new("fed", np.asarray(generator.integers(0, below or 1, shape, dtype)))


def attempt(step, builder, x):
    """Run a step for the first time. None if it is invalid, or too large to be cheap and finite."""
    try:
        tensor = step(builder, x)
    except (tf.errors.InvalidArgumentError, tf.errors.OutOfRangeError, ValueError):
        return None
    if tensor is None:
        return None
    values = tensor.numpy()
    fits = values.ndim <= 5 and values.size <= MOST_ELEMENTS and np.all(np.abs(values) < LARGEST)
    return tensor if fits else None
