"""configure.py, on made-up installations of TensorFlow."""

import shlex

import pytest

from tests.support import run_python


@pytest.fixture
def configure(tmp_path):
    def run(distribution):
        site = tmp_path / "site packages"
        if distribution:
            (site / "tensorflow").mkdir(parents=True)
            (site / "tensorflow" / "__init__.py").write_text("raise SystemExit('imported')")
            (site / f"{distribution}.dist-info").mkdir()
            (site / "tensorflow_io_gcs_filesystem-0.37.1.dist-info").mkdir()
        arguments = ("-S", "configure.py", "--output", tmp_path / "bazelrc")
        return run_python(*arguments, env={"PYTHONPATH": str(site)}, check=False)

    return run


@pytest.mark.parametrize("minor", range(16, 23))
def test_each_release_gets_its_own_file(configure, tmp_path, minor):
    result = configure(f"tensorflow_cpu-2.{minor}.1")
    assert result.returncode == 0
    assert f"version_configs/2.{minor}.json" in result.stdout
    assert "newer" not in result.stdout
    include = tmp_path / "site packages" / "tensorflow" / "include"
    settings = shlex.split((tmp_path / "bazelrc").read_text())
    assert f"--repo_env=ZENTF_TENSORFLOW_INCLUDE={include}" in settings


@pytest.mark.parametrize("distribution", ["tf_nightly-2.100.0.dev1", "tensorflow-3.0.0rc0"])
def test_a_newer_release_gets_the_newest_settings_and_a_notice(configure, distribution):
    result = configure(distribution)
    assert result.returncode == 0
    assert "is newer than" in result.stdout
    assert "version_configs/2.22.json" in result.stdout


def test_an_output_that_cannot_be_written_gets_one_line(configure, tmp_path):
    (tmp_path / "bazelrc").mkdir()
    result = configure("tensorflow-2.21.0")
    [line] = result.stderr.splitlines()
    assert result.returncode == 1
    assert line.startswith(f"Cannot write {tmp_path / 'bazelrc'}: ")


@pytest.mark.parametrize(
    ("distribution", "message"),
    [
        (None, "has no TensorFlow"),
        ("tensorflow-2.9.0", "TensorFlow 2.9 is too old. Install 2.16 or newer."),
        ("something_else-2.21.0", "Cannot tell which release"),
    ],
)
def test_an_unusable_tensorflow_gets_one_line(configure, tmp_path, distribution, message):
    result = configure(distribution)
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert message in line
    assert not (tmp_path / "bazelrc").exists()
