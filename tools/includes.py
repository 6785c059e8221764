"""Check the includes of the library's C++ files: python -m tools.includes [FILE...].

A file may include only its own layer and those that its BUILD file depends on, directly or not, and
a file of the engine nothing of a front end. It must also compile alone, which the build does not
show: that compiles a layer as one unit, where a file can use whatever an earlier one has included.

Most of a file's time goes into a few large headers, so those are precompiled. A file gets one only
if it includes that header anyway, and so it never sees more than it has asked for.
"""

import os
import re
import sys
import tempfile
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.compile import SOURCE_FOLDERS, BuildError, common_flags, read_flags, run_compiler

# These need an x86 compiler or SIMDe. The builds that use them include them before all else.
_BACK_ENDS = {f"engine/simd/{name}.h" for name in ("avx2", "avx512", "avx512_emulation")}
# Precompiling a header takes about as long as parsing it so many times.
_PRECOMPILING_COST = 10

Graph = Mapping[str, list[str]]


def files_named(root: Path, pattern: str) -> list[Path]:
    return [path for folder in SOURCE_FOLDERS for path in (root / folder).rglob(pattern)]


def read_includes(root: Path) -> Graph:
    """Map each C++ file to what it includes, in order. Files are named as in an #include."""
    files = sorted(files_named(root, "*.cc") + files_named(root, "*.h"))
    directive = re.compile(r'^\s*#\s*include\s*["<](.+?)[">]', re.MULTILINE)
    return {str(path.relative_to(root)): directive.findall(path.read_text()) for path in files}


def reachable(graph: Graph, start: str) -> set[str]:
    found, pending = {start}, [start]
    while pending:
        new = set(graph.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found


def layer_of(file: str) -> str:
    """Return its folder, such as engine/ir, which has the BUILD file."""
    return str(Path(*Path(file).parent.parts[:2]))


def read_layers(root: Path) -> Graph:
    """Map each layer to those that its BUILD file lists in `deps`, and to base."""
    layers = {}
    for build in files_named(root, "BUILD"):
        deps = " ".join(re.findall(r"\bdeps = \[(.*?)\]", build.read_text(), re.DOTALL))
        layer = str(build.parent.relative_to(root))
        layers[layer] = ["engine/base", *re.findall(r'"//([\w/]+)"', deps)]
    return layers


def layering_faults(root: Path, includes: Graph, files: Iterable[str]) -> list[str]:
    layers = read_layers(root)

    def objection(file: str, header: str) -> str | None:
        if file.startswith("engine/") and not header.startswith("engine/"):
            return "the engine must know no front end"
        if layer_of(header) not in reachable(layers, layer_of(file)):
            return f"{layer_of(file)}/BUILD does not depend on its layer"
        return None

    return [
        f"{file}: includes {header}, but {reason}"
        for file in files
        for header in includes[file]
        if (root / header).exists() and (reason := objection(file, header))
    ]


def choose_precompiled(includes: Graph, files: list[str]) -> dict[str, str]:
    """Map files to a header to precompile for them. The one that saves most is chosen first."""
    sees = {file: reachable(includes, file) for file in includes}
    chosen: dict[str, str] = {}

    def users(header: str) -> list[str]:
        return [file for file in files if file not in chosen and header in sees[file]]

    def saving(header: str) -> int:
        return len(sees[header]) * (len(users(header)) - _PRECOMPILING_COST)

    while saving(best := max(includes, key=saving)) > 0:
        chosen |= dict.fromkeys(users(best), best)
    return chosen


def compiler_fault(root: Path, file: str, stub: Path, *options: str) -> str | None:
    """Compile `stub`, which is written here to include the file and nothing else."""
    stub.write_text(f'#include "{file}"\n')
    try:
        run_compiler(
            *common_flags(root), *read_flags(root)["PORTABLE_COPTS"], "-O0", "-w", *options, stub
        )
    except BuildError as error:
        return f"{file}: does not compile alone\n{error}"
    return None


def compiling_faults(root: Path, includes: Graph, files: list[str]) -> list[str]:
    files = [file for file in files if file not in _BACK_ENDS]
    precompiled = choose_precompiled(includes, files)
    # A header that a source includes before all else is compiled alone along with that source.
    covered = {
        first
        for source in files
        for first in includes[source][:1]
        if source.endswith(".cc") and precompiled.get(first) == precompiled.get(source)
    }
    with (
        tempfile.TemporaryDirectory() as folder,
        ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool,
    ):

        def stub(file: str, suffix: str) -> Path:
            return Path(folder, file.replace("/", "-") + suffix)

        def precompile(header: str) -> str | None:
            return compiler_fault(root, header, stub(header, ".h"), "-xc++-header")

        def parse(file: str) -> str | None:
            first = [f"-include{stub(precompiled[file], '.h')}"] if file in precompiled else []
            return compiler_fault(root, file, stub(file, ".cc"), "-fsyntax-only", *first)

        faults = list(filter(None, pool.map(precompile, sorted(set(precompiled.values())))))
        return faults or list(filter(None, pool.map(parse, sorted(set(files) - covered))))


def main() -> None:
    root = Path(__file__).resolve().parents[1]
    includes = read_includes(root)
    files = [os.path.relpath(Path(name).resolve(), root) for name in sys.argv[1:]] or list(includes)
    if unknown := set(files) - set(includes):
        sys.exit(f"{min(unknown)} is not a C++ file in {' or '.join(SOURCE_FOLDERS)}")
    faults = layering_faults(root, includes, files) or compiling_faults(root, includes, files)
    print(*faults, f"includes: {len(faults)} faults in {len(files)} files", sep="\n")
    sys.exit(1 if faults else 0)


if __name__ == "__main__":
    main()
