"""Where regions end, and what is never taken."""

import importlib.util
import shutil

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf import config_pb2
from tensorflow.python.grappler import tf_optimizer

from tests.support import assert_close
from tests.support.frontends import each_keras
from tests.support.graphs import as_graph, random
from tests.support.rewrites import check, check_layer, ids, watch, weight

X = random(2, 5, 8)
CPU, GPU = (f"/job:localhost/replica:0/task:0/device:{kind}:0" for kind in ("CPU", "GPU"))


def test_fifty_small_layers_cost_tensorflow_one_op():
    def model(x, *weights):
        for w in weights:
            x = tf.tanh(x @ w) + x
        return x

    weights = [weight(16, 16, seed=seed) for seed in range(50)]
    check(model, random(1, 16), *weights, tolerance=1e-3).assert_fused(MatMul=50)


def test_a_side_check_cuts_nothing_and_still_fails():
    table, w = weight(9, 8), weight(8, 8)

    def model(tokens):
        tf.debugging.assert_less(tokens, 7, "too large")
        return tf.nn.softmax(tf.gather(table, tokens) @ w)

    good = ids(2, 5, below=7)
    check(model, good, expected=model(good)).assert_fused(Embedding=1, MatMul=1, Softmax=1)
    with pytest.raises(tf.errors.InvalidArgumentError, match="too large"):
        as_graph(model, good)(good * 0 + 8)


def test_unknown_ops_on_the_inputs_cut_nothing():
    def model(x, tokens, w):
        positions = tf.cast(tf.cumsum(tokens, 1), x.dtype)[..., None]
        hidden = tf.einsum("btc,cd->btd", x, w) + tf.one_hot(tokens, 8, dtype=x.dtype)
        return tf.einsum("btc,cd->btd", hidden * tf.atan(positions), w)

    outcome = check(
        model, X, ids(2, 5, below=8), weight(8, 8), shapes=[[None, None, 8], [None] * 2]
    )
    outcome.assert_fused(MatMul=2, Tally=1)


def test_shape_arithmetic_is_followed_across_a_cut():
    def model(x, w):
        hidden = tf.nn.relu(tf.tensordot(x, w, 1))
        bias = tf.atan(tf.cast(tf.shape(hidden), x.dtype))[1]
        return tf.tanh(tf.tensordot(hidden, w, 1) + bias)

    outcome = check(model, X, weight(8, 8), shapes=[[None, None, 8]])
    outcome.assert_fused(MatMul=2, Elementwise=1, regions=2)  # The cast is apart.


@each_keras
def test_an_op_that_we_lack_makes_one_cut(keras):
    layers = keras.layers
    inputs = keras.Input((6, 6, 3))
    skip = layers.Conv2D(4, 3, 1, "same", activation="relu")(inputs)
    x = layers.Lambda(lambda y: tf.math.bessel_i0e(y))(layers.Conv2D(4, 3, 1, "same")(skip))
    model = keras.Model(inputs, layers.Conv2D(2, 3, activation="relu")(layers.Add()([x, skip])))
    outcome = check_layer(model, random(2, 6, 6, 3))
    assert (outcome.steps["Conv"], outcome.regions) == (3, 2)
    assert list(outcome.left | outcome.others) == ["BesselI0e"]


def test_a_node_cut_off_from_what_it_must_see_loses_only_itself():
    def model(x, w):
        ones = tf.ones_like(x[..., 0])
        return (tf.atan(x @ w + ones[..., None]) + tf.cumsum(ones, 1)[..., None]) @ w

    outcome = check(model, X, weight(8, 8), shapes=[[None, None, 8]])
    assert (outcome.steps["MatMul"], outcome.left) == (2, {})


def test_control_edges_in_a_loop_run_once_an_iteration():
    counter, w = tf.Variable(0), weight(8, 8)

    def body(i, x):
        product = x @ w
        with tf.control_dependencies([product]):
            counter.assign_add(1)
        return i + 1, tf.nn.relu(product)

    def model(x):
        return tf.while_loop(lambda i, x: i < tf.shape(x)[0], body, (0, x))[1]

    expected = model(tf.constant(X))
    assert check(model, X, expected=expected).regions == 2
    assert counter.numpy() == 4


def test_xla_keeps_its_functions():
    w = weight(8, 8)
    compiled = tf.function(lambda x: tf.nn.relu(x @ w), jit_compile=True)
    check(compiled, X, expected=np.maximum(X @ w.numpy(), 0)).assert_untouched()


def dense_graph(relu_device=CPU, device=CPU):
    with tf.Graph().as_default() as graph, tf.device(device):
        x = tf.compat.v1.placeholder(tf.float32, [None, 8], name="x")
        biased = tf.nn.bias_add(x @ random(8, 4), random(4))
        with tf.device(relu_device):
            tf.nn.relu(biased, name="y")
    return graph.as_graph_def()


@pytest.fixture(autouse=True, scope="module")
def _grappler_under_another_name(tmp_path_factory):
    """The pass leaves alone what OptimizeGraph brings it, and knows that by its module's file."""
    copy = shutil.copy(tf_optimizer.tf_opt.__file__, tmp_path_factory.mktemp("grappler") / "x.so")
    spec = importlib.util.spec_from_file_location("copy._pywrap_tf_optimizer", copy)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tf_optimizer, "tf_opt", importlib.util.module_from_spec(spec))
        spec.loader.exec_module(tf_optimizer.tf_opt)
        yield


def optimise(graph_def):
    """Run our pass alone, with no device needed."""
    meta_graph = tf.compat.v1.MetaGraphDef(graph_def=graph_def)
    meta_graph.collection_def["train_op"].node_list.value.append("y")
    config = config_pb2.ConfigProto()
    config.graph_options.rewrite_options.optimizers.append("pruning")
    config.graph_options.rewrite_options.min_graph_nodes = -1
    return tf_optimizer.OptimizeGraph(config, meta_graph)


def ops_of(graph_def):
    return {node.op for node in graph_def.node} - {"Const", "Placeholder", "Identity"}


def test_no_fusion_reaches_a_gpu():
    assert ops_of(optimise(dense_graph())) == {"_ZentfRegion"}
    assert ops_of(optimise(dense_graph(GPU))) == {"_ZentfRegion", "Relu"}
    assert ops_of(optimise(dense_graph(GPU, GPU))) == {"MatMul", "BiasAdd", "Relu"}


def test_the_pass_leaves_its_own_output_alone():
    once = optimise(dense_graph())
    assert {node.name: node for node in optimise(once).node} == {
        node.name: node for node in once.node
    }


def test_a_failure_inside_the_pass_leaves_the_graph_with_one_warning(capfd):
    graph_def = dense_graph()
    # TensorFlow's optimisers accept this name, and our reader does not.
    graph_def.node[0].name = "x^"
    next(node for node in graph_def.node if node.op == "MatMul").input[0] = "x^"
    assert ops_of(optimise(graph_def)) == {"MatMul", "BiasAdd", "Relu"}
    lines = [line for line in capfd.readouterr().err.splitlines() if line.startswith("zentf")]
    assert len(lines) == 1
    assert "leaving a graph to TensorFlow" in lines[0]
    assert ops_of(optimise(dense_graph())) == {"_ZentfRegion"}


def test_an_unknown_fused_op_is_left():
    graph_def = dense_graph()
    product = next(node for node in graph_def.node if node.op == "MatMul")
    product.op = "_FusedMatMul"
    for name in set(product.attr) - {"T", "transpose_a", "transpose_b"}:
        del product.attr[name]
    product.attr["num_args"].i = 0
    product.attr["fused_ops"].list.s.append(b"Novelty")
    outcome = watch(lambda: "_FusedMatMul" in ops_of(optimise(graph_def)))
    assert outcome.outputs
    assert "Novelty" in outcome.left["_FusedMatMul"]


def test_what_we_do_not_know_of_a_node_survives():
    graph_def = dense_graph(GPU)
    graph_def.node[-1].attr["_future"].s = b"kept"
    graph_def.node[-1].experimental_debug_info.original_node_names.append("before")
    relu = next(node for node in optimise(graph_def).node if node.name == "y")
    assert relu.attr["_future"].s == b"kept"
    assert relu.experimental_debug_info.original_node_names == ["before"]


def test_a_loaded_model(tmp_path):
    module = tf.Module()
    module.w = weight(8, 8)
    module.f = as_graph(lambda x: tf.nn.relu(tf.tensordot(x, module.w, 1) + 1), X, shapes="batch")
    tf.saved_model.save(module, str(tmp_path))
    loaded = tf.saved_model.load(str(tmp_path))
    outcome = watch(lambda: loaded.f(X))
    outcome.assert_fused(MatMul=1)
    assert_close(outcome.outputs, np.maximum(X @ module.w.numpy() + 1, 0))
