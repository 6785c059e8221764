"""Write the fuzzers' seeds into a folder.

pass/ gets small graphs as Grappler hands them to the plugin. model/ gets the same models exported:
each file without its checksum, and each graph alone.
"""

import contextlib
import os
import sys
import tempfile
from pathlib import Path

os.environ["ZENDNN_DUMP_GRAPH"] = "1"

import keras
import numpy as np
import tensorflow as tf
from keras import layers

import zentf
from tests.export.files import take_apart

IMAGE, SEQUENCE, ROWS, IDS = [None, 6, 6, 2], [None, None, 4], [None, 4], [None, 3]


def weight(*shape):
    return tf.Variable(tf.ones(shape))


def stack(*parts):
    return keras.Sequential(list(parts))


def cases():
    """Yield each function with the shape of its argument."""
    w, v, table, kernel = weight(4, 4), weight(4), weight(5, 4), weight(3, 3, 2, 2)
    attention, gate = layers.MultiHeadAttention(2, 2), layers.Conv2D(2, 1, activation="sigmoid")
    grouped = layers.GroupQueryAttention(2, 2, 1)

    def ids(x):
        return tf.cast(x, tf.int32)

    def decode(x):
        keys = tf.concat([x, x @ w], 1)
        scores = tf.where(x[..., :1] > 0, tf.matmul(x @ w, keys, transpose_b=True) * 0.5, -1e9)
        return tf.nn.softmax(scores) @ keys

    def pieces(x):
        a, b = tf.split(x @ w, 2, -1)
        return tf.stack(tf.unstack(tf.sigmoid(a) * b, axis=1), 1)[::-1, None, 1:]

    def moved(x):
        y = tf.tile(tf.squeeze(tf.expand_dims(x @ w, 1), 1), [2, 1])
        y = tf.slice(tf.reverse(tf.transpose(y), [0]), [1, 0], [2, -1])
        return tf.broadcast_to(y, tf.shape(y)) + tf.fill(tf.shape(y), 2.0) + tf.zeros_like(y)

    def sparse(x):
        bags = tf.sparse.from_dense(tf.cast(x, tf.int64))
        return tf.nn.safe_embedding_lookup_sparse(table, bags, combiner="sqrtn")

    def nested(x):
        def inner(y):
            return tf.while_loop(lambda *_: True, lambda z: [z @ w], [y], maximum_iterations=2)

        return tf.while_loop(lambda y: tf.reduce_max(y) < 0, inner, [x])

    def update(x):
        with tf.control_dependencies([v.assign_add(tf.reduce_mean(x @ w, 0))]):
            return x @ w + v

    def batch_norm(x):
        y = tf.nn.conv2d(x, kernel, 2, [[0, 0], [1, 0], [0, 2], [0, 0]])
        return tf.compat.v1.nn.fused_batch_norm(y, *[v[:2]] * 4, is_training=False)[0]

    yield stack(layers.Dense(4, "gelu"), layers.Dense(2, "softmax")), ROWS
    yield stack(layers.Dense(4, "swish"), layers.LayerNormalization()), SEQUENCE
    yield stack(layers.Dense(4, "relu", dtype="mixed_bfloat16"), layers.Dense(2)), ROWS
    yield stack(layers.Conv1D(2, 2), layers.PReLU(shared_axes=[1]), layers.MaxPool1D()), SEQUENCE
    yield stack(layers.ZeroPadding2D(), layers.Conv2D(2, 3), layers.BatchNormalization()), IMAGE
    yield stack(layers.Conv2D(4, 1), layers.SeparableConv2D(2, 3), layers.AvgPool2D(2)), IMAGE
    yield stack(layers.Conv2DTranspose(2, 2, 2), layers.GlobalAvgPool2D()), IMAGE
    yield (
        stack(layers.Conv2DTranspose(2, 3), layers.DepthwiseConv2D(2), layers.GlobalAvgPool2D()),
        IMAGE,
    )
    yield stack(layers.UpSampling2D(interpolation="bilinear"), layers.Conv2D(1, 1)), IMAGE
    yield lambda x: tf.nn.max_pool2d(tf.concat([x, gate(x)], 3), 2, 1, "SAME"), IMAGE
    yield stack(layers.Embedding(5, 4), layers.GlobalAvgPool1D(), layers.Dense(2)), IDS
    yield layers.SimpleRNN(2, return_sequences=True), SEQUENCE
    yield stack(layers.Masking(), layers.GRU(2, go_backwards=True)), SEQUENCE
    yield lambda x: attention(x, x, use_causal_mask=True), SEQUENCE
    yield lambda x: grouped(x, x), SEQUENCE
    yield lambda x: tf.nn.conv2d(x * gate(x), kernel, 1, "SAME", dilations=2), IMAGE
    yield (
        lambda x: tf.nn.conv2d(
            tf.nn.relu6(tf.concat(tf.split(x, 2, 3)[::-1], 3)), kernel, 1, "SAME"
        ),
        IMAGE,
    )
    yield lambda x: tf.tensordot(x, w, 1) + tf.einsum("abc,dc->abd", x, w) + x, SEQUENCE
    yield lambda x: x * tf.math.rsqrt(tf.reduce_mean(x * x, -1, True) + 1e-6) * v @ w, ROWS
    yield lambda x: tf.stack([tf.gather(t, ids(x)[:, 0]) for t in (table, w)], 1), IDS
    yield lambda x: tf.sparse.segment_mean(table, ids(x)[0], [0, 0, 1]), IDS
    yield lambda x: tf.cond(x[0, 0] > 0, lambda: x @ w, lambda: tf.nn.leaky_relu(x @ w + v)), ROWS
    yield from [(decode, SEQUENCE), (pieces, ROWS), (moved, ROWS), (sparse, IDS)]
    yield from [(nested, ROWS), (update, ROWS), (batch_norm, IMAGE)]


def run_session():
    """A graph with feeds and fetches, and with constants that TensorFlow's own fusions take."""
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder(tf.float32, IMAGE, "feed")
        y = tf.nn.bias_add(tf.nn.conv2d(x, tf.ones([1, 1, 2, 2]), 1, "SAME"), [1.0, 2.0])
        y = tf.nn.relu(y, name="fetch_image")
        z = tf.nn.bias_add(tf.reshape(y, [-1, 2]) @ tf.ones([2, 2]), [1.0, 2.0])
        session.run([y, tf.nn.elu(z, name="fetch_rows")], {x: np.ones([1, *IMAGE[1:]])})


def shrink(message):
    """Drop what the pass does not read, and shorten the names."""
    nodes = tf.compat.v1.GraphDef.FromString(message).node
    names = {n.name: n.name if n.name.startswith("fe") else f"n{i}" for i, n in enumerate(nodes)}
    for node in nodes:
        node.name = names[node.name]
        node.ClearField("experimental_debug_info")
        node.ClearField("experimental_type")
        for i, source in enumerate(node.input):
            name = source.lstrip("^").split(":")[0]
            node.input[i] = source.replace(name, names[name], 1)
    return tf.compat.v1.GraphDef(node=nodes).SerializeToString(deterministic=True)


def main(folder):
    with tempfile.TemporaryDirectory() as dumps:
        os.chdir(dumps)
        for number, (function, shape) in enumerate(cases()):
            x = tf.ones([size or 4 for size in shape])
            function(x)  # Keras makes its variables.
            tf.function(function, input_signature=[tf.TensorSpec(shape)], autograph=False)(x)
            with contextlib.suppress(ValueError):  # It has an op that only TensorFlow can run.
                zentf.export(function, f"{number}.zentf", tf.TensorSpec(shape))
        run_session()
        seeds = [shrink(path.read_bytes()) for path in sorted(Path().glob("*_before.pb"))]
        files = sorted(Path().glob("*.zentf"))
        models = [x for f in files for x in (f.read_bytes()[:-8], take_apart(f)[1]["graph/0"])]
    if not seeds:
        sys.exit("The plugin rewrote no graph. See `zentf doctor`.")
    for fuzzer, inputs in (("pass", seeds), ("model", models)):
        (folder / fuzzer).mkdir(parents=True)
        for number, seed in enumerate(inputs):
            (folder / fuzzer / str(number)).write_bytes(seed)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
