"""Models as bytes for another process."""

import io
import pickle
import shutil
import tempfile
import weakref
import zipfile
from pathlib import Path
from typing import Any

import cloudpickle
import tensorflow as tf

from zentf._call import sources
from zentf._failure import summary


class Portable:
    """Is pickled in place of a model, and unpickled as that model."""

    def __init__(self, model: Any) -> None:
        self._model = model

    def __reduce__(self) -> tuple[Any, ...]:
        model = self._model
        is_whole = hasattr(model, "signatures") and not sources.is_keras_layer(model)
        is_concrete = isinstance(model, tf.types.experimental.ConcreteFunction)
        if not (is_whole or is_concrete or hasattr(model, "concrete_functions")):
            # By value: the name of a decorated function is now that of the compiled one.
            return pickle.loads, (cloudpickle.dumps(model),)
        root = model
        if not is_whole:
            root = tf.Module()
            root.function = model
            root.weights = sources.variables_of(model)
        try:
            return _restore, (_save(root), is_whole)
        except (AssertionError, ValueError) as error:
            raise pickle.PicklingError(
                "This function cannot be saved apart from its model. Compile the whole SavedModel, "
                f"or its path. {summary(error)}"
            ) from error


def _save(root: Any) -> bytes:
    packed = io.BytesIO()
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(packed, "w") as archive:
        tf.saved_model.save(root, folder, signatures=dict(getattr(root, "signatures", {})))
        for path in Path(folder).rglob("*"):
            archive.write(path, path.relative_to(folder))
    return packed.getvalue()


def _restore(packed: bytes, is_whole: bool) -> Any:
    folder = tempfile.mkdtemp()
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        archive.extractall(folder)
    loaded = tf.saved_model.load(folder)
    shutil.rmtree(Path(folder, "variables"))
    model = loaded if is_whole else loaded.function
    # Its assets stay for as long as it does, and the callback keeps a function's variables alive.
    weakref.finalize(model, lambda _: shutil.rmtree(folder), None if is_whole else loaded.weights)
    return model
