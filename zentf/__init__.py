"""A TensorFlow plugin that runs ordinary models faster on AMD CPUs.

TensorFlow finds the plugin by itself, so a program need not import this package. It only reports
on the plugin, and does not import TensorFlow.
"""

from zentf import _library

__all__ = ["__config__", "__version__", "kernel_calls", "library_path", "show_config"]

__version__: str
__config__: str


def library_path() -> str:
    """Return the path of the plugin's file, for C++ and Java programs to load."""
    return str(_library.find())


def kernel_calls() -> dict[str, int]:
    """Return how often each of our ops has run in this process."""
    return _library.kernel_calls()


def show_config() -> str:
    """Return a description of the plugin and of the kernels that it chose for this CPU."""
    return (
        f"zentf Version: {_library.text('version')}\n"
        f"Library: {library_path()}\n"
        f"CPU: {_library.text('cpu_name')}\n"
        f"Instruction set: {_library.text('isa')}\n"
    )


def __getattr__(name: str) -> str:
    # These come from the library, which an import alone should not load.
    if name == "__version__":
        return _library.text("version")
    if name == "__config__":
        return show_config()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
