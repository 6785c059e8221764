"""Run clang-tidy on the C++ sources, with the build's flags: python -m tools.tidy [FILE...]."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.compile import Unit, common_flags, module_unit, plugin_units

CLANG_TIDY = Path(sys.executable).with_name("clang-tidy")


def passes(unit: Unit) -> bool:
    command: list[str | Path] = [CLANG_TIDY, "--quiet", unit.source, "--", *unit.flags]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
    return result.returncode == 0


def main() -> None:
    root = Path(__file__).resolve().parents[1]
    chosen = [Path(name).resolve() for name in sys.argv[1:]]
    # Each source once: a microkernel with the last instruction set, which has the most code.
    units = {unit.source: unit for unit in (*plugin_units(root), module_unit(root)) if unit}
    alone = [units.get(source, Unit(source, common_flags(root))) for source in chosen]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(passes, alone or units.values()))
    print(f"clang-tidy: {sum(results)} of {len(results)} units are clean")
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
