"""Export a Wide & Deep click model for the C, C++ and Java examples to serve.

FOLDER gets saved_model/ for TensorFlow, model.zentf for hosts without it, a batch of requests
(numbers.txt and ids.txt, one request on each line), and scores.txt with
 the answers that Python gives without the plugin.
"""

import argparse
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import zentf

NUMBERS, FIELDS, VOCABULARY, BATCH = 13, 26, 50_000, 64


def wide_and_deep() -> keras.Model:
    numbers = keras.Input((NUMBERS,), name="numbers")
    ids = keras.Input((FIELDS,), dtype="int32", name="ids")
    wide = keras.ops.sum(keras.layers.Embedding(VOCABULARY, 1)(ids), axis=1)
    embedded = keras.layers.Flatten()(keras.layers.Embedding(VOCABULARY, 16)(ids))
    deep = keras.layers.Concatenate()([numbers, embedded])
    for width in (1024, 512, 256):
        deep = keras.layers.Dense(width, activation="relu")(deep)
    return keras.Model([numbers, ids], keras.ops.sigmoid(wide + keras.layers.Dense(1)(deep)))


def export(folder: Path) -> None:
    keras.utils.set_random_seed(0)
    model = wide_and_deep()
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint(
        "serve",
        lambda numbers, ids: {"scores": model([numbers, ids])},
        [tf.TensorSpec(each.shape, each.dtype, each.name) for each in model.inputs],
    )
    archive.write_out(str(folder / "saved_model"))
    zentf.export(model, folder / "model.zentf")

    generator = np.random.default_rng(0)
    numbers = 5 * generator.standard_normal((BATCH, NUMBERS), np.float32)
    ids = generator.integers(VOCABULARY, size=(BATCH, FIELDS), dtype=np.int32)
    np.savetxt(folder / "numbers.txt", numbers, "%.9g")
    np.savetxt(folder / "ids.txt", ids, "%d")
    np.savetxt(folder / "scores.txt", model([numbers, ids]), "%.9g")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    export(parser.parse_args().folder)
