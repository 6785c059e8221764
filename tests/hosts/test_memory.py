"""Memory does not grow with shapes, threads or reloads. benchmarks/soak.py gives the figures."""

import gc
import itertools

import numpy as np
import tensorflow as tf

from tests.support import assert_close, kernel_calls, run_snippet
from tests.support.checks import peak_memory
from tests.support.graphs import as_graph, random
from tests.support.rewrites import weight
from zentf._cli.timing import memory_mb


def test_two_thousand_shapes():
    taps, w = weight(3, 3, 8, 32), weight(32, 256)

    def model(x):
        return tf.reduce_mean(tf.nn.relu(tf.nn.conv2d(x, taps, 1, "SAME")), [1, 2]) @ w

    image = random(1, 45, 45, 8)
    graph = as_graph(model, image, shapes=[[1, None, None, 8]])
    sizes = np.random.default_rng(0).permutation([*itertools.product(range(1, 46), repeat=2)])
    for height, width in [(45, 45), *sizes[:200]]:
        graph(image[:, :height, :width])
    with peak_memory() as peak, kernel_calls() as calls:
        for height, width in sizes[200:]:
            graph(image[:, :height, :width])
    assert calls["_ZentfConv"] == len(sizes) - 200
    # A packed copy of the weights for each shape would take 70, and its activations 120.
    assert peak.mebibytes < 32


def test_thirty_two_threads_share_one_packed_copy():
    run_snippet(
        """
        import threading
        from concurrent.futures import ThreadPoolExecutor
        import tensorflow as tf
        from tests.support import assert_close, kernel_calls
        from tests.support.checks import peak_memory
        from tests.support.graphs import as_graph

        w, x = tf.Variable(tf.ones((4096, 4096))), tf.ones((1, 4096))  # 64 MiB
        graph, start = as_graph(lambda x: x @ (w * 2), x), threading.Barrier(32)
        graph(x)

        def call(_):
            start.wait()
            assert_close(graph(x), x * 8192, 0)

        with peak_memory() as peak, kernel_calls() as calls, ThreadPoolExecutor(32) as callers:
            list(callers.map(call, range(32)))
        assert (calls["_ZentfMatMul"], calls["_ZentfElementwise"]) == (32, 0), calls
        # A copy for each would take 2,048. Each may have a few huge pages of scratch.
        assert peak.mebibytes < 32 * 8, peak
        """,
        env={"TF_NUM_INTEROP_THREADS": "32", "TF_NUM_INTRAOP_THREADS": "2"},
    )


def test_packed_weights_are_freed_with_their_model(tmp_path):
    # 36 MiB, which is too large for malloc to keep for later. Ones would be packed in half as much.
    module, x = tf.Module(), tf.ones((1, 3072))
    module.w = tf.Variable(tf.fill((3072, 3072), 257.0))
    module.serve = as_graph(lambda x: x @ module.w, x)
    tf.saved_model.save(module, str(tmp_path))

    def load_serve_and_drop():
        loaded = tf.saved_model.load(str(tmp_path))
        with kernel_calls() as calls:
            assert_close(loaded.serve(x), x * 3072 * 257, 0)
        assert calls["_ZentfMatMul"] == 1
        serving = memory_mb("VmRSS")
        del loaded
        gc.collect()
        return serving, memory_mb("VmRSS")

    serving, dropped = np.transpose([load_serve_and_drop() for _ in range(6)])
    assert dropped[-1] - dropped[1] < 36
    # Only the packed copy is sure to go: with oneDNN, TensorFlow pools the variable's memory.
    assert serving[-1] - dropped[-1] > 32
