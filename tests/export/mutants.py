"""Loads and runs files that are malformed under a right checksum. Each gives an answer or an error.

Arguments: a folder, the number of files, and a seed. After a crash the folder has the culprit.
"""

import collections
import copy
import json
import os
import random
import resource
import sys
from pathlib import Path

import numpy as np
from tensorflow.core.framework.graph_pb2 import GraphDef

import zentf
from tests.export.files import put_together, take_apart

ORIGINAL = Path(__file__).parent / "versions/1"
INTEGERS = [-(2**31), -2, -1, 0, 0, 1, 1, 2, 3, 5, 255, 2**31 - 1]
DTYPES = [0, 1, 1, 2, 3, 3, 4, 6, 7, 9, 10, 14, 19, 20, 21, 101]
JSON_VALUES = [None, -1, 0, 1, 2**63, 0.5, "", "F16", "I64", [], [[]], {}, {"tensor": 9}]


def change_json(choices, value):
    """Change one item, at any depth."""
    keys = [*value] if isinstance(value, dict) else range(len(value))
    if not keys:
        return
    key = choices.choice(keys)
    if isinstance(value[key], dict | list) and choices.random() < 0.85:
        change_json(choices, value[key])
    elif choices.random() < 0.2:
        del value[key]
    else:
        value[key] = copy.deepcopy(choices.choice(JSON_VALUES))


def change_attribute(choices, value):
    kind = value.WhichOneof("value")
    dims = value.shape.dim or value.tensor.tensor_shape.dim
    dims = dims or (value.list.shape and value.list.shape[0].dim)
    numbers = value.list.i or value.tensor.int_val
    if dims and choices.random() < 0.5:
        choices.choice(dims).size = choices.choice(INTEGERS)
    elif numbers:
        numbers[choices.randrange(len(numbers))] = choices.choice(INTEGERS)
    elif kind == "tensor" and value.tensor.dtype == 3 and value.tensor.tensor_content:
        elements = np.frombuffer(value.tensor.tensor_content, np.int32).copy()
        elements[choices.randrange(elements.size)] = choices.choice(INTEGERS)
        value.tensor.tensor_content = elements.tobytes()
    elif kind == "tensor":
        value.tensor.dtype = choices.choice(DTYPES)
    elif kind in ("type", "i", "b", "s"):
        pools = {"type": DTYPES, "i": INTEGERS, "b": [not value.b], "s": [b"", b"NCHW", b"SAME"]}
        setattr(value, kind, choices.choice(pools[kind]))


def change_graph(choices, graph):
    node, other = choices.choices(graph.node, k=2)
    way = choices.randrange(10)
    if way < 3 and node.input:
        node.input[choices.randrange(len(node.input))] = other.name + choices.choice(["", "", ":1"])
    elif way == 3:
        node.op = other.op
    elif way == 4 and node.input:
        del node.input[choices.randrange(len(node.input))]
    elif node.attr:
        change_attribute(choices, node.attr[choices.choice(sorted(node.attr))])


def write_mutant(choices, path, header, tensors):
    header, tensors, way = copy.deepcopy(header), dict(tensors), choices.randrange(10)
    if way == 0:
        functions = json.loads(header["__metadata__"]["functions"])
        change_json(choices, functions)
        header["__metadata__"]["functions"] = json.dumps(functions)
    elif way == 1:
        change_json(choices, header[choices.choice([*tensors])])
    else:
        graph = GraphDef.FromString(tensors["graph/0"])
        for _ in range(choices.choice([1, 1, 2])):
            change_graph(choices, graph)
        tensors["graph/0"] = graph.SerializeToString()
    put_together(path, header, tensors)


def outcome(path, arrays):
    try:
        loaded = zentf.load(path)
    except ValueError as error:
        assert str(error).startswith(str(path)), error
        return "refused"
    try:
        loaded({name: arrays[name] for name in ("ids", "image")})
    except (ValueError, TypeError, MemoryError):
        return "failed"
    return "ran"


def main(folder, count, seed):
    os.environ["ZENTF_CACHE_MB"] = "0"
    resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))  # A mutant may ask for any size.
    choices, path = random.Random(seed), Path(folder, "mutant.zentf")
    parts = take_apart(ORIGINAL.with_suffix(".zentf"))
    arrays, outcomes = dict(np.load(ORIGINAL.with_suffix(".npz"))), collections.Counter()
    for _ in range(int(count)):
        write_mutant(choices, path, *parts)
        outcomes[outcome(path, arrays)] += 1
    print(dict(outcomes))


if __name__ == "__main__":
    main(*sys.argv[1:])
