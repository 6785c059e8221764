"""A traced function as one graph without calls, whose tensors can be read and replaced."""

import collections
import dataclasses
import hashlib
import itertools
import types
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from zentf._calibration.ranges import Ranges
from zentf._call import private, rewrite, xla
from zentf._exported.folding import data_inputs, node_of, walk

_CONVOLUTIONS = ("Conv2D", "DepthwiseConv2dNative")
# A convolution pads its own input, so the tensor before the padding is the one to round.
_PASSED_THROUGH = ("Identity", "Pad")
_ROUNDING = ("FakeQuant", "QuantizeAndDequantize")

OPTIONAL = "optional"  # The name of a node with a calibrated range, which the engine may ignore.

_serial = itertools.count()

# Is given a tensor, and returns what its readers shall read instead.
Change = Callable[[tf.Tensor], tf.Tensor]


@dataclasses.dataclass(frozen=True)
class Convolution:
    """`key` is the same in every trace of the model: its weights, and which use of them it is."""

    key: Hashable
    name: str
    image: str
    reader: str  # The node that reads the image: the convolution, or its padding.
    rounds_filter: bool  # A depthwise convolution keeps its own in floats.
    channel_axis: int


@dataclasses.dataclass(frozen=True)
class Twin:
    """A copy of a convolution, which reads a changed image."""

    change: Change
    choose: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]  # From its result and the original's.


def round_to(
    ranges: Ranges, x: tf.Tensor, channel_axis: int, name: str | None = OPTIONAL
) -> tf.Tensor:
    if ranges.lows.ndim == 0:
        low, high = float(ranges.lows), float(ranges.highs)
        return tf.quantization.fake_quant_with_min_max_args(x, low, high, name=name)
    x = tf.transpose(x, (0, 2, 3, 1)) if channel_axis == 1 else x
    x = tf.quantization.fake_quant_with_min_max_vars_per_channel(
        x, ranges.lows, ranges.highs, name=name
    )
    return tf.transpose(x, (0, 3, 1, 2)) if channel_axis == 1 else x


class Flat:
    def __init__(self, concrete: Any) -> None:
        self._concrete = concrete
        self._results = [f"zentf_flat_result_{i}" for i in range(len(concrete.outputs))]
        self._graph = _inlined(concrete, self._results)
        self._nodes = {node.name: node for node in self._graph.node}
        count = len(concrete.inputs) - len(concrete.captured_inputs)
        names = [each.op.name for each in concrete.inputs]
        self._arguments = names[:count]
        self._captures = dict(zip(names[count:], concrete.captured_inputs, strict=True))
        self.convolutions = list(self._find_convolutions())

    def variables_behind(self, tensors: Sequence[str]) -> list[tf.Tensor]:
        """Return the handles of those on which the tensors depend."""
        root = tf.compat.v1.NodeDef(name="", input=tensors)
        behind = {node.name for node in walk(self._nodes | {"": root}, "", lambda _: True)}
        captures = (value for name, value in self._captures.items() if name in behind)
        return [x for x in captures if x.dtype == tf.resource and private.variable_type(x)]

    def arithmetic(self) -> Hashable:
        """Return what it computes on the way to its convolutions, whatever the nodes' names.

        Nodes are numbered as a search from the convolutions meets them, and each is listed with
        the numbers of its operands. So `x - y` differs from `y - x`, and from `x - z`.
        """
        numbers: dict[str, int] = {}
        met: list[Any] = []

        def numbered(tensor: str) -> tuple[int, str]:
            name, _, output = self._origin(tensor).partition(":")
            if name not in numbers:
                numbers[name] = len(met)
                met.append(self._nodes[name])
            return numbers[name], output

        in_order = sorted(self.convolutions, key=lambda each: hash(each.key))
        images = tuple(numbered(each.image) for each in in_order)
        # `met` grows meanwhile.
        nodes = tuple((self._meaning(node), *map(numbered, data_inputs(node))) for node in met)
        return images, nodes

    def rebuilt(
        self,
        changes: Mapping[str, Change] | None = None,
        twins: Mapping[str, Twin] | None = None,
        observed: Sequence[str] = (),
        more_results: Callable[[list[tf.Tensor]], list[tf.Tensor]] | None = None,
    ) -> Any:
        """Trace the function again, with changes to tensors and twins of convolutions.

        `more_results` is given the `observed` tensors, and what it returns follows the results.
        """
        graph = type(self._graph).FromString(self._graph.SerializeToString())
        rewrite.rename_functions(graph.library.function, graph.node, f"_flat{next(_serial)}")
        captures = dict(self._captures)
        nodes = list(graph.node)
        changed = {
            x: _splice(graph, change, [x], captures) for x, change in (changes or {}).items()
        }
        # A tensor that the caller sees is in floats anyway, so only convolutions read its change.
        readers, seen = {each.reader for each in self.convolutions}, self._seen_by_caller()
        internal = {x: new for x, new in changed.items() if x not in seen}
        for node in nodes:
            replacements = changed if node.name in readers else internal
            node.input[:] = [replacements.get(x.removesuffix(":0"), x) for x in node.input]
            if twin := (twins or {}).get(node.name):
                _add_twin(graph, node, twin, captures)
        present = _make_inputs(graph)
        wanted = [*self._results, *observed]

        def call(*arguments: Any) -> list[Any]:
            leaves = tf.nest.flatten(arguments, expand_composites=True)
            given = dict(zip(self._arguments, leaves, strict=True)) | captures
            tensors = tf.graph_util.import_graph_def(
                graph,
                {present[name]: tf.identity(x) for name, x in given.items() if name in present},
                [name if ":" in name else f"{name}:0" for name in wanted],
                name="",
            )
            count, like = len(self._results), self._concrete.structured_outputs
            results = tf.nest.pack_sequence_as(like, tensors[:count], expand_composites=True)
            return [*results, *(more_results(tensors[count:]) if more_results else ())]

        specs = self._concrete.structured_input_signature[0]
        return tf.function(call, autograph=False).get_concrete_function(*specs)

    def _origin(self, tensor: str) -> str:
        """Return the tensor of which it is a copy, or itself."""
        while _is_copy(node := self._nodes[node_of(tensor)]):
            tensor = node.input[0]
        return tensor.removesuffix(":0")

    def _meaning(self, node: Any) -> Hashable:
        if node.name in self._captures:
            return "capture", id(self._captures[node.name])
        if node.name in self._arguments:
            return "argument", self._arguments.index(node.name)
        return _digest(node)

    def _seen_by_caller(self) -> set[str]:
        ends = {*self._arguments, *map(self._origin, self._results)}
        return {each.image for each in self.convolutions if self._origin(each.image) in ends}

    def _find_convolutions(self) -> Iterator[Convolution]:
        uses: collections.Counter[Hashable] = collections.Counter()
        for node in self._graph.node:
            if node.op not in _CONVOLUTIONS or node.attr["T"].type != tf.float32.as_datatype_enum:
                continue
            reader = node
            while (before := self._nodes[node_of(reader.input[0])]).op in _PASSED_THROUGH:
                reader = before
            weights = self._weights_behind(node.input[1])
            if weights is None or before.op.startswith(_ROUNDING):
                continue
            uses[weights] += 1
            yield Convolution(
                (weights, uses[weights]),
                node.name,
                reader.input[0].removesuffix(":0"),
                reader.name,
                node.op == "Conv2D",
                1 if node.attr["data_format"].s == b"NCHW" else 3,
            )

    def _weights_behind(self, tensor: str) -> Hashable | None:
        """None if it depends on an argument."""
        sources: set[Hashable] = set()
        for node in walk(self._nodes, node_of(tensor), lambda _: True):
            if node.name in self._captures:
                sources.add(id(self._captures[node.name]))
            elif node.op == "Const" and len(node.attr["value"].tensor.tensor_shape.dim) > 1:
                sources.add(hashlib.sha256(node.attr["value"].SerializeToString()).digest())
            elif node.op == "Placeholder":
                return None
        return frozenset(sources)


def _is_copy(node: Any) -> bool:
    """A cast to an integer type is none, since it changes the values."""
    if node.op == "Cast":
        return bool(tf.as_dtype(node.attr["DstT"].type).is_floating)
    return bool(node.op == "Identity")


def _digest(node: Any) -> bytes:
    digest = hashlib.sha256(node.op.encode())
    for name in sorted(name for name in node.attr if not name.startswith("_")):
        digest.update(node.attr[name].SerializeToString(deterministic=True))
    return digest.digest()


def _inlined(concrete: Any, results: list[str]) -> Any:
    graph = concrete.graph.as_graph_def()
    functions = {each.signature.name: each for each in graph.library.function}
    xla.take_back(functions | {"": types.SimpleNamespace(node_def=graph.node, attr={})})
    effects = [f"^{op.name}" for op in concrete.graph.control_outputs]
    for name, output in zip(results, concrete.outputs, strict=True):
        node = graph.node.add(name=name, op="Identity", input=[output.name, *effects])
        node.attr["T"].type = output.dtype.as_datatype_enum
    # Inlining makes every read of a variable wait for the arguments, and so for their rounding.
    passes = ["function", "dependency"]
    return private.run_grappler(graph, results, passes, lowers_control_flow=False)


def _make_inputs(graph: Any) -> dict[str, str]:
    """Turn each placeholder into an Identity of a name for the import to map, and return those.

    An import maps a placeholder only for its readers, and a node that waits for it would run it.
    """
    placeholders = [node for node in graph.node if node.op == "Placeholder"]
    for node in placeholders:
        dtype = node.attr["dtype"].type
        node.ClearField("attr")
        node.op, node.attr["T"].type = "Identity", dtype
        node.input[:] = [f"{node.name}/zentf_given"]
    return {node.name: f"{node.input[0]}:0" for node in placeholders}


def _add_twin(graph: Any, node: Any, twin: Twin, captures: dict[str, tf.Tensor]) -> None:
    """The node becomes an Identity of what is chosen, so its readers stay as they are."""
    images = {"twin": _splice(graph, twin.change, node.input[:1], captures), "same": node.input[0]}
    for role, image in images.items():
        copy = graph.node.add()
        copy.CopyFrom(node)
        copy.name, copy.input[0] = f"{node.name}/zentf_{role}", image
    both = [f"{node.name}/zentf_{role}" for role in images]
    node.op, node.input[:] = "Identity", [_splice(graph, twin.choose, both, captures)]
    for name in set(node.attr) - {"T"}:
        del node.attr[name]


def _splice(
    graph: Any,
    function: Callable[..., tf.Tensor],
    images: Sequence[str],
    captures: dict[str, tf.Tensor],
) -> str:
    """Add the nodes of function(*images) and what they capture, and return the result's name."""
    traced = tf.function(lambda *x: function(*x), autograph=False)
    concrete = traced.get_concrete_function(*[tf.TensorSpec([None] * 4)] * len(images))
    prefix = f"zentf_range_{len(graph.node)}/"
    names = [each.op.name for each in concrete.inputs]
    arguments = dict(zip(names, images, strict=False))
    captured = (prefix + name for name in names[len(images) :])
    captures.update(zip(captured, concrete.captured_inputs, strict=True))
    for node in concrete.graph.as_graph_def().node:
        if node.name == OPTIONAL:
            node.attr["_zentf_optional"].b = True
        node.input[:] = [arguments.get(x, prefix + x) for x in data_inputs(node)]
        if node.name not in arguments:
            node.name = prefix + node.name
            graph.node.append(node)
    return str(prefix + concrete.outputs[0].op.name)
