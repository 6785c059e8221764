"""Time the C++ and Java examples with the plugin and without it, with one caller and with eight.

`make benchmark-hosts` builds the jar and exports the model, then runs this.
"""

import argparse
import importlib.util
import os
import statistics
import subprocess
from pathlib import Path

from tools import cpp_package

ROOT = Path(__file__).resolve().parents[1]


def build_cpp_example(package: Path, folder: Path) -> Path:
    """Build against an unpacked C++ archive and the installed TensorFlow. Return the program."""
    spec = importlib.util.find_spec("tensorflow")
    if spec is None or spec.origin is None:
        raise SystemExit("The C++ example needs TensorFlow. Run `pip install tensorflow-cpu`.")
    settings = [f"-DCMAKE_PREFIX_PATH={package}", f"-DTENSORFLOW_DIR={Path(spec.origin).parent}"]
    output_of(["cmake", "-S", str(ROOT / "examples/cpp"), "-B", str(folder), *settings])
    output_of(["cmake", "--build", str(folder)])
    return folder / "serve"


def java_command() -> list[str]:
    target = ROOT / "java/target"
    dependencies = (target / "classpath.txt").read_text().strip()
    classpath = os.pathsep.join(
        [str(target / "classes"), str(target / "test-classes"), dependencies]
    )
    return ["java", "-cp", classpath, "zentf.examples.WideAndDeep"]


def output_of(command: list[str], env: dict[str, str] | None = None) -> str:
    process = subprocess.run(
        command, env=os.environ | (env or {}), capture_output=True, text=True, check=False
    )
    if process.returncode != 0:
        raise SystemExit(f"{command[0]} failed:\n{process.stdout}{process.stderr}")
    return process.stdout


def calls_per_second(command: list[str], turns: int) -> tuple[float, float]:
    """Return the medians of stock and of the plugin, which take turns."""
    rates = [
        [float(output_of(command, {"TF_ENABLE_ZENDNN_OPTS": switch})) for switch in ("0", "")]
        for _ in range(turns)
    ]
    stock, ours = map(statistics.median, zip(*rates, strict=True))
    return stock, ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="what examples/wide_and_deep.py wrote")
    parser.add_argument("--seconds", default="1", help="of each turn")
    parser.add_argument("--turns", type=int, default=2)
    options = parser.parse_args()

    cpp_package.lay_out(package := ROOT / "build/cpp/package")
    hosts = {
        "C++": [str(build_cpp_example(package, ROOT / "build/cpp/example"))],
        "Java": java_command(),
    }
    print("| Host | Callers | Stock, calls/s | zentf, calls/s | Speed-up |")
    print("|---|---:|---:|---:|---:|")
    for host, command in hosts.items():
        for callers in ("1", "8"):
            arguments = [str(options.model), callers, options.seconds]
            stock, ours = calls_per_second(command + arguments, options.turns)
            print(
                f"| {host} | {callers} | {stock:.0f} | {ours:.0f} | {ours / stock:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
