"""Layers as exporters write them: that they are taken, fused, and right."""

import numpy as np
import pytest
from onnx import TensorProto

from tests.onnx.common import REGION, Builder, check

MS = {"domain": "com.microsoft"}


def test_a_residual_block_is_one_region_without_transposes_inside():
    b = Builder(11)
    x = b.input(b.random(1, 8, 12, 12), ["n", 8, "h", "w"])
    y = x = b.Relu(b.Conv(x, b.weight(16, 8, 3, 3), pads=[1] * 4))
    for _ in range(3):
        y = b.Relu(b.Add(b.Conv(y, b.weight(16, 16, 3, 3), b.random(16), pads=[1] * 4), x))
    y = b.Gemm(b.Flatten(b.GlobalAveragePool(y)), b.weight(5, 16), transB=1)
    calls = check(b, y, more_feeds=[[b.random(3, 8, 5, 9)]])
    assert (calls[REGION], calls["_ZentfConv"], calls["_ZentfElementwise"]) == (1, 4, 0)
    assert calls["_ZentfLayout"] <= 4 + 2  # The filters' transposes, the input's, and a reshape.


def test_an_expansion_as_pytorch_writes_it_keeps_its_sizes():
    b = Builder()
    x = b.input(b.random(2, 5, 8), ["n", "length", 8])
    sizes = b.Concat(b.Unsqueeze(b.Gather(b.Shape(x), 0), [0]), [-1], [-1], axis=0)
    ones = b.ConstantOfShape(b.Shape(sizes), value=b.tensor(np.int64([1])))
    token = b.Expand(b.random(1, 1, 8), b.Where(b.Equal(sizes, b.Mul(ones, -1)), ones, sizes))
    calls = check(b, b.Concat(token, x, axis=1), more_feeds=[[b.random(1, 1, 8)]])
    assert not calls["_ZentfInteger"]


@pytest.mark.parametrize("op", ["Gelu", "QuickGelu", "FastGelu", "BiasGelu"])
def test_microsofts_activations_join_their_product(op):
    b = Builder()
    y = b.MatMul(b.input(b.random(3, 20)), b.weight(20, 30))
    bias = [b.random(30)] * (op in ("FastGelu", "BiasGelu"))
    calls = check(b, getattr(b, op)(y, *bias, **MS))
    assert (calls["_ZentfMatMul"], calls["_ZentfElementwise"]) == (1, 0)


def test_fused_matmul():
    b = Builder()
    x, y = b.input(b.random(2, 5, 3)), b.input(b.random(2, 4, 5))
    check(b, b.FusedMatMul(x, y, transA=1, transB=1, alpha=0.3, **MS))


@pytest.mark.parametrize("centred", [True, False])
def test_skip_layer_norm(centred):
    b = Builder()
    x, skip = (b.input(b.random(2, 3, 24)) for _ in range(2))
    norm = b.SkipLayerNormalization if centred else b.SkipSimplifiedLayerNormalization
    y, _, _, total = norm(
        x, skip, *(b.random(24) for _ in range(2 + centred)), outputs=4, epsilon=1e-3, **MS
    )
    assert check(b, y, total)["_ZentfNorm"] == 1


@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.parametrize("mask_kind", ["lengths", "keys", "matrix", None])
def test_a_bert_as_onnx_runtimes_optimiser_writes_it(mask_kind, unidirectional):
    b = Builder()
    keys = np.int32([[1, 1, 1, 0, 0], [1] * 5])
    ids, segments, mask = (b.input(x, ["n", "length"]) for x in (keys * 7, keys, keys))
    tables = b.random(9, 16), b.random(8, 16), b.random(2, 16)
    x, lengths = b.EmbedLayerNormalization(
        ids, segments, *tables, b.random(16), b.random(16), mask, outputs=2, **MS
    )
    matrix = b.Expand(b.Unsqueeze(mask, [1]), [1, 5, 1]) if mask_kind == "matrix" else None
    given = {"lengths": lengths, "keys": mask}.get(mask_kind, matrix)
    y = b.Attention(
        x,
        b.weight(16, 56),
        b.random(56),
        given,
        num_heads=4,
        unidirectional=unidirectional,
        qkv_hidden_sizes=[16, 16, 24],
        **MS,
    )
    assert check(b, y, lengths)["_ZentfAttention"] >= 1


@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.parametrize("past", [None, 0, 4])
def test_multi_head_attention(past, unidirectional):
    b = Builder()
    q, k, v = (b.input(b.random(2, 3, 16), ["n", "new", 16]) for _ in range(3))
    total = 3 + (past or 0)
    padding = b.input(np.int32([[1] * total, [1] * (total - 1) + [0]]), ["n", "all"])
    bias = b.input(b.random(1, 4, 3, total), [1, 4, "new", "all"])
    cache = [
        b.input(b.random(2, 4, past, 4), ["n", 4, "past", 4]) for _ in range(2 * (past is not None))
    ]
    outputs = b.MultiHeadAttention(
        q,
        k,
        v,
        b.random(48),
        padding,
        bias,
        *cache,
        num_heads=4,
        unidirectional=unidirectional,
        outputs=3,
        **MS,
    )
    assert check(b, *outputs)["_ZentfAttention"] >= 1


def test_cross_attention_with_ready_keys():
    b = Builder()
    q, k, v = (
        b.input(b.random(2, 3, 16)),
        b.input(b.random(2, 4, 7, 4)),
        b.input(b.random(2, 4, 7, 4)),
    )
    check(b, b.MultiHeadAttention(q, k, v, num_heads=4, scale=0.7, **MS))


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("shape", [(2, 3, 32), (2, 4, 3, 8)])
@pytest.mark.parametrize("positions", [[5], [[0, 1, 2], [7, 3, 3]]])
def test_microsofts_rotary_embedding(positions, shape, interleaved):
    b = Builder()
    x, places = b.input(b.random(*shape)), b.input(np.int64(positions))
    y = b.RotaryEmbedding(
        x, places, b.random(20, 4), b.random(20, 4), interleaved=interleaved, **MS
    )
    assert check(b, y)["_ZentfRotary"] == 1 - interleaved


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op", "gates", "more"),
    [
        ("RNN", 1, {}),
        ("RNN", 1, {"activations": ["Relu"] * 2}),
        ("GRU", 3, {}),
        ("GRU", 3, {"linear_before_reset": 1}),
        ("LSTM", 4, {}),
    ],
)
def test_recurrent_layers_with_lengths_and_states(op, gates, more, direction):
    b, count, states = Builder(), 1 + (direction == "bidirectional"), 1 + (op == "LSTM")

    def example(steps, lengths):
        first = (b.random(count, len(lengths), 5) for _ in range(states))
        return [b.random(steps, len(lengths), 7), np.int32(lengths), *first]

    shortest = int(op == "RNN")  # Old releases give garbage for an RNN's empty text.
    shapes = ["steps", "n", 7], ["n"], *[[count, "n", 5]] * states
    x, *rest = map(b.input, example(12, [12, 3, shortest]), shapes)
    weights = (
        b.weight(count, gates * 5, 7),
        b.weight(count, gates * 5, 5),
        b.random(count, gates * 10),
    )
    outputs = getattr(b, op)(
        x, *weights, *rest, hidden_size=5, direction=direction, outputs=1 + states, **more
    )
    calls = check(b, *outputs, more_feeds=[example(1, [1]), example(40, [9, 39])])
    assert (calls["_ZentfMatMul"], calls["_ZentfRecurrent"]) == (1, 1)


@pytest.mark.parametrize(
    "more", [{"activations": ["Sigmoid", "Tanh", "Relu"]}, {"input_forget": 1}, {}]
)
def test_an_unusual_lstm_stays(more):
    b = Builder()
    peepholes = [] if more else [None] * 4 + [b.random(1, 15)]
    x, weights = b.input(b.random(3, 2, 7)), (b.weight(1, 20, 7), b.weight(1, 20, 5))
    check(b, b.LSTM(x, *weights, *peepholes, hidden_size=5, **more), stays=["LSTM"])


def test_a_large_batch_of_sequences_may_be_split():
    b = Builder()
    x = b.input(b.random(67, 20, 48), ["n", "steps", 48])
    lengths = b.input(b.rng.integers(0, 21, 67, np.int32), ["n"])
    weights = b.weight(2, 128, 48), b.weight(2, 128, 32), b.random(2, 256)
    y, last = b.LSTM(
        b.Transpose(x, perm=[1, 0, 2]),
        *weights,
        lengths,
        hidden_size=32,
        direction="bidirectional",
        outputs=2,
    )
    check(b, b.Transpose(y, perm=[2, 0, 1, 3]), b.Transpose(last, perm=[1, 0, 2]))


@pytest.mark.parametrize("stops_at", [None, 0, 4])
def test_a_loop_as_tf2onnx_writes_it(stops_at):
    b = Builder()
    x = b.Transpose(b.input(b.random(2, 9, 6), ["n", "steps", 6]), perm=[1, 0, 2])
    body = Builder(outer=b)
    number, goes_on, h, w = map(
        body.input, (0, True, b.random(2, 4), b.weight(4, 4)), ([], [], ["n", 4], [4, 4])
    )
    y = body.Tanh(
        body.Add(body.MatMul(body.Gather(x, number), b.name_of(b.weight(6, 4))), body.MatMul(h, w))
    )
    condition = body.Identity(goes_on) if stops_at is None else body.Less(number, stops_at)
    graph = body.graph(condition, y, body.Identity(w), body.Neg(y))
    first = b.Expand(0.0, b.Concat(b.Shape(x, start=1, end=2), [4], axis=0))
    last, _, every = b.Loop(
        b.Gather(b.Shape(x), 0), True, first, b.weight(4, 4), body=graph, outputs=3
    )
    calls = check(b, last, every, more_feeds=[[b.random(5, 1, 6)], [b.random(1, 30, 6)]])
    assert calls["_ZentfLoop"] >= 1


def test_a_loop_whose_variable_grows():
    b = Builder()
    body = Builder(outer=b)
    _, _, x = map(body.input, (0, True, b.random(3)), ([], [], ["length"]))
    longer = body.Concat(x, body.Mul(x, 2.0), axis=0)
    graph = body.graph(body.Less(body.Size(longer), 20), longer)
    assert check(b, b.Loop(None, True, b.input(b.random(3)), body=graph))["_ZentfLoop"] == 1


def test_a_model_in_float16():
    b = Builder()
    x = b.Cast(b.input(b.random(3, 40), ["n", 40]), to=TensorProto.FLOAT16)
    y = b.Add(b.MatMul(x, b.weight(40, 30).astype(np.float16)), b.random(30).astype(np.float16))
    y = b.LayerNormalization(b.Erf(y), np.ones(30, np.float16))
    calls = check(b, y, b.Cast(b.Softmax(y), to=TensorProto.FLOAT), tolerance=3e-3)
    assert (calls["_ZentfMatMul"], calls["_ZentfNorm"]) == (1, 1)


@pytest.mark.parametrize(
    "move",
    [
        lambda b, x: b.Reshape(x, [-1, 2, 20]),
        lambda b, x: b.Flatten(x, axis=0),
        lambda b, x: b.Squeeze(b.Unsqueeze(x, [1]), [1]),
        lambda b, x: b.Gather(x, [2, 0]),
        lambda b, x: b.GatherElements(x, [[2, 0]]),
        lambda b, x: b.GatherND(x, [[2], [0]]),
    ],
)
def test_a_result_in_float16_moves_without_being_rounded(move):
    b = Builder()
    x = b.Erf(b.input(b.random(3, 40).astype(np.float16), ["n", 40]))
    assert check(b, b.Tanh(move(b, x)), tolerance=2e-3)["_ZentfCast"] <= 2  # On entry and on exit.


def test_a_table_in_float16_is_widened_only_where_it_is_read():
    b = Builder()
    rows = b.Gather(b.random(500, 40).astype(np.float16), b.input(np.array([7, 499]), ["n"]))
    assert check(b, b.Tanh(rows), tolerance=2e-3)["_ZentfCast"] == 2  # Of the rows, and on exit.


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.int8])
def test_integers_divide_towards_zero(dtype):
    b = Builder()
    x, y = (
        b.input(np.arange(-9, 10, dtype=dtype)[:, None]),
        b.input(np.array([-4, -1, 3, 9], dtype)),
    )
    check(b, b.Div(x, y), b.Mod(x, y), b.Mod(x, y, fmod=1), b.Abs(x))


@pytest.mark.parametrize(
    "transform", ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
)
@pytest.mark.parametrize(
    "rounding", ["linear", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
)
def test_resizing_to_the_size_of_another_image(rounding, transform):
    b = Builder()
    x, like = (
        b.input(b.random(1, 3, side, side), ["n", 3, f"h{side}", f"w{side}"]) for side in (4, 8)
    )
    mode = {"mode": "linear"} if rounding == "linear" else {"nearest_mode": rounding}
    y = b.Resize(x, None, None, b.Shape(like), coordinate_transformation_mode=transform, **mode)
    sides = [(4, 7), (6, 3), (5, 1), (3, 41), (1, 4), (5, 5), (6, 24)]
    more = [[b.random(2, 3, side, side + 1) for side in pair] for pair in sides]
    has_near_ties = rounding.startswith("round") and transform != "align_corners"
    calls = check(b, y, more_feeds=more, stays=["Resize"] * has_near_ties)
    assert calls["_ZentfResize"] or rounding != "linear"
