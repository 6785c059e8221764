import contextlib
import sys
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.support.graphs import random
from zentf._cli import export, tune
from zentf._cli.main import main
from zentf._cli.tune_runner import TuneRunner


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    """One model in each format, under a name that shells, globs and markup all trip on."""
    folder = tmp_path_factory.mktemp("cli") / "mes modèles [bold]"
    folder.mkdir()
    ids = keras.Input((6,), dtype="int32", name="ids")
    mask = keras.Input((6,), dtype="int32", name="mask")
    volume = keras.Input((None, 3, 3, 2), name="volume")
    words = keras.layers.Embedding(50, 16)(ids)
    words = keras.layers.GlobalAveragePooling1D()(words)
    shape = keras.layers.GlobalAveragePooling3D()(
        keras.layers.Conv3D(4, 2, dtype="float64")(volume)
    )
    joined = keras.layers.concatenate([words, shape, keras.layers.Dense(4)(mask)])
    output = keras.layers.Dense(32, activation="relu", name="head")(joined)
    model = keras.Model([ids, mask, volume], output)
    model.save(folder / "model.keras")
    model.save(folder / "model.h5")
    model.save(folder / "unzipped", zipped=False)
    save(model, folder / "saved", [tf.TensorSpec(x.shape, x.dtype, x.name) for x in model.inputs])
    return SimpleNamespace(
        keras=folder / "model.keras",
        h5=folder / "model.h5",
        unzipped=folder / "unzipped",
        saved=folder / "saved",
    )


def save(model, path, specs):
    # TensorFlow cannot write to a path with brackets either.
    plain = path.parents[1] / path.name
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serve", lambda *inputs: model(list(inputs)), specs)
    archive.write_out(str(plain), verbose=False)
    plain.rename(path)


@pytest.fixture
def dense_layer(tmp_path):
    """A SavedModel that is large enough to compress and counts its calls, and inputs for it."""
    module = tf.Module()
    module.w, module.calls = tf.Variable(random(256, 256)), tf.Variable(0.0)
    module.call = tf.function(
        lambda x: x @ module.w * module.calls.assign_add(1), [tf.TensorSpec([None, 256], name="x")]
    )
    tf.saved_model.save(module, str(tmp_path / "model"), module.call)
    np.savez(tmp_path / "inputs.npz", x=random(10, 256))
    return tmp_path / "model", "--inputs", tmp_path / "inputs.npz"


@pytest.fixture
def in_process(monkeypatch):
    """Let `tune` and `export` run their models in this process, which saves seconds for each."""

    def start(env):
        runner = TuneRunner()
        remote = SimpleNamespace(call=lambda method, *args: getattr(runner, method)(*args))
        return contextlib.nullcontext(remote)

    monkeypatch.setattr(tune, "start_tune_runner", start)
    monkeypatch.setattr(export, "start_runner", start)


@pytest.fixture
def zentf(monkeypatch, capsys):
    """Run the command, with this process as its parent process."""

    def run(*args):
        monkeypatch.setattr(sys, "argv", ["zentf", *map(str, args)])
        with pytest.raises(SystemExit) as ending:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=ending.value.code, out=out, err=err)

    return run
