"""Quantised files, as ONNX Runtime's own tools write them.

Without VNNI, ONNX Runtime's integer kernels saturate. So the reference is the file's meaning: its
nodes in float32, as ONNX Runtime runs them unfused or as NumPy does.
"""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization

from tests.onnx.common import (
    Builder,
    assert_close,
    check,
    counting,
    quiet_options,
    stock,
    with_rest,
)

MS = {"domain": "com.microsoft"}


def network():
    b = Builder()
    x = b.input(b.random(2, 3, 16, 16), ["n", 3, 16, 16])
    x = b.Relu(b.Conv(x, b.weight(24, 3, 3, 3), b.random(24), pads=[1] * 4))
    x = b.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    y = b.Relu(b.Conv(x, b.weight(24, 24, 3, 3), pads=[1] * 4))
    y = b.Clip(b.Conv(y, b.weight(24, 1, 3, 3), group=24, pads=[1] * 4), 0.0, 6.0)
    y = b.Relu(b.Add(b.Conv(y, b.weight(24, 24, 1, 1), b.random(24)), x))
    y = b.Concat(y, b.Mul(x, b.Sigmoid(y)), axis=1)
    y = b.Gemm(b.Flatten(b.GlobalAveragePool(y)), b.weight(40, 48), b.random(40), transB=1)
    return b, onnx.shape_inference.infer_shapes(b.model(y))


def calibrated(path, **options):
    b, model = network()
    examples = iter([b.feeds])

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(examples, None)

    quantization.quantize_static(model, path, Reader(), **options)
    return b.feeds


def assert_within_a_code(got, expected):
    """A sum that lies within rounding of a tie may go to either code."""
    step = np.ptp(expected) / 250
    assert np.abs(got - expected).max() <= 1.01 * step
    assert np.mean(np.abs(got - expected) > step / 2) < 0.1


@pytest.mark.parametrize("per_channel", [True, False])
@pytest.mark.parametrize("activations", ["QUInt8", "QInt8"])
def test_qdq_runs_in_integers(activations, per_channel, tmp_path):
    path = tmp_path / "qdq.onnx"
    feeds = calibrated(
        path, activation_type=quantization.QuantType[activations], per_channel=per_channel
    )
    session, rest = with_rest(path, take_all=False)
    with counting() as calls:
        [y] = session.run(None, feeds)
    assert not rest
    assert (calls["_ZentfPackFilter"], calls["_ZentfPackCodes"]) == (3, 1)
    assert_within_a_code(y, stock(path).run(None, feeds)[0])


def test_the_qlinear_ops_run_in_integers(tmp_path):
    path = tmp_path / "qlinear.onnx"
    format = quantization.QuantFormat.QOperator
    feeds = calibrated(
        path,
        quant_format=format,
        activation_type=quantization.QuantType.QUInt8,
        per_channel=True,
        reduce_range=True,
    )
    session, rest = with_rest(path, take_all=False)
    with counting() as calls:
        [y] = session.run(None, feeds)
    assert not rest and calls["_ZentfPackFilter"] == 3
    assert_within_a_code(y, stock(path).run(None, feeds)[0])


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_ties_go_to_even_and_the_ends_saturate(dtype):
    b = Builder()
    x = b.input(np.float32([*np.arange(-600, 600) / 8, np.inf, -np.inf]))
    codes = b.QuantizeLinear(x, 0.25, dtype(7))
    check(
        b,
        codes,
        b.DequantizeLinear(codes, 0.25, dtype(7)),
        b.DequantizeLinear(codes, 0.5, dtype(3)),
        tolerance=0,
    )


@pytest.mark.parametrize(("second_scale", "roundings"), [(0.1, 1), (0.3, 2)])
def test_only_a_rounding_to_the_same_levels_is_dropped(second_scale, roundings):
    b = Builder()
    x = b.input(b.random(5, 7))
    for scale in (0.1, second_scale):
        x = b.Transpose(
            b.DequantizeLinear(b.QuantizeLinear(x, scale, np.uint8(100)), scale, np.uint8(100))
        )
    options = quiet_options()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    assert check(b, x, tolerance=0, options=options)["_ZentfFakeQuant"] == roundings


@pytest.mark.parametrize("weights", ["QInt8", "QUInt8"])
@pytest.mark.parametrize("kind", ["normal", "positive", "negative", "zeros"])
def test_dynamic_quantisation_is_exact(kind, weights, tmp_path):
    b = Builder()
    x = b.input(b.random(1, 1, 200), ["n", "length", 200])
    model = b.model(*(b.Add(b.MatMul(x, b.weight(200, 70)), b.random(70)) for _ in range(3)))
    path = tmp_path / "dynamic.onnx"
    quantization.quantize_dynamic(
        onnx.shape_inference.infer_shapes(model),
        path,
        weight_type=quantization.QuantType[weights],
        per_channel=True,
    )
    (session, rest), reference = with_rest(path, take_all=False), ReferenceEvaluator(str(path))
    assert not rest
    for rows in (1, 3, 50):
        uniform = b.rng.random((2, rows, 200), np.float32)
        feeds = {
            x: {
                "normal": b.random(2, rows, 200),
                "positive": uniform,
                "negative": -uniform,
                "zeros": 0 * uniform,
            }[kind]
        }
        with counting() as calls:
            assert_close(session.run(None, feeds), reference.run(None, feeds))
        assert (calls["_ZentfSpan"], calls["_ZentfMatMulGroup"], calls["_ZentfMatMul"]) == (1, 1, 0)


@pytest.mark.parametrize("reader", ["Neg", "Cast", None])
def test_sums_that_stay_integers_stay_with_onnx_runtime(reader):
    b = Builder()
    x = b.input(np.full((1, 999), 253, np.uint8))
    sums = b.MatMulInteger(x, np.full((999, 2), 255, np.uint8))
    y = b.Neg(sums) if reader == "Neg" else b.Cast(sums, to=TensorProto.DOUBLE) if reader else sums
    check(b, y, stays={"MatMulInteger", reader} - {None})


def test_dynamically_quantised_convolutions():
    b = Builder()
    codes, scale, zero_point = b.DynamicQuantizeLinear(b.input(b.random(1, 4, 6, 6)), outputs=3)
    filters = b.rng.integers(0, 256, (5, 4, 3, 3), np.uint8)
    sums = b.ConvInteger(codes, filters, zero_point, np.uint8(120), pads=[1] * 4)
    check(b, b.Mul(b.Cast(sums, to=TensorProto.FLOAT), scale))


@pytest.mark.parametrize("zero_points", [None, "packed", "floats"])
@pytest.mark.parametrize(
    ("bits", "block", "depth"), [(4, 32, 256), (4, 16, 72), (4, 128, 384), (8, 32, 96)]
)
def test_matmul_n_bits(bits, block, depth, zero_points):
    if (bits, zero_points) == (8, "floats"):
        zero_points = None  # ONNX Runtime lacks it.
    b, columns, blocks = Builder(), 37, -(-depth // block)
    x = b.input(b.random(2, 3, depth), ["n", "length", depth])
    codes = b.rng.integers(0, 256, (columns, blocks, block * bits // 8), np.uint8)
    packed = b.rng.integers(0, 256, (columns, -(-blocks * bits // 8)), np.uint8)
    zeros = {"packed": packed, "floats": b.random(columns, blocks) + 8}.get(zero_points)
    y = b.MatMulNBits(
        x,
        codes,
        b.random(columns, blocks),
        zeros,
        None,
        b.random(columns),
        K=depth,
        N=columns,
        bits=bits,
        block_size=block,
        **MS,
    )
    assert (
        check(b, y, more_feeds=[[b.random(1, 1, depth)], [b.random(1, 70, depth)]])[
            "_ZentfPackCodes"
        ]
        == 1
    )


def test_matmul_n_bits_multiplies_bytes_only_if_it_may():
    errors = []
    for level in (0, 4):
        b = Builder()
        x, codes = b.input(b.random(3, 512)), b.rng.integers(0, 256, (256, 16, 16), np.uint8)
        scales = b.random(256, 16)
        y = b.MatMulNBits(
            x, codes, scales, K=512, N=256, bits=4, block_size=32, accuracy_level=level, **MS
        )
        weights = (np.stack([codes & 15, codes >> 4], -1).reshape(256, 16, 32) - 8.0) * scales[
            ..., None
        ]
        exact = b.feeds[x] @ weights.reshape(256, 512).T
        errors.append(
            np.abs(with_rest(b.model(y))[0].run(None, b.feeds)[0] - exact).max()
            / np.abs(exact).max()
        )
    assert errors[0] < 1e-5 < errors[1] < 2e-2


def test_a_layer_whose_weights_we_cannot_read_stays_whole():
    b = Builder(21)
    weights = b.DequantizeLinear(b.rng.integers(-999, 999, (300, 300), np.int16), 0.001)
    check(b, b.MatMul(b.input(b.random(8, 300)), weights), stays=["DequantizeLinear", "MatMul"])
