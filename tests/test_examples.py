"""Each example runs on our kernels and gives stock's answer. Some download a pretrained model."""

import importlib
import re

import numpy as np
import pytest

from examples import distributed_scoring, recommend
from tests.support import assert_close, kernel_calls, run_python
from tests.support.graphs import stock


@pytest.fixture
def both_ways(monkeypatch, capsys):
    """Run an example; return what it prints with the plugin and as stock, and our calls."""
    # transformers would set this for good, and so for the tests that follow.
    monkeypatch.setenv("TF_USE_LEGACY_KERAS", "1")

    def run(name, *argv):
        example = importlib.import_module(f"examples.{name}")
        with stock(), kernel_calls() as stock_calls:
            example.main(list(argv))
        assert not stock_calls
        expected = capsys.readouterr().out
        with kernel_calls() as calls:
            example.main(list(argv))
        return capsys.readouterr().out, expected, calls

    return run


def check_ranking(printed, expected):
    """Assert the same names in the same order with the same scores, and return the names."""
    ours, theirs = ([line.split(None, 1) for line in x.splitlines()] for x in (printed, expected))
    assert [name for _, name in ours] == [name for _, name in theirs]
    assert_close(*(np.array([float(score) for score, _ in x]) for x in (ours, theirs)), 1e-4)
    return [name for _, name in ours]


def test_resnet_gives_stocks_top_five_for_a_photo(both_ways):
    printed, expected, calls = both_ways("classify_photo")
    labels = check_ranking(printed, expected)
    assert len(labels) == 5
    assert "cat" in labels[0]
    assert calls["_ZentfConv"] == 53


def test_sentence_search_gives_stocks_ranking(both_ways):
    printed, expected, calls = both_ways("sentence_search")
    assert "dough" in check_ranking(printed, expected)[0]
    assert calls["_ZentfAttention"] >= 6


def test_gpt2_generates_stocks_tokens(both_ways):
    arguments = ("Once upon a time", "--model", "distilbert/distilgpt2", "--tokens", "12")
    printed, expected, calls = both_ways("generate_text", *arguments)
    assert printed == expected
    assert len(printed.split()) > 10
    assert calls["_ZentfMatMul"] >= 12 * 6 * 4


def test_smollm2_answers_with_stocks_tokens(capsys):
    pytest.importorskip("keras_hub", reason="it needs Python 3.11")
    from examples.chat import Chat

    chat = Chat("HuggingFaceTB/SmolLM2-135M-Instruct", 40)
    with kernel_calls() as calls:
        chat.answer("What is the capital of France?")
    printed = capsys.readouterr()
    assert "Paris" in printed.out
    assert re.search(r"\d tokens/s", printed.err)
    assert calls["_ZentfRegion"] == int(printed.err[1:].split()[0])  # One for each token.
    chat.position, chat.unread = 0, []
    with stock():
        chat.answer("What is the capital of France?")
    assert capsys.readouterr().out == printed.out


def test_whisper_hears_what_stock_hears(both_ways):
    printed, expected, calls = both_ways("transcribe")
    assert printed == expected
    assert "weather" in printed
    assert calls["_ZentfLoop"] == 1


def test_recommender_learns_the_genre(capsys):
    with kernel_calls() as calls:
        recommend.main()
    assert re.findall(r"of genre (\d)", capsys.readouterr().out) == ["3"] * 5
    assert calls["_ZentfMatMul"] > 0


def test_recommender_scores_as_stock_does():
    model, history = recommend.build(), np.arange(recommend.HISTORY)
    with stock():
        expected = recommend.scores(model, history)
    with kernel_calls() as calls:
        assert_close(recommend.scores(model, history), expected)
    assert calls["_ZentfEmbedding"] > 0


def test_two_workers_score_as_one_process_does(tmp_path):
    printed = run_python("examples/distributed_scoring.py", tmp_path / "scores.npy").stdout
    expected = distributed_scoring.build()(distributed_scoring.data())
    assert_close(np.load(tmp_path / "scores.npy"), expected)
    calls = dict(re.findall(r"worker (\d): 512 scores, (\d+) calls", printed))
    assert min(int(calls["0"]), int(calls["1"])) >= 8 * 3  # Batches times layers.
