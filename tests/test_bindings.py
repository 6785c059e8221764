"""The engine on NumPy arrays, through the pybind11 module."""

import numpy as np
import pytest

import zentf
from tests.support import assert_close

_zentf = pytest.importorskip("_zentf", reason="the module serves only the Python that built it")


def random(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def windows(image, size, stride):
    view = np.lib.stride_tricks.sliding_window_view(image.astype(float), (size, size), axis=(1, 2))
    return view[:, ::stride, ::stride]


def model_of(operation, x, w=None):
    """One operation on an input, and perhaps a weight, of these shapes."""
    weight = f"%w = weight : Float{list(w.shape)}" if w is not None else ""
    return _zentf.Model(
        f"""
        %x = input : Float{["n", *x.shape[1:]]}
        {weight}
        %y = {operation}(%x{", %w" if weight else ""})  # the layer
        return %y
    """.replace("'", "")
    )


@pytest.mark.parametrize("threads", [1, 3])
def test_matmul_runs_in_the_installed_library(threads):
    a, b = random(130, 70), random(90, 70)
    before = zentf.kernel_calls()["_ZentfMatMul"]
    [product] = model_of("MatMul{transpose_b}", a, b)(a, b, threads=threads)
    assert_close(product, a.astype(float) @ b.T)
    assert zentf.kernel_calls()["_ZentfMatMul"] > before


@pytest.mark.parametrize("versions", [(None, None), (0, 1)])
def test_an_update_of_the_weights_is_followed(versions):
    a, b = random(5, 70), random(70, 33)
    model = model_of("MatMul", a, b)
    for version in versions:
        b[7, 7] += 5
        assert_close(model(a, b, version=version)[0], a.astype(float) @ b)


def test_views_need_no_copy_by_the_caller():
    a, b = random(70, 10).T[::-2], random(33, 140).T[::2]
    assert_close(model_of("MatMul", a, b)(a, b)[0], a.astype(float) @ b)


def test_convolutions():
    image, dense, depthwise = random(2, 9, 9, 5), random(3, 3, 5, 7), random(3, 3, 5, 1)
    taps = windows(image, 3, 2)
    assert_close(
        model_of("Conv{window={strides=[2,2]}}", image, dense)(image, dense)[0],
        np.einsum("nhwcij,ijcf->nhwf", taps, dense),
    )
    assert_close(
        model_of("Conv{Depthwise window={strides=[2,2]}}", image, depthwise)(image, depthwise)[0],
        np.einsum("nhwcij,ijc->nhwc", taps, depthwise[..., 0]),
    )


def test_pool_and_softmax():
    image = random(2, 8, 8, 19)
    [pooled] = model_of("Pool{size=[2,2] window={strides=[2,2]}}", image)(image)
    assert_close(pooled, windows(image, 2, 2).max(axis=(-2, -1)))
    powers = np.exp(image.astype(float))
    assert_close(model_of("Softmax", image)(image)[0], powers / powers.sum(axis=-1, keepdims=True))


def test_bad_input_is_a_value_error():
    a, b = random(2, 3), random(3, 5)
    for arrays in ((a,), (a, a), (a.astype(np.int32), b)):
        with pytest.raises(ValueError, match="nput"):
            model_of("MatMul", a, b)(*arrays)
    with pytest.raises(ValueError, match=r"Line 4 .* no operation 'Magic'"):
        model_of("Magic", a)
