"""Regions written by hand, to reach one operation without depending on what the pass takes.

The encoding is that of engine/schema/codec.cc.
"""

import struct

import tensorflow as tf
from tensorflow.python.eager import context, execute

import _zentf
import zentf


def _kinds(name):
    """The members of a struct's enum, with their numbers."""
    line = next(each for each in _zentf.schema().splitlines() if each.startswith(f"{name}.kind "))
    return dict(member.split("=") for member in line.split()[1:])


def _kind(name, op):
    return bytes([int(_kinds(name)[op.removesuffix("V2")])])


def is_layout(op):
    return op.removesuffix("V2") in _kinds("Layout")


def _sequence(code, values):
    return struct.pack(f"<I{len(values)}{code}", len(values), *values)


def operation(name, fields=b""):
    """`name` is that of a struct in schema/, and `fields` are its encoded fields."""
    return bytes([list(zentf.kernel_calls()).index(f"_Zentf{name}")]) + fields


def layout(op):
    return operation("Layout", _kind("Layout", op))


def integer(op):
    return operation("Integer", _kind("Integer", op))


def squeeze(axes):
    return operation("Squeeze", _sequence("q", axes))


def with_integers(name, *values):
    return operation(name, struct.pack(f"<{len(values)}q", *values))


def with_type(name, dtype):
    return operation(name, struct.pack("<i", dtype.as_datatype_enum))


def tensor_list(kind, dtype=tf.float32, count=-1):
    return operation(
        "List", _kind("List", kind) + struct.pack("<iq", dtype.as_datatype_enum, count)
    )


def plain_matmul():
    return operation("MatMul", bytes(8) + _sequence("B", b"") + bytes(2))


def constant(value):
    tensor = tf.constant(value)
    head = struct.pack("<i", tensor.dtype.as_datatype_enum) + _sequence("q", tensor.shape)
    return operation("Constant", head + _sequence("B", tensor.numpy().tobytes()))


def step(encoded_operation, inputs=(), outputs=1, name="node"):
    head = _sequence("B", name.encode()) + encoded_operation
    return head + _sequence("i", inputs) + struct.pack("<i", outputs)


def program(inputs, steps, results):
    head = struct.pack("<iI", inputs, len(steps))
    no_batching = _sequence("i", []) + struct.pack("<4q", 0, 0, 0, 0)
    return head + b"".join(steps) + _sequence("i", results) + no_batching


def attribute(encoded_program, header=None):
    """A region with one version, which assumes nothing, and with no views and no states."""
    one, none = struct.pack("<I", 1), struct.pack("<I", 0)
    return (header or _zentf.header()) + one + none + encoded_program + 3 * none


def run_program(encoded, inputs, output_types, header=None):
    inputs = [tf.convert_to_tensor(each) for each in inputs]
    attributes = (
        *("Tin", [each.dtype.as_datatype_enum for each in inputs]),
        *("Tout", [dtype.as_datatype_enum for dtype in output_types]),
        *("program", attribute(encoded, header)),
    )
    count = len(output_types)
    return execute.execute(b"_ZentfRegion", count, inputs, attributes, context.context())


def run_operation(encoded_operation, inputs, output_types):
    count, outputs = len(inputs), len(output_types)
    steps = [step(encoded_operation, range(count), outputs)]
    return run_program(program(count, steps, range(count, count + outputs)), inputs, output_types)
