"""The compiler's flags. The build without Bazel reads this file as Python, so keep it plain."""

COPTS = [
    "-std=c++20",
    "-O2",
    "-fPIC",
    "-fvisibility=hidden",
    "-fno-math-errno",
    "-fomit-frame-pointer",  # The matrix kernels need every register.
    "-ffp-contract=off",  # Kernels fuse a multiply and an add only where they say so.
    "-Wall",
    "-Wextra",
]

# The build ID keeps one build from using the weights that another has packed and cached. A
# host that unloads the library must not take the code from under our worker threads.
LINKOPTS = ["-pthread", "-ldl", "-Wl,-z,defs", "-Wl,--build-id", "-Wl,-z,nodelete"]

_AVX2 = ["-mavx2", "-mfma", "-mf16c", "-mtune=znver2"]
_AVX512 = _AVX2 + ["-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"]

# Every source in microkernels/ but DISPATCH is compiled once for each instruction set.
DISPATCH = "dispatch.cc"
PORTABLE_COPTS = ["-DZENTF_ISA_PORTABLE"]
X86_COPTS = {
    "avx2": ["-DZENTF_ISA_AVX2"] + _AVX2,
    "avx512": ["-DZENTF_ISA_AVX512"] + _AVX512,
    "avx512_bf16": ["-DZENTF_ISA_AVX512_BF16", "-mavx512bf16"] + _AVX512,
}

# For tests: the AVX-512 sources on any CPU, through SIMDe. -O2 would take five times as long.
_SIMDE = ["-DZENTF_SIMDE", "-Wno-psabi", "-Og"]
SIMDE_COPTS = {
    "simde_avx512": ["-DZENTF_ISA_AVX512"] + _SIMDE,
    "simde_avx512_bf16": ["-DZENTF_ISA_AVX512_BF16"] + _SIMDE,
}
SIMDE_X86_COPTS = ["-mavx2", "-mfma"]
