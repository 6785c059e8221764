"""The library binds to nothing but the system's C and C++ runtimes, and exports only its API."""

import re
import subprocess

import zentf
from tests.support import ROOT, run_snippet


def inspect(*command):
    return subprocess.check_output([*command, zentf.library_path()], text=True)


def test_exported_symbols():
    files = [*ROOT.glob("tensorflow_plugin/*_api.h"), ROOT / "engine/api/graph_api.h"]
    header = "".join(file.read_text() for file in files)
    declared = set(re.findall(r"^ZENTF_(?:PRIVATE_)?EXPORT .* (zentf_\w+)\(", header, re.MULTILINE))
    exported = {line.split()[-1] for line in inspect("nm", "-D", "--defined-only").splitlines()}
    of_tensorflow = {"TF_InitKernel", "TF_InitGraph", "TF_InitProfiler"}
    assert exported == declared | of_tensorflow | {"CreateEpFactories", "ReleaseEpFactory"}


def test_needed_libraries():
    needed = set(re.findall(r"\(NEEDED\).*\[(.+?)\.so", inspect("readelf", "-d")))
    runtimes = {"libc", "libm", "libdl", "libpthread", "libgcc_s", "libstdc++"}
    assert "libc" in needed
    assert {name for name in needed if not name.startswith("ld-linux")} <= runtimes


def test_needed_symbols():
    lines = map(str.split, inspect("nm", "-D", "--undefined-only").splitlines())
    required = [name for kind, name in lines if kind == "U"]
    assert required
    assert [name for name in required if not re.search("@(GLIBC|GLIBCXX|CXXABI|GCC)_", name)] == []
    # The environment, the signals and the floating-point mode are the host's. So is the affinity,
    # which test_threads.py checks on every thread, since a waking worker narrows its own briefly.
    assert [n for n in required if re.search("(set|put)env|sigaction|^feset", n)] == []


def test_the_c_api_works_without_tensorflow():
    run_snippet("""
        import os, sys, zentf
        from zentf import _library

        assert not _library.active()
        assert "has not loaded" in _library.text("inactive_reason")
        assert os.path.samefile(_library.text("library_path"), zentf.library_path())
        assert 1 <= _library.thread_budget() <= len(os.sched_getaffinity(0))
        assert zentf.kernel_calls()["_ZentfRegion"] == 0
        with _library.recording() as record:
            pass
        assert record == {"graphs": [], "steps": []}
        assert "tensorflow" not in sys.modules
        assert len(os.listdir("/proc/self/task")) == 1
    """)
