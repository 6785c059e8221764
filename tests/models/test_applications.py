"""One network of each family in keras.applications agrees with stock."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.support import assert_close
from tests.support.graphs import as_graph, random, stock
from tests.support.rewrites import randomise, watch

SIZES = {
    "ConvNeXtTiny": 32,
    "DenseNet121": 40,
    "EfficientNetB0": 48,
    "EfficientNetV2B0": 48,
    "InceptionResNetV2": 75,
    "InceptionV3": 80,
    "MobileNet": 48,
    "MobileNetV2": 48,
    "MobileNetV3Small": 48,
    "NASNetMobile": 48,
    "ResNet50": 48,
    "ResNet50V2": 48,
    "VGG16": 32,
    "Xception": 71,
}
# Quick and unlike: depthwise, squeeze-and-excite, residual and plain. The rest are slow.
QUICK = {"MobileNet", "MobileNetV3Small", "ResNet50", "VGG16"}


def calibrate(model, images):
    """Fresh weights let the signal die out, and then any answer would agree. So the statistics are
    set to those of real activations, as training would."""
    randomise(model)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(images, training=True)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in SIZES]
)
def test_family(name):
    keras.backend.clear_session()
    keras.utils.set_random_seed(0)
    shape = (SIZES[name], SIZES[name], 3)
    model = getattr(keras.applications, name)(weights=None, include_top=False, input_shape=shape)
    images = random(8, *shape) * 60 + 128
    calibrate(model, images)
    if name == "InceptionV3":
        # Its nearly constant channels amplify rounding: one ULP in the input moves stock by 1e-3.
        for variance in (w for w in model.weights if w.name == "moving_variance"):
            variance.assign(variance + 0.2 * np.mean(variance))

    # Each set of options optimises the one traced graph anew.
    graph, images = as_graph(model, images, shapes="batch"), tf.constant(images[:4])
    with stock():
        expected = watch(lambda: graph(images))
    actual = watch(lambda: graph(images))
    assert expected.regions == 0
    assert np.std(expected.outputs, axis=0).mean() > 0.01 * np.std(expected.outputs)
    assert_close(actual.outputs, expected.outputs, 2e-4)
    if name == "ConvNeXtTiny":  # Keras wraps each grouped convolution in a call of its own.
        assert (actual.steps["Norm"], actual.left) == (23, {})
    else:
        assert (actual.regions, actual.left) == (1, {})
