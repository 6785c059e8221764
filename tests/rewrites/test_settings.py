"""The settings that steer the pass. Each is read once, so each case is a process."""

import json

import pytest
import tensorflow as tf

from tests.support import ROOT, run_snippet

# Runs one graph with a little of everything, and one large dense layer.
PROGRAM = """
    import json
    import numpy as np, tensorflow as tf
    from tests.support.graphs import random
    from tests.support.rewrites import ids, in_float64, observe, weight

    def model(x, tokens, table, filter, depthwise, w):
        x = tf.nn.relu(tf.nn.conv2d(x, filter, 1, "SAME"))
        x = tf.nn.max_pool2d(tf.nn.depthwise_conv2d(x, depthwise, [1] * 4, "SAME"), 2, 2, "SAME")
        x = tf.reshape(x, [2, 4, 8]) + tf.gather(table, tokens)
        x *= tf.math.rsqrt(tf.reduce_mean(x * x, -1, keepdims=True) + 1)
        x = tf.nn.softmax(tf.matmul(x, x, transpose_b=True)) @ x
        count = tf.shape(x)[0]
        body = lambda i, x: (i + 1, tf.tanh(x @ w))
        return tf.while_loop(lambda i, x: i < count, body, (0, x))[1]

    def describe(function, *args):
        outcome, exact = observe(function, *args), in_float64(function, *args).numpy()
        error = np.linalg.norm(outcome.outputs - exact) / np.linalg.norm(exact)
        return {
            "steps": outcome.steps, "regions": outcome.regions, "left": outcome.left,
            "ran": [kind for kind, _ in outcome.ran], "error": error,
            "type": str(outcome.outputs.dtype),
        }

    weights = weight(9, 8), weight(3, 3, 3, 8), weight(3, 3, 8, 1), weight(8, 8)
    small = describe(model, random(2, 4, 4, 3), ids(2, 4, below=9), *weights)
    print(json.dumps([small, describe(tf.matmul, random(2, 256), weight(256, 256))]))
"""


def run(folder, **settings):
    env = {"PYTHONPATH": str(ROOT), **settings}
    process = run_snippet(PROGRAM, env=env, cwd=folder)
    lines = [line for line in process.stderr.splitlines() if line.startswith("zentf")]
    return *json.loads(process.stdout), lines


def test_logs_dumps_and_compressed_weights(tmp_path):
    small, large, lines = run(
        tmp_path, ZENTF_LOG="info", ZENDNN_DUMP_GRAPH="1", ZENTF_WEIGHTS="int8"
    )
    assert small["steps"].keys() >= {"ConvChain", "Pool", "Embedding", "Norm", "Attention", "Loop"}
    assert (small["regions"], small["left"]) == (1, {})
    assert small["error"] < 1e-5, "small layers are not compressed"
    assert 1e-3 < large["error"] < 1.5e-2

    assert len([line for line in lines if " nodes into 1 region" in line]) == 2
    for stage, ours in (("before", False), ("after", True)):
        files = list(tmp_path.glob(f"zentf_graph_*_{stage}.pb"))
        graphs = [tf.compat.v1.GraphDef.FromString(file.read_bytes()) for file in files]
        assert [any(node.op == "_ZentfRegion" for node in g.node) for g in graphs] == [ours] * 2


def test_fusions_off(tmp_path):
    features = "norm,attention,epilogue,conv_chain,loop,weight_cache,bogus"
    small, large, lines = run(tmp_path, ZENTF_DISABLE=features)
    assert small["steps"].keys() == {
        "Conv", "Pool", "Embedding", "Elementwise", "Reduce", "MatMul", "Softmax",
    }  # fmt: skip
    assert "Weights" not in small["ran"]
    assert max(small["error"], large["error"]) < 1e-5
    assert len(lines) == 1
    assert "'bogus'" in lines[0] and "winograd" in lines[0]


def test_bfloat16_for_float32_models_and_families_off(tmp_path):
    small, large, lines = run(
        tmp_path, TF_ZENDNN_PLUGIN_BF16="1", ZENTF_DISABLE="conv,pool,softmax,embedding"
    )
    assert not small["steps"].keys() & {"Conv", "ConvChain", "Pool", "Embedding", "Attention"}
    assert "ZENTF_DISABLE" in small["left"]["Softmax"]
    assert small["error"] < 1e-2
    assert 1e-4 < large["error"] < 4e-3
    assert large["type"] == "float32"
    assert not lines
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(("form", "least", "most"), [("bf16", 1e-4, 4e-3), ("int4", 2e-2, 0.12)])
def test_other_compressed_weights(tmp_path, form, least, most):
    assert least < run(tmp_path, ZENTF_WEIGHTS=form)[1]["error"] < most


@pytest.mark.slow
def test_products_and_formulas_off(tmp_path):
    small, large, _ = run(tmp_path, ZENTF_DISABLE="matmul,elementwise")
    assert (large["regions"], "MatMul" in small["steps"]) == (0, False)
    assert small["error"] < 1e-5
