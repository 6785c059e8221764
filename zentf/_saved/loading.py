"""Opens a SavedModel, a frozen graph or a Keras model, and runs no Python code from it."""

import contextlib
import importlib.util
import json
import os
import re
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.python.saved_model.loader_impl import parse_saved_model

from zentf._failure import Failure, about, summary
from zentf._saved.faults import is_frozen_graph, is_saved_model
from zentf._saved.frozen import FrozenGraph

_UNSAFE = "it holds Python code in a Lambda layer, which safe mode refuses; export a SavedModel"
_DAMAGE = (OSError, EOFError, zipfile.BadZipFile, zlib.error, json.JSONDecodeError, UnicodeError)
# TensorFlow takes a path with one of these signs for a pattern, and refuses one that is not UTF-8.
_MISREAD = re.compile(r"[*?[\\\udc80-\udcff]")


def load(path: Path) -> Any:
    """Return the model. Keep it for as long as any of its functions is in use."""
    with about(path):
        if is_saved_model(path):
            return _load_saved_model(path)
        if is_frozen_graph(path):
            with _failures_naming(path, path):
                return FrozenGraph(path)
        with tempfile.TemporaryDirectory() as folder:
            # Keras wants a lower-case suffix. It reads all that it needs now, so the link may go.
            alias = Path(folder, "model" if path.is_dir() else "model" + path.suffix.lower())
            alias.symlink_to(path.absolute())
            with _failures_naming(path, alias):
                return _load_keras(alias)


@contextlib.contextmanager
def _failures_naming(path: Path, alias: Path) -> Iterator[None]:
    """Turn an error in loading `alias` into a Failure that speaks of the user's own path."""
    try:
        yield
    except Failure as failure:
        raise Failure(str(failure).replace(str(alias), str(path))) from None
    except Exception as error:
        cause = summary(error).replace(str(alias), str(path))
        raise Failure(f"cannot be loaded; it may be damaged or cut short: {cause}") from None


def _load_saved_model(path: Path) -> Any:
    """The model opens its assets at each call, by the path that it was loaded from.

    So that path must stay valid, even after a change of the working directory. Where TensorFlow
    would misread the real path, it gets that of a descriptor, which stays open with the model.
    """
    with contextlib.ExitStack() as stack:
        alias = path.absolute()
        if _MISREAD.search(str(alias)):
            descriptor = os.open(path, os.O_PATH)
            stack.callback(os.close, descriptor)
            alias = Path(f"/proc/self/fd/{descriptor}")
        with _failures_naming(path, alias):
            loaded = tf.saved_model.load(str(alias), tags=_serving_tags(alias))
        # The user's own exit handlers may still call the model.
        weakref.finalize(loaded, stack.pop_all().close).atexit = False
        return loaded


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
    if path.is_file() and path.suffix != ".keras":
        _check_hdf5(path)
    # Keras 3 reads many of Keras 2's files, but not all, and not always to the same model.
    is_legacy = _keras_release(path).startswith("2.")
    has_legacy = is_legacy and importlib.util.find_spec("tf_keras") is not None
    keras = importlib.import_module("tf_keras" if has_legacy else "keras")
    try:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except Exception as error:
        if "safe_mode" in str(error):
            raise Failure(_UNSAFE) from None
        if is_legacy and not has_legacy and not isinstance(error, _DAMAGE):
            raise Failure(
                "it is from Keras 2; run `pip install tf-keras`. "
                f"Keras 3 says: {_whole_reason(error)}"
            ) from None
        if missing := re.search(r"(?:Could not locate \w+|Unknown \w+:) '([^']+)'", str(error)):
            raise Failure(f"it needs the code of '{missing[1]}'; export a SavedModel") from None
        for each in (error, error.__context__):  # Keras can fail again as it tidies up.
            if isinstance(each, _DAMAGE):
                raise each from None
        raise Failure(f"Keras cannot load it: {_whole_reason(error)}") from None


def _keras_release(path: Path) -> str:
    """Return the version of Keras that wrote the model, or "" if the file does not say."""
    if path.is_dir():
        return ""  # Only Keras 3 writes such folders.
    if path.suffix != ".keras":
        import h5py

        with h5py.File(path) as file:
            release = file.attrs.get("keras_version", "")
        return release.decode() if isinstance(release, bytes) else str(release)
    with zipfile.ZipFile(path) as archive:
        has_metadata = "metadata.json" in archive.namelist()
        metadata = json.loads(archive.read("metadata.json")) if has_metadata else {}
    return str(metadata.get("keras_version", ""))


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
