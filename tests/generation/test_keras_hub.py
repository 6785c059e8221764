"""keras-hub's `generate` is one region, and gives stock's tokens."""

import dataclasses
import re
from collections import Counter

import numpy as np
import pytest

from benchmarks.language_models import Sizes, generate, generator, prompts
from tests.support import run_snippet
from tests.support.graphs import random, stock
from tests.support.rewrites import watch, work_in_products

samplers = pytest.importorskip("keras_hub", reason="it needs Python 3.11").samplers

TINY = Sizes(vocabulary=150, layers=2, heads=4, key_heads=2, width=32, hidden=48, window=7)
LENGTH = 44  # Enough for attention to leave out masked keys.


def scale_of(family, path):
    if "token_embedding" in path:
        return 0.1  # A large one would only repeat its input.
    return 0.15 if family == "bart" else 0.4  # Its late norms would wash the tokens out.


def model_of(family, sampler="greedy", sizes=TINY):
    """With weights so large that each token depends on those before it."""
    model = generator(family, sizes)
    for seed, weight in enumerate(model.weights):
        if len(weight.shape) > 1:
            weight.assign(scale_of(family, weight.path) * random(*weight.shape, seed=seed))
    model.compile(sampler=sampler)
    return model


def check(model, inputs, stop=None, regions=1):
    with stock():
        expected = generate(model, inputs, stop)
    outcome = watch(lambda: generate(model, inputs, stop))
    np.testing.assert_array_equal(outcome.outputs, expected)
    assert (outcome.regions, outcome.left) == (regions, {})
    return outcome


@pytest.mark.parametrize("family", ["bart", "gemma", "gpt2", "llama", "mistral", "phi3", "qwen3"])
def test_a_padded_batch_decodes_greedily_with_fused_attention(family):
    outcome = check(model_of(family), prompts(family, TINY.vocabulary, [3, 6], LENGTH))
    assert len(np.unique(outcome.outputs[:, 6:])) > 3
    assert outcome.steps["Softmax"] == 1  # The sampler's.
    tokens = LENGTH - 3
    assert outcome.runs["Attention"] >= TINY.layers * tokens
    assert outcome.runs["Update"] == (2 * TINY.layers + 1) * tokens
    if family not in ("bart", "gpt2"):
        assert outcome.runs["Rotary"] >= 2 * TINY.layers * tokens
        assert outcome.runs["GatedMatMul"] >= TINY.layers * tokens


@pytest.mark.parametrize("sizes", [{"layers": 1, "key_heads": 1}, {"key_heads": 4}])
def test_other_numbers_of_layers_and_heads(sizes):
    model = model_of("llama", sizes=dataclasses.replace(TINY, **sizes))
    assert check(model, prompts("llama", TINY.vocabulary, [3], LENGTH)).steps["Softmax"] == 1


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_the_room_after_a_prompt_is_not_computed(family):
    model = model_of(family, sizes=dataclasses.replace(TINY, width=64, hidden=256))

    def work_before_the_loop(length):
        inputs = prompts(family, TINY.vocabulary, [3, 6], length)
        stop = tuple(map(int, check(model, inputs).outputs[:, 7]))
        return work_in_products(lambda: generate(model, inputs, stop))

    assert work_before_the_loop(100) == work_before_the_loop(25)


def test_a_model_so_large_that_grappler_saves_memory():
    sizes = Sizes(vocabulary=120000, layers=1, heads=8, width=512, hidden=64)
    model = generator("gpt2", sizes)
    model.compile(sampler="greedy")
    check(model, prompts("gpt2", sizes.vocabulary, [3], 6))


def test_stop_tokens_end_the_loop():
    model, inputs = model_of("gpt2"), prompts("gpt2", TINY.vocabulary, [3, 5], LENGTH)
    stop = tuple(map(int, generate(model, inputs)[:, 9]))
    outcome = check(model, inputs, stop)
    assert (outcome.outputs[:, 10:] == -1).all()
    assert outcome.runs["ArgExtreme"] <= 7


@pytest.mark.parametrize(
    "sampler",
    [
        lambda: samplers.TopKSampler(6, seed=3, temperature=2.0),
        lambda: samplers.TopPSampler(0.8, seed=4),
    ],
    ids=["top_k", "top_p"],
)
def test_a_seed_gives_stocks_tokens_and_moves_on(sampler):
    model, inputs = model_of("llama", sampler()), prompts("llama", TINY.vocabulary, [3], LENGTH)
    first = check(model, inputs, regions=2).outputs  # One says how many seeds to reserve.
    assert model.sampler.variables[0].numpy()[1] == LENGTH - 3
    assert (model.generate(inputs, stop_token_ids=None)["token_ids"] != first).any()


def test_sampling_that_stops_early_leaves_stocks_seed():
    model = model_of("gpt2", samplers.TopKSampler(6, seed=3))
    inputs = prompts("gpt2", TINY.vocabulary, [3], LENGTH)
    stop = (int(generate(model, inputs)[0, 9]),)
    tokens = check(model, inputs, stop, regions=2).runs["Multinomial"]
    assert model.sampler.variables[0].numpy()[1] == tokens <= 7


@pytest.mark.parametrize("sampler", ["beam", "contrastive"])
def test_searches(sampler):
    check(model_of("llama", sampler), prompts("llama", TINY.vocabulary, [3, 4], 12))


def test_no_token_copies_the_cache():
    code = """
        from tests.generation import test_hugging_face, test_keras_hub as hub
        for family in ("gemma", "llama"):
            hub.generate(hub.model_of(family), hub.prompts(family, 150, [3, 3], 700))
        test_hugging_face.generation("t5", max_new_tokens=200, min_new_tokens=200)()
        """
    log = run_snippet(code, env={"ZENTF_LOG": "debug", "ZENTF_VERIFY": "0"}).stderr
    copies = re.findall(r"copied a tensor of shape \[(.*)\] to update it", log)
    # A loop may copy each of its tensors once, on entry.
    assert 0 < len(copies) <= 3 * (2 * TINY.layers + 3), Counter(copies)
