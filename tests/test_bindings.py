"""The kernels on NumPy arrays, through the pybind11 module."""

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


def test_the_module_chooses_the_plugins_instruction_set():
    assert f"Instruction set: {_zentf.isa()}\n" in zentf.show_config()


@pytest.mark.parametrize("threads", [1, 3])
def test_matmul(threads):
    a, b = random(130, 70), random(90, 70)
    before = _zentf.kernel_calls()["_ZentfMatMul"]
    assert_close(_zentf.matmul(transpose_b=True)(a, b, threads=threads), a.astype(float) @ b.T)
    assert _zentf.kernel_calls()["_ZentfMatMul"] == before + 1


def test_prepacked_weights_are_a_copy():
    a, b = random(5, 70), random(70, 33)
    kernel, expected = _zentf.matmul(b), a.astype(float) @ b
    b[:] = 0
    for _ in range(2):
        assert_close(kernel(a), expected)


def test_convolutions():
    image, dense, depthwise = random(2, 9, 9, 5), random(3, 3, 5, 7), random(3, 3, 5, 1)
    taps = windows(image, 3, 2)
    assert_close(
        _zentf.conv(dense, stride=2, same=False)(image), np.einsum("nhwcij,ijcf->nhwf", taps, dense)
    )
    assert_close(
        _zentf.conv(stride=2, same=False, depthwise=True)(image, depthwise),
        np.einsum("nhwcij,ijc->nhwc", taps, depthwise[..., 0]),
    )


def test_pool_and_softmax():
    image = random(2, 8, 8, 19)
    assert_close(_zentf.pool(2, stride=2)(image), windows(image, 2, 2).max(axis=(-2, -1)))
    powers = np.exp(image.astype(float))
    assert_close(_zentf.softmax()(image), powers / powers.sum(axis=-1, keepdims=True))


def test_bad_input_is_a_value_error():
    with pytest.raises(ValueError, match=r"2, ?3.*4, ?5"):
        _zentf.matmul()(random(2, 3), random(4, 5))
    with pytest.raises(ValueError, match="expected 2 arrays, not 1"):
        _zentf.matmul()(random(2, 3))
