"""Options, threads, errors, and what a session does when its calls' shapes change."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto

import zentf
from tests.onnx.common import (
    REGION,
    RELEASE,
    Builder,
    assert_close,
    check,
    counting,
    ours,
    quiet_options,
    stock,
    with_rest,
)
from zentf import _library


def mlp(width=256, rows=8):
    b = Builder()
    x = b.input(b.random(rows, width), ["n", width])
    for _ in range(3):
        x = b.Relu(b.Gemm(x, b.weight(width, width), b.random(width)))
    return b, b.model(x)


def compilations(session, calls):
    with _library.recording() as record:
        for feeds in calls:
            session.run(None, feeds)
    return len(record["graphs"])


def test_it_is_an_ordinary_session_with_us_first():
    b, model = mlp()
    session = zentf.onnx_session(model.SerializeToString())
    assert type(session) is onnxruntime.InferenceSession
    assert session.get_providers() == ["ZentfExecutionProvider", "CPUExecutionProvider"]
    binding = session.io_binding()
    binding.bind_cpu_input(*next(iter(b.feeds.items())))
    binding.bind_output(model.graph.output[0].name)
    with counting() as calls:
        session.run_with_iobinding(binding)
    assert (calls[REGION], calls["_ZentfMatMul"] > 0) == (1, True)
    assert_close(binding.copy_outputs_to_cpu(), stock(model).run(None, b.feeds))


def test_one_set_of_options_serves_sessions_of_different_precisions():
    b, model = mlp()
    options, [exact] = quiet_options(), stock(model).run(None, b.feeds)
    errors = []
    for precision in ({}, {"weights": "int8"}, {}):
        [y] = zentf.onnx_session(model.SerializeToString(), options, **precision).run(None, b.feeds)
        errors.append(np.abs(y - exact).max() / np.abs(exact).max())
    assert errors[0] == errors[2] < 1e-5 < errors[1] < 2e-2


def test_unknown_options_are_named():
    model = mlp()[1]
    with pytest.raises(ValueError, match="weights='int7' is unknown; valid: float32"):
        zentf.onnx_session(model.SerializeToString(), weights="int7")
    options = quiet_options()
    options.add_session_config_entry("ep.zentfexecutionprovider.wieghts", "int8")
    with pytest.raises(Exception, match="option='wieghts' is unknown; valid: weights"):
        zentf.onnx_session(model.SerializeToString(), options)


# Threads

TASKS = Path("/proc/self/task")


def threads():
    return {task.name for task in TASKS.iterdir()}


def busy_threads(work, least):
    """On a loaded machine, it takes longer for so many to get a turn."""

    def ticks():
        stats = {task.name: (task / "stat").read_text() for task in TASKS.iterdir()}
        return {
            task: sum(map(int, stat.rsplit(")")[-1].split()[11:13])) for task, stat in stats.items()
        }

    before, busy = ticks(), set()
    for _ in range(100):
        end = time.monotonic() + 0.5
        while time.monotonic() < end:
            work()
        busy = {task for task, count in ticks().items() if count - before.get(task, 0) > 2}
        if len(busy) >= least:
            break
    return busy


@pytest.mark.parametrize("is_told", [True, False])
@pytest.mark.parametrize("count", [1, 2])
def test_it_works_on_the_sessions_own_threads(count, is_told):
    b, model = mlp(512, 256)
    options = quiet_options()
    options.intra_op_num_threads = count
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    others = threads()
    if is_told:
        session = ours(model, options=options)
    else:
        ours(model)  # It registers the library.
        devices = [d for d in onnxruntime.get_ep_devices() if d.ep_name.startswith("Zentf")]
        options.add_provider_for_devices(devices, {})
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    pool = threads() - others
    expected = min(count, len(_library.cpus()))
    busy = busy_threads(lambda: session.run(None, b.feeds), expected)
    assert len(busy) == expected
    assert len(busy - pool) == 1


@pytest.mark.parametrize("mode", ["ORT_SEQUENTIAL", "ORT_PARALLEL"])
def test_many_threads_may_call(mode):
    b = Builder()
    x = b.input(b.random(1, 1, 128), ["n", "length", 128])
    y = b.MatMul(
        b.Atan(b.MatMul(b.Slice(x, [0], [9], [1]), b.weight(128, 128))), b.weight(128, 300)
    )
    model = b.model(y, b.MatMul(x, b.weight(128, 64)))
    options = quiet_options()
    options.execution_mode = getattr(onnxruntime.ExecutionMode, mode)
    session, reference = ours(model, options=options), stock(model)
    calls = [{x: b.random(n % 7 * 9, 1 + n % 13, 128)} for n in range(120)]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda feeds: session.run(None, feeds), calls))
    for feeds, answer in zip(calls, answers, strict=True):
        assert_close(answer, reference.run(None, feeds))


def test_determinism_gives_the_same_bits_on_any_threads():
    b, model = mlp(1024, 1)
    answers = []
    for count in (1, 2, 5):
        options = quiet_options()
        options.intra_op_num_threads, options.use_deterministic_compute = count, True
        answers.append(ours(model, options=options).run(None, b.feeds)[0].tobytes())
    assert len(set(answers)) == 1


def test_denormals_count():
    b = Builder()
    x = b.input(np.float32([1e-40, -1e-40, 0]))
    [y] = ours(b.model(b.Mul(b.Relu(x), 1e30))).run(None, b.feeds)
    np.testing.assert_allclose(y, [1e-10, 0, 0], rtol=1e-4)


# Errors


def test_an_error_names_its_node_and_the_session_goes_on():
    b = Builder()
    ids = b.input(np.int64([[1, -10]]), ["n", "length"])
    rows = b.Gather(b.random(10, 100), ids, name='the "words"')
    model = b.model(b.MatMul(b.ReduceSum(rows, [1]), b.weight(100, 3)))
    session = ours(model)
    for wrong in (10, -11, 2**40):
        with pytest.raises(Exception, match=r'INVALID_ARGUMENT.*the "words"'):
            session.run(None, {ids: np.int64([[wrong]])})
    assert_close(session.run(None, b.feeds), stock(model).run(None, b.feeds))


@pytest.mark.parametrize(
    ("node", "shapes"),
    [
        (lambda b, x, y: b.MatMul(x, y, name="culprit"), [(2, 3), (4, 5)]),
        (lambda b, x, y: b.Add(b.Relu(x), y, name="culprit"), [(2, 3), (2, 4)]),
        (lambda b, x, y: b.Concat(x, y, axis=0, name="culprit"), [(2, 3), (2, 4)]),
        (lambda b, x, y: b.Reshape(x, b.Shape(y), name="culprit"), [(2, 3), (2, 4)]),
        (lambda b, x, y: b.Expand(x, b.Shape(y), name="culprit"), [(2, 3), (2, 4)]),
        (lambda b, x, y: b.Conv(x, b.random(6, 2, 1), name="culprit"), [(1, 4, 5), (1,)]),
        (lambda b, x, y: b.Squeeze(x, [0], name="culprit"), [(2, 3), (1,)]),
    ],
)
def test_shapes_that_do_not_fit(node, shapes):
    b = Builder()
    x, y = (b.input(b.random(*shape), [None] * len(shape)) for shape in shapes)
    model = b.model(b.Neg(node(b, x, y)))
    for session in (stock(model), ours(model)):
        with pytest.raises(Exception, match="culprit"):
            session.run(None, b.feeds)


def test_an_allocation_that_fails_is_an_error():
    b = Builder()
    sizes = b.input(np.int64([2**40, 2**10]))
    session = ours(b.model(b.Exp(b.Expand(1.0, sizes))))
    with pytest.raises(Exception, match=r"memory|too large"):
        session.run(None, b.feeds)
    assert session.run(None, {sizes: np.int64([2, 3])})[0].shape == (2, 3)


# Shapes


def test_sizes_of_one_name_need_not_be_equal():
    b = Builder()
    x, y = (b.input(b.random(3, 4), ["n", "m"]) for _ in range(2))
    shapes = [(3, 4), (1, 4)], [(1, 1), (5, 2)], [(0, 4), (1, 4)]
    check(
        b,
        b.Softmax(b.Add(x, y)),
        more_feeds=[[b.random(*each) for each in pair] for pair in shapes],
    )


def test_a_declared_shape_that_is_wrong_does_no_harm():
    b = Builder()
    x = b.input(b.random(2, 6), ["n", "m"])
    middle = b.Atan(x)
    model = b.model(b.Split(b.Relu(middle), axis=1, outputs=2)[1])
    model.graph.value_info.add().CopyFrom(
        onnx.helper.make_tensor_value_info(middle, TensorProto.FLOAT, [2, 6])
    )
    session = ours(model)
    for shape in ((2, 6), (3, 10), (1, 2)):
        given = b.random(*shape)
        assert_close(
            session.run(None, {x: given}), [np.maximum(np.arctan(given), 0)[:, shape[1] // 2 :]]
        )


def test_a_region_soon_stops_compiling():
    b = Builder()
    x, y = (b.input(b.random(1, 1), [f"unk__{2 * i}", f"unk__{2 * i + 1}"]) for i in range(2))
    session = ours(b.model(b.Relu(x), b.Tanh(y)))
    calls = [
        {x: b.random(1 + n % 5, 1 + n % 7), y: b.random(1 + n % 3, 1 + n % 11)} for n in range(200)
    ]
    assert compilations(session, calls) <= 5


def test_a_slice_beyond_its_table_is_compiled_for_itself():
    b = Builder()
    x = b.input(b.random(4), ["length"])
    positions = b.Slice(b.random(100, 3), [0], b.Shape(x))
    lengths = (4, 100, 101, 7, 300)
    check(b, positions, b.Shape(positions), more_feeds=[[b.random(n)] for n in lengths])
    assert compilations(ours(b.model(positions)), [{x: b.random(n)} for n in lengths]) == 2


def test_a_size_of_zero_copies_the_inputs_own():
    b = Builder()
    x, sizes = b.input(b.random(2, 3, 4), list("abc")), b.input(np.int64([0, -1]))
    more = [b.random(2, 3, 4), np.int64([8, 0])], [b.random(0, 3, 4), np.int64([0, 7])]
    check(b, b.Reshape(x, sizes), more_feeds=more)


# What stays


def test_small_pieces_stay_and_large_ones_do_not():
    def rest(width):
        b = Builder()
        x = b.Atan(b.input(b.random(4, width)))
        return with_rest(
            b.model(b.Atan(b.Relu(b.MatMul(x, b.weight(width, width))))), take_all=False
        )[1]

    assert rest(8) == {"Atan": "we have no kernel for it"} | dict.fromkeys(
        ("MatMul", "Relu"), "it is too cheap to gain alone"
    )
    assert rest(512).keys() == {"Atan"}


def test_an_attribute_or_a_type_that_we_do_not_know_stays():
    b = Builder()
    x = b.input(b.random(5, 2, 3))
    y = b.RNN(x, b.random(1, 4, 3), b.random(1, 4, 4), hidden_size=4, clip=0.5)
    z = b.Sqrt(b.input(np.float64([2])))
    assert with_rest(b.model(y, z))[1] == {
        "RNN": "we do not handle its attribute clip",
        "Sqrt": "we do not handle its type (float64)",
    }


def test_the_layers_after_an_unknown_rank_are_taken():
    b = Builder()
    x, sizes = b.input(b.random(48)), b.input(np.int64([1, 3, 4, 4]), ["rank"])
    y = b.Relu(b.Conv(b.Reshape(x, sizes), b.random(5, 3, 3, 3)))
    assert check(b, y, stays=["Reshape"])["_ZentfConv"] == 1


def test_the_arms_of_an_if_are_taken():
    """As in Optimum's merged decoders. Older releases cannot name the regions of several graphs."""
    b = Builder()
    x, is_first, weights = (
        b.input(b.random(3, 200), ["n", 200]),
        b.input(True),
        b.name_of(b.weight(200, 200)),
    )
    arms = [Builder(outer=b) for _ in range(2)]
    then, otherwise = (
        arm.graph(getattr(arm, op)(arm.MatMul(x, weights)))
        for arm, op in zip(arms, ("Relu", "Tanh"), strict=True)
    )
    y = b.MatMul(b.If(is_first, then_branch=then, else_branch=otherwise), weights)
    calls = check(b, y, stays=["If"], more_feeds=[[b.random(5, 200), np.array(False)]])
    assert calls[REGION] == (2 if RELEASE >= (1, 24, 4) else 1)
