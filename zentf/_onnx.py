"""Sessions of ONNX Runtime that have our execution provider, which is in the library."""

import contextlib
import re
import threading
from collections.abc import Mapping
from typing import Any

import onnxruntime

from zentf import _library

PROVIDER = "ZentfExecutionProvider"
_OLDEST = (1, 23, 2)  # As in onnxruntime_plugin/ort/api.cc. Older ones may not get that far.
_OPTION_PREFIX = f"ep.{PROVIDER.lower()}."

_registering = threading.Lock()


def session(model: Any, options: Any, precision: Mapping[str, str]) -> Any:
    options = options or onnxruntime.SessionOptions()
    device = _device()
    wanted = {
        "weights": precision.get("weights") or _library.text("private_weights"),
        "activations": precision.get("activations") or _library.text("private_activations"),
        "threads": str(_threads_of(options)),
        "deterministic": str(int(options.use_deterministic_compute)),
    }
    # Options can neither be copied nor lose a provider, so those of an earlier session have ours.
    if _option(options, "threads") is None or not options.has_providers():
        options.add_provider_for_devices([device], {})
    for name, value in wanted.items():
        if _option(options, name) != value:
            options.add_session_config_entry(_OPTION_PREFIX + name, value)
    # Otherwise the oldest releases answer an error of ours with a session that lacks the provider.
    return onnxruntime.InferenceSession(model, options, enable_fallback=False)


def inactive_reason() -> str | None:
    if _library.kernels_are_wanted():
        return _version_fault()
    return "this CPU lacks AVX2 or FMA, so ONNX Runtime's own kernels are faster"


def _version_fault() -> str | None:
    version = onnxruntime.__version__
    is_old = tuple(map(int, re.findall(r"\d+", version)[:3])) < _OLDEST
    return f"zentf needs ONNX Runtime 1.23.2 or later, and this is {version}" if is_old else None


def _device() -> Any:
    if fault := _version_fault():
        raise ImportError(fault)
    with _registering:
        if not _our_devices():
            onnxruntime.register_execution_provider_library(PROVIDER, str(_library.find()))
        return _our_devices()[0]


def _our_devices() -> list[Any]:
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == PROVIDER]


def _threads_of(options: Any) -> int:
    """With 0, the provider counts them, as it must for a pool that all sessions share."""
    return (
        max(options.intra_op_num_threads, 0)
        if getattr(options, "use_per_session_threads", True)
        else 0
    )


def _option(options: Any, name: str) -> str | None:
    with contextlib.suppress(RuntimeError):
        return str(options.get_session_config_entry(_OPTION_PREFIX + name))
    return None
