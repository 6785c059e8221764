"""Check the AVX-512 hot loops of a built plugin without running them.

    python -m tools.hot_loops LIBRARY

For each kernel it takes the innermost loop with the most multiply-adds, counts the vectors that
the loop moves to or from the stack, and asks llvm-mca for its cycles on Zen 4. It needs objdump,
and llvm-mca from LLVM 16 or later, on PATH or in LLVM_MCA. It fails if a kernel spills.
"""

import os
import re
import subprocess
import sys
from dataclasses import dataclass

# By a pattern for the demangled names. Of the functions that match, the worst is shown.
KERNELS = {
    "GEMM 6x64": r"avx512::.*Tile<.*Accumulate\b.*, 6, 4>",
    "GEMM 8x48": r"avx512::.*Tile<.*Accumulate\b.*, 8, 3>",
    "GEMM 6x64 bf16": r"avx512_bf16::.*Tile<.*AccumulatePairs.*, 6, 4>",
    "GEMM, every tile": r"avx512(_bf16)?::.*::Tile<",
    "depthwise 3x3": r"avx512::.*SlidingTile<3,",
    "depthwise 5x5, 7x7": r"avx512::.*SlidingTile<[57],",
    "Winograd input": r"avx512::.*TransformInput<4>",
    "Winograd output": r"avx512::.*TransformOutput<4>",
    "stream float32": r"avx512::.*Stream\w*<.*Floats",
    "stream bf16": r"avx512::.*Stream\w*<.*BFloat16Pairs",
    "stream int8": r"avx512::.*Stream\w*<.*Integers<8>",
    "stream int4": r"avx512::.*Stream\w*<.*Integers<4>",
}

# Their 6 x 6 tile has more vectors than there are registers.
MAY_SPILL = {"Winograd input", "Winograd output"}

ITERATIONS = 200


@dataclass(frozen=True)
class Loop:
    instructions: tuple[str, ...]
    stack: str  # A pattern for the registers that point into the stack.

    def count(self, pattern: str) -> int:
        return sum(bool(re.search(pattern, text)) for text in self.instructions)

    @property
    def multiply_adds(self) -> int:
        return self.count(r"^(vfn?madd|vdpbf16ps)")

    @property
    def spills(self) -> int:
        return self.count(rf"^(?=.*%zmm).*\({self.stack}")

    def cycles(self) -> float:
        source = "\n".join(re.sub(r"^(j\w+) .*", r"\1 .", text) for text in self.instructions)
        command = [os.environ.get("LLVM_MCA", "llvm-mca"), "-mcpu=znver4"]
        report = run([*command, f"-iterations={ITERATIONS}"], source + "\n")
        return int(report.split("Total Cycles:")[1].split()[0]) / ITERATIONS


def run(command: list[str], text: str = "") -> str:
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def hottest_loop(listing: str) -> Loop | None:
    """Find it by its backward branch. Blocks that were moved out of line also branch backwards."""
    code = {int(at, 16): text for at, text in re.findall(r"^ *(\w+):\t(.*)", listing, re.M)}
    stack = "%r[sb]p" if re.search(r"mov +%rsp,%rbp", listing) else "%rsp"
    loops = {}
    for end, text in code.items():
        branch = re.match(r"j(?!mp)\w+ +([0-9a-f]+) ", text)
        if branch and (begin := int(branch[1], 16)) <= end:
            loop = Loop(tuple(code[at] for at in code if begin <= at <= end), stack)
            if loop.multiply_adds and not loop.count("^ret"):
                loops[begin, end] = loop
    innermost = [
        loop
        for (begin, end), loop in loops.items()
        if not any(begin <= b and e <= end and (b, e) != (begin, end) for b, e in loops)
    ]
    return max(innermost, key=lambda loop: loop.multiply_adds, default=None)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    text = run(["objdump", "--disassemble", "--demangle", "--no-show-raw-insn", sys.argv[1]])
    functions = [block.partition("\n") for block in text.split("\n\n")]
    print(f"{'kernel':20}{'functions':>10}{'FMAs':>6}{'spills':>8}{'cycles':>8}")
    clean = True
    for kernel, pattern in KERNELS.items():
        bodies = [body for name, _, body in functions if re.search(pattern, name)]
        loops = [loop for body in bodies if (loop := hottest_loop(body))]
        if not loops:
            sys.exit(f"{sys.argv[1]} has no loop for {kernel}. Is it stripped?")
        worst = max(loops, key=lambda loop: (loop.spills, loop.multiply_adds))
        print(
            f"{kernel:20}{len(loops):10}{worst.multiply_adds:6}{worst.spills:8}{worst.cycles():8.1f}"
        )
        clean &= worst.spills == 0 or kernel in MAY_SPILL
    sys.exit(0 if clean else 1)


if __name__ == "__main__":
    main()
