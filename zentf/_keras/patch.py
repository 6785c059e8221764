"""Puts our methods on Keras's Model class, and takes them off. It imports no Keras itself."""

import sys
import threading
import types
from typing import Any

import wrapt

_PACKAGES = ("keras", "tf_keras")

_lock = threading.RLock()
_wanted = False
_awaited: set[str] = set()
_replaced: dict[tuple[type, str], Any] = {}  # None for a method that the class inherits.


def patch() -> None:
    global _wanted
    with _lock:
        _wanted = True
        for name in _PACKAGES:
            if name in sys.modules or name not in _awaited:
                _awaited.add(name)
                wrapt.register_post_import_hook(_install, name)


def unpatch() -> None:
    global _wanted
    with _lock:
        _wanted = False
        if not _replaced:
            return
        for (owner, name), original in _replaced.items():
            delattr(owner, name) if original is None else setattr(owner, name, original)
        _replaced.clear()
        from zentf._keras import state

        state.forget_all()


def is_patched() -> bool:
    return _wanted


def _install(keras: types.ModuleType) -> None:
    with _lock:
        if not _wanted or keras.backend.backend() != "tensorflow":
            return
        if (keras.Model, "predict") in _replaced:
            return
        from zentf._keras import eager, predict

        for name, method in (eager.methods(keras) | predict.methods(keras)).items():
            _replaced[keras.Model, name] = vars(keras.Model).get(name)
            setattr(keras.Model, name, method)
