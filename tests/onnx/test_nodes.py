"""ONNX's own tests of single nodes. Each that ONNX Runtime passes must pass with us."""

import copy
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

from tests.onnx.common import REGION, counting, ours, stock

LEAST_ON_OUR_KERNELS = 250


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def run(session, case, constants=()):
    for inputs, outputs in case.data_sets:
        names = [each.name for each in case.model.graph.input]
        feeds = dict(zip(names, map(as_array, inputs), strict=True))
        got = session.run(None, {name: x for name, x in feeds.items() if name not in constants})
        Runner.assert_similar_outputs(list(map(as_array, outputs)), got, case.rtol, case.atol)


def passes(case, model, constants=()):
    try:
        run(stock(model, optimise=True), case, constants)
    except Exception:
        return False
    return True


@pytest.fixture(scope="module")
def cases():
    """Those that ONNX Runtime passes. The ones that draw random numbers do so only by luck."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        every = load_model_tests(kind="node")
    return [case for case in every if "bernoulli" not in case.name and passes(case, case.model)]


def count_ours(cases, session_of):
    """Assert that all pass, and return how many ran on our kernels."""
    failures, reached = {}, 0
    for case in cases:
        try:
            with counting() as calls:
                run(*session_of(case))
        except Exception as error:
            failures[case.name] = str(error)[:400]
        reached += calls[REGION] > 0
    assert not failures, "\n".join(f"{name}: {error}" for name, error in failures.items())
    print(f"{reached} of {len(cases)} ran on our kernels")
    return reached


def as_exported(case):
    """As files have it: its small integers are constants, and its first size is open."""
    model, constants = copy.deepcopy(case.model), set()
    for declared, value in list(zip(model.graph.input, case.data_sets[0][0], strict=True))[1:]:
        array = as_array(value)
        is_small = isinstance(array, np.ndarray) and array.ndim <= 1 and array.dtype.kind in "iubf"
        if is_small and len(case.data_sets) == 1:
            constants.add(declared.name)
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, declared.name))
    inputs = [each for each in model.graph.input if each.name not in constants]
    for each in inputs:
        if len(dims := each.type.tensor_type.shape.dim) > 1:
            dims[0].dim_param = "n"
    model.graph.ClearField("input")
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 4)
    return model, constants


def test_with_default_settings(cases):
    reached = count_ours(cases, lambda case: (ours(case.model, take_all=False), case))
    assert reached >= LEAST_ON_OUR_KERNELS


def test_when_every_piece_is_taken(cases):
    assert count_ours(cases, lambda case: (ours(case.model), case)) >= 2 * LEAST_ON_OUR_KERNELS


def test_with_constant_parameters_and_an_open_size(cases):
    def session_of(case):
        model, constants = as_exported(case)
        return ours(model), case, constants

    def stock_passes(case):
        model, constants = as_exported(case)
        return passes(case, model, constants)

    assert count_ours(list(filter(stock_passes, cases)), session_of) >= 2 * LEAST_ON_OUR_KERNELS
