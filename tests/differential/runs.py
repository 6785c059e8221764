"""The ways to run a program as a graph."""

import random
import tempfile
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

import zentf


@dataclass
class Call:
    variables: dict  # What they held before the call, if not their first values.
    result: object  # The outputs, or an error.


def run(program, mode, plugin=True):
    """Return the calls that were made. They are the same ones with the plugin and without it."""
    calls = []
    try:
        if mode.endswith("session"):
            return [Call({}, run_session(program, mode.startswith("bare"), plugin))]
        if mode.startswith("exported") and plugin and (result := run_exported(program)):
            return [Call({}, result)]
        for call in run_function(program, mode):
            calls.append(call)
    except (tf.errors.OpError, ValueError) as error:
        calls.append(Call({}, error))
    return calls


def provider(program, tensors):
    return lambda at: tensors[at] if at in tensors else tf.constant(program.operands[at].values)


def as_function(program):
    """Return a function of the fed operands, and its variables."""
    fed = program.of_kind("fed")
    variables = {at: tf.Variable(each.values) for at, each in program.of_kind("variable").items()}

    def function(*inputs):
        return program.build(provider(program, variables | dict(zip(fed, inputs, strict=True))))

    return function, variables


def run_exported(program):
    """None if it has an op that only TensorFlow can run."""
    fed = program.of_kind("fed").values()
    function, _ = as_function(program)
    specs = [tf.TensorSpec(each.known_shape, each.values.dtype) for each in fed]
    with tempfile.TemporaryDirectory() as folder:
        try:
            zentf.export(tf.function(function, specs, autograph=False), f"{folder}/model")
        except ValueError as error:
            if "cannot run without TensorFlow" in str(error):
                return None
            raise
        return [*map(np.asarray, zentf.load(f"{folder}/model")(*(each.values for each in fed)))]


def run_function(program, mode):
    choices, fed = random.Random(str(program.seeds)), program.of_kind("fed")
    function, variables = as_function(program)
    inputs = [tf.constant(each.values) for each in fed.values()]
    shapes = [each.known_shape for each in fed.values()]
    if mode.startswith("misdeclared"):
        shapes = misdeclare(choices, list(fed.values()))
    specs = [tf.TensorSpec(shape, x.dtype) for shape, x in zip(shapes, inputs, strict=True)]
    graph = tf.function(function, autograph=False).get_concrete_function(*specs)
    # A loaded signature is called in this way, which does not check sizes.
    yield Call({}, [x.numpy() for x in graph._call_flat(inputs, graph.captured_inputs)])
    for _ in range(choices.randint(1, 3) if mode.startswith("updated") and variables else 0):
        for variable in variables.values():
            update(choices, variable)
        held = {place: variable.numpy() for place, variable in variables.items()}
        yield Call(held, [output.numpy() for output in graph(*inputs)])


def misdeclare(choices, operands):
    """Shapes in which one size is wrong. It is so in most places, or the graph would not trace."""
    sizes = [size for each in operands for size in each.values.shape]
    true = choices.choice([sizes[0], choices.choice(sizes)])
    false = choices.choice([size for size in (1, 1, 1, 1, 2, true + 1, 2 * true) if size != true])
    first_axis_only = true == sizes[0] and choices.random() < 0.5

    def declared(operand):
        pairs = enumerate(zip(operand.values.shape, operand.known_shape, strict=True))
        return [
            false if size == true and not (first_axis_only and axis) else known
            for axis, (size, known) in pairs
        ]

    return [declared(each) for each in operands]


def update(choices, variable):
    """Some updates give it new memory, some write in place, and some leave it alone."""
    generator = np.random.default_rng(choices.getrandbits(32))
    values = generator.standard_normal(variable.shape, np.float32) / 3
    way = choices.randrange(7)
    if way <= 2:
        [variable.assign, variable.assign_add, variable.assign_sub][way](values)
    elif way <= 5 and values.ndim and values.size:
        row = choices.randrange(len(values))
        if way == 5:
            variable.scatter_nd_update([[row]], values[:1])
        else:
            scatter = variable.scatter_update if way == 3 else variable.scatter_add
            scatter(tf.IndexedSlices(tf.constant(values[:1]), tf.constant([row])))


def run_session(program, bare, plugin):
    """A bare session has none of TensorFlow's own rewrites, so we see the graph as written."""
    config = tf.compat.v1.ConfigProto()
    options = config.graph_options.rewrite_options
    options.use_plugin_optimizers = options.ON if plugin else options.OFF
    if bare:
        options.optimizers.append("function")
    fed = program.of_kind("fed")
    with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as session:
        inputs = {
            place: tf.compat.v1.placeholder(each.values.dtype, each.known_shape)
            for place, each in fed.items()
        }
        outputs = program.build(provider(program, inputs))
        return session.run(outputs, {inputs[place]: each.values for place, each in fed.items()})
