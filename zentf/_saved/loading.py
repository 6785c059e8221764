"""Opens a SavedModel or a Keras model, and runs no Python code from it."""

import json
import re
import tempfile
import zipfile
import zlib
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.python.saved_model.loader_impl import parse_saved_model

from zentf._failure import Failure, about, summary
from zentf._saved.faults import is_saved_model

_UNSAFE = "it holds Python code in a Lambda layer, which safe mode refuses; export a SavedModel"
_DAMAGE = (OSError, EOFError, zipfile.BadZipFile, zlib.error, json.JSONDecodeError, UnicodeError)


def load(path: Path) -> Any:
    with about(path), tempfile.TemporaryDirectory() as folder:
        # TensorFlow takes brackets in a path for a pattern, and Keras wants a lower-case suffix.
        alias = Path(folder, "model" if path.is_dir() else "model" + path.suffix.lower())
        alias.symlink_to(path.absolute())
        try:
            if is_saved_model(path):
                return tf.saved_model.load(str(alias), tags=_serving_tags(alias))
            return _load_keras(alias)
        except Failure as failure:
            raise Failure(str(failure).replace(str(alias), str(path))) from None
        except Exception as error:
            cause = summary(error).replace(str(alias), str(path))
            raise Failure(f"cannot be loaded; it may be damaged or cut short: {cause}") from None


def _serving_tags(path: Path) -> list[str]:
    """Choose among a SavedModel's graphs, each of which is known by its set of tags."""
    graphs = [sorted(set(g.meta_info_def.tags)) for g in parse_saved_model(str(path)).meta_graphs]
    if not graphs:
        raise Failure("the SavedModel holds no graph; it may be cut short")
    serving = [tags for tags in graphs if "serve" in tags]
    # A further tag, such as gpu, marks a variant of the plain graph.
    for candidates in (graphs, serving, [tags for tags in serving if len(tags) == 1]):
        if len(candidates) == 1:
            return candidates[0]
    listed = ", ".join(f"[{', '.join(tags)}]" for tags in graphs)
    raise Failure(
        f"its graphs have the tags {listed}; save the one to run with the tag serve alone"
    )


def _load_keras(path: Path) -> Any:
    import keras

    if path.is_file() and path.suffix != ".keras":
        _check_hdf5(path)
    try:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except Exception as error:
        if "safe_mode" in str(error):
            raise Failure(_UNSAFE) from None
        if missing := re.search(r"(?:Could not locate \w+|Unknown \w+:) '([^']+)'", str(error)):
            raise Failure(f"it needs the code of '{missing[1]}'; export a SavedModel") from None
        for each in (error, error.__context__):  # Keras can fail again as it tidies up.
            if isinstance(each, _DAMAGE):
                raise each from None
        raise Failure(f"Keras cannot load it: {_whole_reason(error)}") from None


def _whole_reason(error: Exception) -> str:
    """On one line. Keras wraps an error once for each enclosing layer, with its configuration."""
    innermost = str(error).rsplit("Exception encountered: ", 1)[-1]
    text = re.sub(r"\x1b\[\d+m|(Full object config: | config=)\{.*", "", innermost)
    return " ".join(text.split()) or type(error).__name__


def _check_hdf5(path: Path) -> None:
    import h5py

    with h5py.File(path) as file:
        config = file.attrs.get("model_config")
    if config is None:
        raise Failure("the file holds no model; it may be only weights")
    # Older releases of Keras 3 ignore safe mode for this format.
    json.loads(config, object_hook=_refuse_lambda)


def _refuse_lambda(part: dict[str, Any]) -> dict[str, Any]:
    if part.get("class_name") in ("Lambda", "__lambda__"):
        raise Failure(_UNSAFE)
    return part
