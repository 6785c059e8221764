"""What the commands accept as a model and its inputs, and what they say of the rest."""

import shutil
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf

from zentf._cli.request import Request
from zentf._cli.runner import Runner
from zentf._failure import Failure

GOOD = {
    "ids": np.ones((2, 6), int),
    "mask": np.ones((2, 6), int),
    "volume": np.ones((2, 4, 3, 3, 2)),
}


def loaded(model, **options):
    runner = Runner()
    runner.load(Request(model, **options))
    return runner


def refusal(model, named=None, **options):
    """Return the message, which must be one short line that starts with the path at fault."""
    with pytest.raises(Failure) as failure:
        loaded(model, **options)
    message = str(failure.value)
    assert message.startswith(f"{named or model}: ")
    assert "\n" not in message
    assert len(message) < 600
    return message


def cut_short(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def saved_function(path, function, *specs):
    module = tf.Module()
    module.call = tf.function(function, specs, autograph=False)
    tf.saved_model.save(module, str(path), module.call)
    return path


def saved_graphs(path, tag_sets, as_text=False):
    """A SavedModel whose nth graph returns n, counted from 1."""
    v1 = tf.compat.v1
    builder = v1.saved_model.Builder(str(path))
    with tf.Graph().as_default(), v1.Session() as session:
        x, one = v1.placeholder(tf.float32, [None]), tf.Variable(1.0)
        session.run(one.initializer)
        for n, tags in enumerate(tag_sets, 1):
            signature = v1.saved_model.predict_signature_def({"x": x}, {"y": x * 0 + one * n})
            if n == 1:
                builder.add_meta_graph_and_variables(session, tags, {"predict": signature})
            else:
                builder.add_meta_graph(tags, {"predict": signature})
    builder.save(as_text)
    return path


def test_every_format_gives_the_same_outputs(files, tmp_path):
    np.savez(tmp_path / "inputs.npz", **GOOD)
    shouting = shutil.copy(files.h5, tmp_path / "MODEL.H5")
    expected = keras.saving.load_model(files.keras)(list(GOOD.values()))
    with zipfile.ZipFile(files.keras) as archive:
        archive.extractall(by_hand := tmp_path / "folder.keras")
    (by_hand / "README.md").write_text("As on a model hub.")
    for model in (files.saved, files.keras, shouting, files.unzipped, by_hand):
        [output] = loaded(model, inputs=tmp_path / "inputs.npz").outputs()
        np.testing.assert_allclose(output, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("tag_sets", "chosen"),
    [
        ([["train"]], 1),
        ([["serve"], ["train"]], 1),
        ([["train"], ["eval"], ["serve"]], 3),
        ([["train"], ["serve", "cpu"]], 2),
        ([["serve", "gpu"], ["serve"]], 2),
    ],
    ids=str,
)
def test_the_serving_graph_is_chosen(tmp_path, tag_sets, chosen):
    assert loaded(saved_graphs(tmp_path, tag_sets)).outputs() == [chosen]


def test_the_serving_graph_is_chosen_from_text(tmp_path):
    assert loaded(saved_graphs(tmp_path, [["train"], ["serve"]], as_text=True)).outputs() == [2]


@pytest.mark.parametrize(
    ("tag_sets", "listed"),
    [
        ([["train"], ["eval"]], "tags [train], [eval];"),
        ([["serve", "gpu"], ["serve", "tpu"]], "tags [gpu, serve], [serve, tpu];"),
    ],
)
def test_graphs_with_none_to_choose(tmp_path, tag_sets, listed):
    message = refusal(saved_graphs(tmp_path, tag_sets))
    assert listed in message
    assert "damaged" not in message


def test_a_saved_model_beside_a_configuration(files, tmp_path):
    model = shutil.copytree(files.saved, tmp_path / "model")
    (model / "config.json").write_text("{}")
    assert loaded(model, signature="serve").outputs()[0].shape == (1, 32)


def test_made_up_ids_span_their_table_and_masks_are_ones(files):
    arrays = loaded(files.saved, batch=200).lifelike_inputs()
    assert set(arrays["ids"].ravel()) == set(range(50))
    assert set(arrays["mask"].ravel()) == {1}


def test_made_up_ids_fit_the_smallest_of_their_tables(tmp_path):
    def look_up(ids):
        return tf.gather(tf.range(90.0), ids) + tf.gather(tf.range(7.0), ids)

    model = saved_function(tmp_path, look_up, tf.TensorSpec([200], tf.int64))
    assert set(loaded(model).lifelike_inputs()["ids"]) == set(range(7))


def test_a_sequential_model_and_an_unnamed_shape(tmp_path):
    keras.Sequential([keras.Input((None, 3)), keras.layers.Dense(2)]).save(tmp_path / "m.keras")
    assert loaded(tmp_path / "m.keras", shapes={"": (4, 5, 3)}).outputs()[0].shape == (4, 5, 2)


@pytest.mark.parametrize("command", ["explain", "bench"])
@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("missing [é].keras", None, "no such file"),
        ("empty.keras", b"", "is empty"),
        ("empty.h5", b"", "is empty"),
        ("text.keras", b"hello", "not a .keras file"),
        ("text.h5", b"hello", "not an HDF5 file"),
        ("model.tflite", b"hello", "not a SavedModel folder"),
        ("saved_model.pb", b"hello", "give the SavedModel's folder"),
        ("", None, "has no saved_model.pb"),
    ],
)
def test_a_file_that_is_no_model(zentf, tmp_path, command, name, contents, cause):
    path = tmp_path / name
    if contents is not None:
        path.write_bytes(contents)
    result = zentf(command, path, "--json")
    assert (result.status, result.out) == (2, "")
    [line] = result.err.splitlines()
    assert line.startswith(f"zentf: {path}: ")
    assert cause in line


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--shape", "ids=1,x"], "--shape ids=1,x: expected whole numbers"),
        (["--shape", "ids=-1,6"], "expected whole numbers"),
        (["--shape", "ids=" + "9" * 5000], "a size is too large"),
        (["--tolerance", "inf"], "--tolerance inf: expected a finite number"),
        (["--signature", "serve"], "this model has none"),
        (["--inputs", "missing.npz"], "missing.npz: no such file"),
        (["--inputs", "README.md"], "README.md: the file is cut short, or is not a .npz file"),
        (["--inputs", "x.npz", "--batch", "2"], "leave out --batch"),
        (["--chart", "chart.txt"], "chart.txt: a chart's name must end in"),
        (["--chart", "missing/chart.png"], "missing/chart.png: no such folder"),
        (["--threads", "1,,2"], "--threads 1,,2: expected positive whole numbers"),
        (["--threads", "2000"], "--threads 2000: this process may use"),
        (["--callers", "0"], "--callers 0: expected positive whole numbers"),
        (["--callers", "9" * 5000], "expected positive whole numbers"),
        (["--callers", "4097"], "at most 4096"),
        (["--topology", "12"], "--topology 12: expected CLUSTERSxCORES"),
        (["--topology", "0x8"], "expected CLUSTERSxCORES"),
        (["--topology", "33x32"], "at most 1024 cores"),
    ],
)
def test_a_bad_option(zentf, files, options, cause):
    result = zentf("explain" if "--topology" in options else "bench", files.keras, *options)
    [line] = result.err.splitlines()
    assert result.status == 2
    assert cause in line


def test_a_chart_that_cannot_be_written_is_refused_before_the_timing(zentf, files, tmp_path):
    (chart := tmp_path / "folder.png").mkdir()
    result = zentf("bench", files.keras, "--chart", chart)
    assert (result.status, result.out) == (2, "")
    assert result.err == f"zentf: {chart}: a file cannot be written there\n"


@pytest.mark.parametrize(
    "part",
    ["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"],
)
def test_a_truncated_saved_model(files, tmp_path, part):
    model = shutil.copytree(files.saved, tmp_path / "model")
    cut_short(model / part)
    assert "cut short" in refusal(model)


@pytest.mark.parametrize("kind", ["keras", "h5"])
def test_a_truncated_keras_file(files, tmp_path, kind):
    model = tmp_path / f"model.{kind}"
    shutil.copy(getattr(files, kind), model)
    cut_short(model)
    assert "cut short" in refusal(model)


@pytest.mark.parametrize("part", ["config.json", "model.weights.h5"])
def test_a_keras_folder_that_is_not_whole(files, tmp_path, part):
    model = shutil.copytree(files.unzipped, tmp_path / "model")
    assert "give the Keras model's folder" in refusal(model / part)
    cut_short(model / part)
    assert "cut short" in refusal(model)
    (model / part).unlink()
    assert f"{part}: no such file" in refusal(model)


def test_a_keras_folder_has_no_signature(files):
    assert "this model has none" in refusal(files.unzipped, signature="serve")


def test_archives_that_hold_something_else(tmp_path):
    with zipfile.ZipFile(tmp_path / "other.keras", "w") as archive:
        archive.writestr("notes.txt", "hello")
    assert "config.json" in refusal(tmp_path / "other.keras")
    keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)]).save_weights(
        tmp_path / "m.weights.h5"
    )
    assert "only weights" in refusal(tmp_path / "m.weights.h5")
    tf.saved_model.save(tf.Module(), str(tmp_path / "bare"))
    assert "has no signature" in refusal(tmp_path / "bare")


@pytest.mark.parametrize(
    ("name", "options"), [("model.keras", {}), ("model.h5", {}), ("model", {"zipped": False})]
)
def test_code_in_a_keras_model_is_never_run(tmp_path, name, options):
    class Doubler(keras.Layer):
        def call(self, x):
            return 2 * x

    for layer, cause in (
        (keras.layers.Lambda(lambda x: 2 * x), "safe mode"),
        (Doubler(name="custom"), "Doubler"),
    ):
        path = tmp_path / f"{layer.name}_{name}"
        keras.Sequential([keras.Input((3,)), layer]).save(path, **options)
        assert cause in refusal(path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"extra": np.ones(1)}, "but the model takes ['ids', 'mask', 'volume']"),
        ({"ids": np.ones((2, 7), int)}, "'ids' must have shape (None, 6), not (2, 7)"),
        ({"ids": np.full((2, 6), 0.5)}, "'ids' must be int32"),
        ({"ids": np.full((2, 6), 2**40)}, "'ids' must be int32"),
        ({"ids": np.full((2, 6), "a")}, "'ids' must be int32"),
        ({"volume": GOOD["volume"] * 1j}, "'volume' must be float32"),
        ({"ids": np.full((2, 6), None)}, "never unpickled"),
        ({"ids": np.full((2, 6), 50)}, "[0, 50)"),
        ({"ids": np.ones((3, 6), int)}, "the model fails on ids (3, 6)"),
    ],
)
def test_inputs_that_do_not_fit(files, tmp_path, change, cause):
    path = tmp_path / "inputs.npz"
    np.savez(path, **(GOOD | change))
    assert cause in refusal(files.saved, path, inputs=path)


def test_shapes_that_do_not_fit(files):
    assert "no input named 'image'" in refusal(files.keras, shapes={"image": (1, 6)})
    assert "needs an input's name" in refusal(files.keras, shapes={"": (1, 6)})
    assert "must have shape (None, 6)" in refusal(files.keras, shapes={"ids": (1, 5)})
    assert "fails on ids (2, 6), mask (1, 6)" in refusal(files.keras, shapes={"ids": (2, 6)})


def test_inputs_that_cannot_be_made_up(tmp_path):
    fixed = saved_function(tmp_path / "fixed", lambda x: -x, tf.TensorSpec([1, 4]))
    assert "--batch 8 does not fit" in refusal(fixed, batch=8)
    open_rank = saved_function(tmp_path / "open", lambda x: -x, tf.TensorSpec(None))
    assert "give --shape x=" in refusal(open_rank)
    text = saved_function(tmp_path / "text", lambda x: x + x, tf.TensorSpec([None], tf.string))
    assert "give --inputs" in refusal(text)
    np.savez(tmp_path / "words.npz", np.array(["é"]))
    assert loaded(text, inputs=tmp_path / "words.npz").outputs()[0] == ["éé".encode()]


def test_strings_are_saved_as_bytes_or_text_and_never_unpickled(tmp_path):
    model = saved_function(tmp_path / "model", tf.strings.length, tf.TensorSpec([None], tf.string))
    inputs = tmp_path / "inputs.npz"
    np.savez(inputs, words=np.array(["thé"], object))
    assert "dtype=bytes" in refusal(model, inputs, inputs=inputs)
    for words in (np.array(["thé"], dtype=str), np.array(["thé".encode()], dtype=bytes)):
        np.savez(inputs, words=words)
        assert loaded(model, inputs=inputs).outputs() == [4]


def test_what_keras_cannot_load_gets_its_whole_reason(files, tmp_path):
    folder = shutil.copytree(files.unzipped, tmp_path / "model")
    config = folder / "config.json"
    config.write_text(
        config.read_text().replace('"units": 32', '"units": 32, "from_the_future": 1')
    )
    message = refusal(folder)
    assert "from_the_future" in message
    assert "damaged" not in message
