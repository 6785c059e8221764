"""SavedModels and Keras models behind one interface."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tensorflow as tf

import zentf
from zentf._call.planner import to_numpy
from zentf._failure import Failure, about
from zentf._saved import loading
from zentf._saved.faults import is_saved_model


@dataclass(frozen=True)
class Model:
    specs: dict[str, tf.TensorSpec]
    function: Callable[[dict[str, tf.Tensor]], Any]
    source: Any  # Keeps the variables alive.

    def __call__(self, inputs: dict[str, tf.Tensor]) -> list[Any]:
        outputs = tf.nest.flatten(self.function(inputs), expand_composites=True)
        return [to_numpy(output) for output in outputs if output is not None]

    def compiled(self) -> "Model":
        """The same model through zentf.compile. It takes arrays."""
        declared = tf.function(self.function, input_signature=[self.specs], autograph=False)
        return Model(self.specs, zentf.compile(declared), self.source)


def load(path: Path, signature: str | None) -> Model:
    loaded = loading.load(path)
    with about(path):
        return _from_signature(loaded, signature) if is_saved_model(path) else _from_keras(loaded)


def _from_signature(loaded: Any, signature: str | None) -> Model:
    names = sorted(loaded.signatures)
    if not names:
        raise Failure("the SavedModel has no signature; save it with `signatures=`")
    name = signature or (names[0] if len(names) == 1 else "serving_default")
    if name not in names:
        raise Failure(f"no signature named '{name}'; --signature may be: {', '.join(names)}")
    function = loaded.signatures[name]
    specs = dict(sorted(function.structured_input_signature[1].items()))
    return Model(specs, lambda inputs: function(**inputs), loaded)


def _from_keras(model: Any) -> Model:
    import keras

    if not getattr(model, "inputs", None):
        raise Failure("the model does not declare its inputs; build it before saving it")
    specs = {x.name: tf.TensorSpec(x.shape, x.dtype) for x in model.inputs}
    structure = model.inputs[0] if isinstance(model, keras.Sequential) else model.input

    def call(inputs: dict[str, tf.Tensor]) -> Any:
        return model(keras.tree.map_structure(lambda x: inputs[x.name], structure), training=False)

    return Model(specs, tf.function(call, autograph=False), model)
