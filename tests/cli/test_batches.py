"""How a file of examples is cut into calls."""

import tracemalloc
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest

from zentf._arrays import Spec
from zentf._cli import batches
from zentf._failure import Failure

X = np.arange(10.0).reshape(5, 2)


def model(dtype=np.float32, **shapes):
    specs = {name: Spec(shape, np.dtype(dtype)) for name, shape in shapes.items()}
    return SimpleNamespace(specs=specs, resolve=lambda names: {name: name for name in names})


@pytest.fixture
def path(tmp_path):
    return tmp_path / "examples.npz"


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("x", [X, np.asfortranarray(X), X.astype(">i2")], ids=["C", "F", "big"])
def test_inputs_without_a_batch_axis_go_whole_into_each_call(path, save, x):
    save(path, x=x, gain=3, table=[1, 2])
    cut = list(batches.Examples(path, model(x=(None, 2), gain=(), table=(2,))).batches(2))
    assert [(each.rows, each.examples) for each in cut] == [(2, 2), (2, 2), (1, 1)]
    np.testing.assert_array_equal(np.concatenate([each.arrays["x"] for each in cut]), X)
    for arrays, _, _ in cut:
        assert (arrays["x"].dtype, arrays["gain"], [*arrays["table"]]) == (np.float32, 3, [1, 2])


def test_a_fixed_batch_is_filled_with_its_own_examples(path):
    np.savez(path, x=X, weight=X[:, 0])
    _, last = batches.Examples(path, model(x=(3, 2), weight=(None,))).batches(3)
    assert (last.rows, last.examples, [*last.arrays["weight"]]) == (3, 2, [6, 8, 6])
    np.testing.assert_array_equal(last.arrays["x"], X[[3, 4, 3]])
    with pytest.raises(Failure, match="give --batch 3"):
        batches.as_one_call(path, model(x=(3, 2), weight=(None,)))


def test_text(path):
    np.savez(path, ["a", "thé", ""])
    cut = batches.Examples(path, model(object, words=(None,))).batches(2)
    assert [[*each.arrays["words"]] for each in cut] == [[b"a", "thé".encode()], [b""]]


def test_a_large_file_is_never_in_memory(path):
    np.savez(path, x=np.zeros((1000, 1000)))
    tracemalloc.start()
    try:
        count = sum(x.examples for x in batches.Examples(path, model(x=None)).batches(10))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert count == 1000 and peak < path.stat().st_size / 8


@pytest.mark.parametrize(
    ("arrays", "shapes", "cause"),
    [
        ({"x": X, "y": X[:4]}, {"x": None, "y": None}, "'x' has 5, 'y' has 4"),
        ({"x": X}, {"x": (3, 2)}, "fixed batch size of 3, so it cannot take batches of 2"),
        ({"x": X}, {"x": (5, 2)}, "fixed batch size of 5"),
        ({"x": X}, {"x": (None, 3)}, "must have shape (None, 3), not (5, 2)"),
        ({"x": X[:0]}, {"x": (None, 2)}, "holds no examples"),
        ({"x": 1}, {"x": ()}, "leave out --batch"),
        ({"x": X.astype(object)}, {"x": None}, "never unpickled"),
        ({}, {"x": None}, "it holds []"),
    ],
)
def test_a_file_that_cannot_be_cut(path, arrays, shapes, cause):
    np.savez(path, **arrays)
    with pytest.raises(Failure) as failure:
        list(batches.Examples(path, model(**shapes)).batches(2))
    assert str(failure.value).startswith(f"{path}: ") and cause in str(failure.value)


@pytest.mark.parametrize(("kept", "cause"), [(-8, "cut short"), (3, "not a NumPy array")])
def test_a_damaged_array(path, kept, cause):
    np.save(whole := path.with_suffix(".npy"), X)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("x.npy", whole.read_bytes()[:kept])
    with pytest.raises(Failure, match=cause):
        list(batches.Examples(path, model(x=None)).batches(2))


@pytest.mark.parametrize(
    ("lengths", "first_axis", "example", "calls"),
    [
        ((20, 20), None, {}, [16, 4]),
        ((20, 20), None, {"x": np.zeros(8)}, [8, 8, 4]),
        ((20, 20), 12, {}, [12, 12]),
        ((12, 12), 12, {}, [12]),
        ((20, 30), None, {}, [20]),
    ],
)
def test_the_size_of_calibration_calls(path, lengths, first_axis, example, calls):
    np.savez(path, x=np.zeros(lengths[0]), y=np.zeros(lengths[1]))
    cut = batches.for_calibration(path, model(x=(first_axis,), y=(first_axis,)), example)
    assert [len(arrays["x"]) for arrays in cut] == calls
