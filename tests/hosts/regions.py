"""Regions written by hand, to reach one operation without depending on what the pass takes.

The encoding is that of tensorflow_plugin/schema/program.cc.
"""

import struct

import tensorflow as tf
from tensorflow.python.eager import context, execute

import zentf

LAYOUTS = [
    "Identity", "Reshape", "ExpandDims", "Transpose", "Slice", "Tile", "BroadcastTo", "Fill",
    "ReverseV2", "Pad", "ConcatV2", "Split", "SplitV", "GatherV2",
]  # fmt: skip
INTEGERS = [
    "AddV2", "Sub", "Mul", "FloorDiv", "FloorMod", "Maximum", "Minimum", "Less", "LessEqual",
    "Greater", "GreaterEqual", "Equal", "NotEqual", "LogicalAnd", "LogicalOr", "LogicalNot",
    "SelectV2", "Range",
]  # fmt: skip
LISTS = ["FromTensor", "Reserve", "GetItem", "SetItem", "Stack"]


def _sequence(code, values):
    return struct.pack(f"<I{len(values)}{code}", len(values), *values)


def operation(name, fields=b""):
    """`name` is that of a struct in schema/glue.h, and `fields` are its encoded fields."""
    return bytes([list(zentf.kernel_calls()).index(f"_Zentf{name}")]) + fields


def layout(op):
    return operation("Layout", bytes([LAYOUTS.index(op)]))


def integer(op):
    return operation("Integer", bytes([INTEGERS.index(op)]))


def squeeze(axes):
    return operation("Squeeze", _sequence("q", axes))


def with_integers(name, *values):
    return operation(name, struct.pack(f"<{len(values)}q", *values))


def with_type(name, dtype):
    return operation(name, struct.pack("<i", dtype.as_datatype_enum))


def tensor_list(kind, dtype=tf.float32, count=-1):
    return operation("List", struct.pack("<Biq", LISTS.index(kind), dtype.as_datatype_enum, count))


def plain_matmul():
    return operation("MatMul", bytes(4) + _sequence("B", b""))


def constant(value):
    tensor = tf.constant(value)
    head = struct.pack("<i", tensor.dtype.as_datatype_enum) + _sequence("q", tensor.shape)
    return operation("Constant", head + _sequence("B", tensor.numpy().tobytes()))


def step(encoded_operation, inputs=(), outputs=1, name="node"):
    head = _sequence("B", name.encode()) + encoded_operation
    return head + _sequence("i", inputs) + struct.pack("<i", outputs)


def program(inputs, steps, results):
    head = struct.pack("<iI", inputs, len(steps))
    no_batching = _sequence("i", []) + struct.pack("<q", 0)
    return head + b"".join(steps) + _sequence("i", results) + no_batching


def attribute(encoded_program, version=zentf.__version__):
    return _sequence("B", version.encode()) + encoded_program


def run_program(encoded, inputs, output_types, version=zentf.__version__):
    inputs = [tf.convert_to_tensor(each) for each in inputs]
    attributes = (
        *("Tin", [each.dtype.as_datatype_enum for each in inputs]),
        *("Tout", [dtype.as_datatype_enum for dtype in output_types]),
        *("program", attribute(encoded, version)),
    )
    count = len(output_types)
    return execute.execute(b"_ZentfRegion", count, inputs, attributes, context.context())


def run_operation(encoded_operation, inputs, output_types):
    count, outputs = len(inputs), len(output_types)
    steps = [step(encoded_operation, range(count), outputs)]
    return run_program(program(count, steps, range(count, count + outputs)), inputs, output_types)
