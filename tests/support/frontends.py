"""Both lines of Keras, which spell the same layers differently."""

import keras
import pytest
import tf_keras

each_keras = pytest.mark.parametrize("keras", [keras, tf_keras], ids=["keras", "tf_keras"])
