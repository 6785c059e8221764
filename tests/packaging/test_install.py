"""The wheel and the sdist, and what installing them does to an environment."""

import json
import platform
import re
import shutil
import subprocess
import tarfile
import venv
import zipfile
from pathlib import Path

import pytest

import zentf
from tests.support import ROOT, run_python, run_snippet
from tools import compile


def build(target, folder, **env):
    run_python("-m", "hatchling", "build", "--target", target, "--directory", folder, env=env)
    return next(folder.iterdir())


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """A wheel of the library under test, which saves compiling it again."""
    prebuilt = tmp_path_factory.mktemp("prebuilt")
    (prebuilt / compile.PLUGIN).parent.mkdir()
    shutil.copy(zentf.library_path(), prebuilt / compile.PLUGIN)
    return build("wheel", tmp_path_factory.mktemp("wheel"), ZENTF_PREBUILT=str(prebuilt))


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    return build("sdist", tmp_path_factory.mktemp("sdist"))


class Environment:
    def __init__(self, folder):
        venv.create(folder)
        self.folder, self.python = folder, folder / "bin" / "python"
        self.site = next(folder.glob("lib/*/site-packages"))

    def pip(self, *args):
        return run_python("-m", "pip", "--python", self.python, *args).stdout

    def run(self, *args, **options):
        return run_python(*args, python=self.python, cwd=self.folder, **options)

    def versions(self):
        return {
            item["name"]: item["version"] for item in json.loads(self.pip("list", "--format=json"))
        }


def test_the_wheel_serves_every_python_and_passes_auditwheel(wheel):
    assert wheel.name == f"zentf-{zentf.__version__}-py3-none-linux_{platform.machine()}.whl"
    names = zipfile.ZipFile(wheel).namelist()
    others = [name for name in names if not name.endswith(".py") and ".dist-info/" not in name]
    assert sorted(others) == ["tensorflow-plugins/libzentf.so", "zentf/py.typed"]
    verdict = " ".join(run_python("-m", "auditwheel", "show", wheel).stdout.split())
    assert re.search(r'consistent with the following platform tag: "manylinux_', verdict)


def test_the_sdist_has_all_that_the_build_reads(sdist):
    with tarfile.open(sdist) as archive:
        names = {Path(*Path(name).parts[1:]) for name in archive.getnames()}
    folders = (
        ROOT / name
        for name in ("engine", "onnxruntime_plugin", "tensorflow_plugin", "tools", "zentf")
    )
    files = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    sources = (path for path in files if path.suffix not in (".pyc", ".so"))
    assert {path.relative_to(ROOT) for path in sources} <= names
    assert not [name for name in names if name.parts[0] in ("build", ".venv")]


def test_installing_leaves_tensorflow_and_numpy_alone_and_can_be_undone(wheel, tmp_path):
    environment = Environment(tmp_path)
    theirs = {"tensorflow-cpu": "2.17.0", "numpy": "1.23.5"}
    for name, version in theirs.items():
        record = environment.site / f"{name.replace('-', '_')}-{version}.dist-info"
        record.mkdir()
        (record / "METADATA").write_text(
            f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        )

    environment.pip("install", "--no-compile", wheel)
    versions = environment.versions()
    assert {name: v for name, v in versions.items() if re.match("tensorflow|numpy", name)} == theirs
    path = environment.run("-c", "import zentf; print(zentf.library_path())").stdout.strip()
    assert Path(path) == environment.site / "tensorflow-plugins" / "libzentf.so"
    doctor = environment.run(tmp_path / "bin" / "zentf", "doctor", check=False)
    assert (doctor.returncode, doctor.stderr) == (1, "")
    assert "TensorFlow is not installed" in doctor.stdout

    environment.pip("uninstall", "--yes", "zentf")
    assert not [*tmp_path.rglob("*zentf*"), *tmp_path.rglob("tensorflow-plugins")]


def test_the_direct_build_compiles_microkernels_once_for_each_instruction_set(
    tmp_path, monkeypatch
):
    for name in ("tools/bazel/flags.bzl", "tensorflow_plugin/exports.lds"):
        (tmp_path / name).parent.mkdir(parents=True)
        shutil.copy(ROOT / name, tmp_path / name)
    microkernels = tmp_path / "engine" / "microkernels"
    microkernels.mkdir(parents=True)
    (microkernels / "dispatch.cc").write_text(
        'int copies; extern "C" [[gnu::visibility("default")]] int zentf_count() { return copies; }'
    )
    (microkernels / "kernel.cc").write_text(
        "extern int copies; [[maybe_unused]] static int counted = ++copies;"
    )
    monkeypatch.setattr(compile, "module_unit", lambda root: None)
    compile.build(tmp_path, tmp_path)
    code = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).zentf_count())"
    copies = int(run_snippet(code, tmp_path / compile.PLUGIN).stdout)
    assert copies == (4 if platform.machine() == "x86_64" else 1)


def test_a_missing_compiler_gets_a_plain_message(tmp_path):
    arguments = ("-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path)
    result = run_python(*arguments, env={"CXX": "no-such-c++"}, check=False)
    assert result.returncode == 1
    assert "needs a C++20 compiler, and no-such-c++ is not on PATH" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("jobs", ["0", "many"])
def test_a_bad_number_of_jobs_is_named(tmp_path, monkeypatch, jobs):
    monkeypatch.setenv("MAX_JOBS", jobs)
    with pytest.raises(compile.BuildError, match=f"MAX_JOBS .* not '{jobs}'"):
        compile.compile_all([], tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["sdist", "git"])
def test_pip_builds_it_with_only_a_compiler(source, sdist, tmp_path):
    environment = Environment(tmp_path)
    url = sdist.as_uri() if source == "sdist" else f"git+{ROOT.as_uri()}"
    install = ("-m", "pip", "--python", environment.python, "install", f"zentf[tensorflow] @ {url}")
    run_python(*install, timeout=3600)
    report = json.loads(environment.run("-m", "zentf", "doctor", "--json").stdout)
    assert report["proof"]["kernel_calls"]["_ZentfMatMul"] == 2
    assert "MatMul" in environment.run("-c", "import _zentf; print(_zentf.schema())").stdout


@pytest.mark.slow
def test_make_wheel_gives_one_for_glibc_2_28_that_works(tmp_path):
    subprocess.run(["make", "wheel"], cwd=ROOT, check=True)
    (wheel,) = (ROOT / "build" / "wheel").iterdir()
    assert wheel.name.endswith(f"-py3-none-manylinux_2_28_{platform.machine()}.whl")
    environment = Environment(tmp_path)
    environment.pip("install", f"{wheel}[tensorflow]")
    assert bytes(ROOT) not in next(tmp_path.rglob("libzentf.so")).read_bytes()
    report = json.loads(environment.run("-m", "zentf", "doctor", "--json").stdout)
    assert report["proof"]["kernel_calls"]["_ZentfMatMul"] == 2
