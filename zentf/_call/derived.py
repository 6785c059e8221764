"""What Keras's own layers derive from their weights, and keep where a trace would freeze it."""

import operator
from typing import Any

import tensorflow as tf

from zentf._call import private

# Each changes which variables a layer computes with.
_SWITCHES = ("built", "lora_enabled", "_dtype_policy")
_VALUES = (tf.Tensor, tf.saved_model.experimental.TrackableResource)


class Derived:
    """Such as a Normalization's mean, or a lookup's table."""

    def __init__(self, model: Any) -> None:
        layers = private.layers_of(model)
        places = [
            (vars(layer), name)
            for layer in layers
            for name, value in vars(layer).items()
            if name in _SWITCHES
            or (
                isinstance(value, _VALUES)
                and type(layer).__module__.startswith(("keras.", "tf_keras."))
            )
        ]
        self._holders, self._names = [place[0] for place in places], [place[1] for place in places]
        self._values = list(map(dict.get, self._holders, self._names))

    def holds(self) -> bool:
        return all(map(operator.is_, map(dict.get, self._holders, self._names), self._values))
