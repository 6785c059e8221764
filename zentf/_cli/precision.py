"""The settings that trade accuracy for speed."""

from typing import NamedTuple

from zentf import _library


class Precision(NamedTuple):
    weights: str = "float32"
    activations: str = "float32"

    def env(self) -> dict[str, str]:
        """Return the variables that choose it, whatever else is set."""
        return {f"ZENTF_{name.upper()}": value for name, value in self._asdict().items()}

    def as_variables(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.env().items())

    def as_arguments(self) -> str:
        return ", ".join(f'{name}="{value}"' for name, value in self._asdict().items())


FULL = Precision()


def in_force() -> Precision:
    return Precision(*(_library.text(f"private_{name}") for name in Precision._fields))
