"""How a region runs: the lives of values, loops, lists, and failures."""

import numpy as np
import pytest
import tensorflow as tf

import _zentf
from tests.hosts import regions
from tests.hosts.regions import constant, integer, layout, program, run_program, step, tensor_list
from tests.support import kernel_calls
from zentf import _library

ADD = integer("AddV2")
INT = tf.int32


def values(outputs):
    return [output.numpy().tolist() for output in outputs]


def test_a_value_is_overwritten_only_by_its_last_reader():
    x = tf.range(5000)
    steps = [
        step(ADD, [0, 0]),  # 1 = 2x
        step(layout("Identity"), [1]),  # 2 shares its buffer
        step(ADD, [1, 0]),  # 3 = 3x
        step(ADD, [3, 3]),  # 4 = 6x
        step(ADD, [4, 4]),  # 5 is never read
        step(ADD, [4, 2]),  # 6 = 8x
    ]
    outputs = run_program(program(1, steps, [6, 2, 0, 6]), [x], [INT] * 4)
    assert values([*outputs, x]) == [[k * i for i in range(5000)] for k in (8, 2, 1, 8, 1)]


def test_constants_and_outputs_survive_later_calls():
    steps = [step(constant(np.arange(5000, dtype="i"))), step(ADD, [1, 0])]
    calls = [run_program(program(1, steps, [1, 2]), [k], [INT, INT]) for k in range(3)]
    for k, outputs in enumerate(calls):
        assert values(outputs) == [list(range(5000)), list(range(k, 5000 + k))]


def running_sums():
    """sums[i] = rows[0] + ... + rows[i] for i below `count`. Inputs: rows, count."""
    # The loop's values: i, total, sums; then the invariants rows, count and the element shape.
    condition = program(6, [step(integer("Less"), [0, 4], name="less")], [6])
    body = [
        step(tensor_list("GetItem", INT), [3, 0, 5], name="read"),
        step(ADD, [1, 6], name="add"),
        step(tensor_list("SetItem", INT), [2, 0, 7], name="write"),
        step(constant(1)),
        step(ADD, [0, 9], name="count"),
    ]
    loop = regions.operation("Loop", condition + program(6, body, [10, 7, 8]))
    steps = [
        *(step(constant(value)) for value in (0, [-1], 4)),
        step(tensor_list("FromTensor", INT), [0, 3]),
        step(tensor_list("Reserve", INT), [3, 4]),
        step(loop, [2, 2, 6, 5, 1, 3], outputs=3, name="loop"),
        step(tensor_list("Stack", INT), [9, 3], name="stack"),
    ]
    return program(2, steps, [10, 7])


ROWS = [[1, 2], [3, 4], [5, 6], [7, 8]]


def test_a_loop_is_run_counted_and_timed():
    with kernel_calls() as calls, _library.recording() as record:
        outputs = run_program(running_sums(), [ROWS, 3], [INT, INT])
    assert values(outputs) == [[[1, 2], [4, 6], [9, 12], [0, 0]], 3]
    assert (calls["_ZentfRegion"], calls["_ZentfLoop"], calls["_ZentfInteger"]) == (1, 1, 10)
    steps = {each["node"]: each for each in record["steps"]}
    assert [steps[node]["calls"] for node in ("loop", "less", "add")] == [1, 4, 3]
    assert steps["write"]["op"] == "_ZentfList"
    assert all(0 <= each["seconds"] < 600 for each in record["steps"])


@pytest.mark.parametrize(
    ("count", "message"),
    [(5, "loop: read: .* element 4 in a list with 4"), (0, "stack: .* unset elements")],
)
def test_an_error_names_its_node_and_the_next_call_works(count, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        run_program(running_sums(), [ROWS, count], [INT, INT])
    assert run_program(running_sums(), [ROWS, 4], [INT, INT])[0][3].numpy().tolist() == [16, 20]


def test_a_list_with_two_readers_is_not_changed_in_place():
    steps = [
        *(step(constant(value)) for value in (-1, 1, [0, 0])),
        step(tensor_list("FromTensor", INT), [0, 1]),
        step(tensor_list("SetItem", INT), [4, 2, 3]),
        *(step(tensor_list("Stack", INT), [each, 1]) for each in (4, 5)),
    ]
    outputs = run_program(program(1, steps, [6, 7]), [ROWS[:2]], [INT, INT])
    assert values(outputs) == [[[1, 2], [3, 4]], [[1, 2], [0, 0]]]


@pytest.mark.parametrize("declared", [-1, [-1], [2], [3], [-1, -1]])
@pytest.mark.parametrize("items", [[], [[1, 2]], [[1, 2], [3, 4]], [[1, 2], [3]]])
@pytest.mark.parametrize("last", ["Stack", "GetItem"])
def test_lists_against_stock(declared, items, last):
    def stock():
        kind = {"element_shape": declared, "element_dtype": INT}
        handle = tf.raw_ops.TensorListReserve(num_elements=3, **kind)
        for index, item in enumerate(items):
            handle = tf.raw_ops.TensorListSetItem(input_handle=handle, index=index, item=item)
        if last == "Stack":
            return tf.raw_ops.TensorListStack(input_handle=handle, **kind)
        return tf.raw_ops.TensorListGetItem(input_handle=handle, index=2, **kind)

    inputs = [declared, 3, 0, 1, 2, *items]
    steps = [step(tensor_list("Reserve", INT), [0, 1])]
    for i in range(len(items)):
        steps.append(step(tensor_list("SetItem", INT), [len(inputs) + i, 2 + i, 5 + i]))
    filled = len(inputs) + len(items)
    steps.append(step(tensor_list(last, INT), [filled, 0] if last == "Stack" else [filled, 4, 0]))
    encoded = program(len(inputs), steps, [filled + 1])
    try:
        expected = stock()
    except tf.errors.InvalidArgumentError:
        with pytest.raises(tf.errors.InvalidArgumentError):
            run_program(encoded, inputs, [INT])
    else:
        assert values(run_program(encoded, inputs, [INT])) == values([expected])


def test_a_failed_allocation_raises_resource_exhausted():
    with pytest.raises(tf.errors.ResourceExhaustedError):
        regions.run_operation(layout("Fill"), [[1 << 27, 1 << 27], 1.0], [tf.float32])


def test_a_program_of_another_version_or_build_is_refused():
    header = _zentf.header()
    others = {"zentf 0.0.0": b"\5\0\0\0" + b"0.0.0", "another build": header[:-8] + bytes(8)}
    for message, other in others.items():
        with pytest.raises(tf.errors.InvalidArgumentError, match=f"optimised by {message}"):
            run_program(program(1, [], [0]), [1], [INT], header=other)


@pytest.mark.parametrize(
    "encoded",
    [program(1, [], [1]), program(1, [step(ADD, [0, 1])], [1]), program(2, [], [0]), b"\1"],
)
def test_a_malformed_program_is_refused(encoded):
    with pytest.raises(tf.errors.InvalidArgumentError, match="The program "):
        run_program(encoded, [1], [INT])
