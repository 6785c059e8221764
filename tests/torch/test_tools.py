"""The entry point, zentf.explain and zentf doctor, where there is no TensorFlow."""

import importlib.metadata
import json

import pytest
import torch
from torch import nn

import zentf
from examples import pytorch_search
from tests.support import run_python, run_snippet
from tests.torch.common import compiled, watching


class Ranker(nn.Module):
    def __init__(self):
        super().__init__()
        self.score = nn.Linear(16, 16)

    def forward(self, x):
        return self.score(x).relu().sort().values


def test_the_backend_needs_no_import_no_compiler_and_no_numpy():
    script = """
        import sys
        sys.modules["numpy"] = None
        import torch
        with torch.no_grad():
            layer = torch.nn.Linear(4, 4)
            torch.compile(layer, backend="zentf")(torch.ones(2, 4))
            import zentf
            assert zentf.kernel_calls()["_ZentfMatMul"] == 1
            zentf.explain(layer, torch.ones(2, 4))
        assert "tensorflow" not in sys.modules
    """
    run_snippet(script, env={"PATH": "", "CXX": "none"})
    # vLLM would take such a module for AMD's.
    assert not [file for file in importlib.metadata.files("zentf") if "zentorch" in file.parts[0]]


@pytest.mark.parametrize("wrap", [compiled, lambda model: model])
def test_explain_shows_what_is_taken_and_what_is_left(wrap, capsys):
    report = zentf.explain(wrap(Ranker()), torch.randn(4, 16))
    assert (report["model"], report["inputs"], report["regions"]) == ("Ranker", {"0": [4, 16]}, 1)
    [step], [left] = report["taken"], report["left"]
    assert (step["node"], step["op"], len(step["nodes"])) == ("score/addmm", "_ZentfMatMul", 3)
    assert (left["op"], left["code"]) == ("aten.sort", "unknown_op") and left["ms"] > 0
    assert report["parts_ms"]["zentf"] > 0 and report["parts_ms"]["pytorch"] == left["ms"]
    assert not report["fallbacks"]
    printed = capsys.readouterr().out
    assert "Left with PyTorch" in printed and "TensorFlow" not in printed
    json.dumps(report)


def test_explain_names_the_weights_that_are_not_simply_cached():
    model = Ranker()
    view = model.score.weight.detach().numpy()
    [fallback] = zentf.explain(compiled(model), torch.randn(4, 16))["fallbacks"]
    assert fallback["call"].startswith("score/") and "compares its weight" in fallback["reason"]
    model.score.weight.data = torch.from_numpy(view).repeat(1, 2)[:, ::2]
    [fallback] = zentf.explain(compiled(model), torch.randn(4, 16))["fallbacks"]
    assert "each call copies and packs it" in fallback["reason"]


def test_explain_says_that_no_grad_is_missing():
    with torch.enable_grad():
        report = zentf.explain(compiled(Ranker()), torch.randn(4, 16))
    assert not report["taken"] and "torch.no_grad()" in report["fallbacks"][0]["reason"]


def test_the_example_gives_eagers_ranking_with_cached_weights(capsys):
    with torch.compiler.set_stance("force_eager"):
        expected = pytorch_search.search(["How do I bake bread?"])
    with watching() as seen:
        pytorch_search.main(["How do I bake bread?", "Where does my journey start?"])
        [ranking] = pytorch_search.search(["How do I bake bread?"])
    assert list(ranking) == list(expected[0]) and ranking == pytest.approx(expected[0], abs=1e-5)
    printed = capsys.readouterr().out.splitlines()
    assert "dough" in printed[1] and "train" in printed[6]
    assert seen.share == 1 and seen.calls["_ZentfPackRows"] and not seen.notes


def test_doctor():
    printed = run_python("-m", "zentf", "doctor").stdout
    assert torch.__version__ in printed and "_ZentfMatMul" in printed and "Problem" not in printed
    broken = run_python(
        "-m", "zentf", "doctor", "--json", env={"TORCHDYNAMO_DISABLE": "1"}, check=False
    )
    report = json.loads(broken.stdout)
    assert broken.returncode == 1 and "TORCHDYNAMO_DISABLE" in report["reason"]
    assert report["pytorch"]["sees_writes"] and report["pytorch"]["shares_threads"]
