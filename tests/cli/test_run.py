"""`zentf run` gives a script a patched Keras, and changes nothing else."""

from tests.support import run_python

SCRIPT = """
import sys
assert __name__ == "__main__" and "tensorflow" not in sys.modules
import helper, keras, numpy, zentf
keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)])(numpy.ones((1, 4)))
print(sys.argv[1:], zentf.kernel_calls()["_ZentfMatMul"])
sys.exit(7)
"""


def test_a_script_keeps_its_arguments_modules_and_status(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "helper.py").touch()
    result = run_python("-m", "zentf", "run", tmp_path / "script.py", "--help", "-x", check=False)
    assert (result.returncode, result.stdout) == (7, "['--help', '-x'] 1\n"), result.stderr


def test_a_missing_script(tmp_path):
    result = run_python("-m", "zentf", "run", tmp_path / "absent.py", check=False)
    assert result.returncode == 2
    assert "absent.py: no such file" in result.stderr
