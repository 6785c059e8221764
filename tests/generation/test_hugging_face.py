"""The loop of Hugging Face's `generate` is ours, and gives stock's tokens."""

import os
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

import zentf
from tests.support.graphs import random, stock
from tests.support.rewrites import ids, watch

VOCABULARY, LAYERS, NEW = 120, 2, 40
TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 1}


def model_and_inputs(family):
    # transformers would set TF_USE_LEGACY_KERAS for good, and so for the tests that follow.
    with mock.patch.dict(os.environ):
        import transformers as hf

        classes = hf.TFGPT2LMHeadModel, hf.TFT5ForConditionalGeneration
        whisper = hf.TFWhisperForConditionalGeneration
    mask = np.int32([[1, 1, 1, 1, 1], [0, 0, 1, 1, 1]])
    text = {"input_ids": (2 + ids(2, 5, below=VOCABULARY - 2)) * mask, "attention_mask": mask}
    if family == "gpt2":
        return classes[0](hf.GPT2Config(VOCABULARY, 256, 64, LAYERS, 4, **TOKENS)), text
    if family == "t5":
        config = hf.T5Config(VOCABULARY, 64, 16, 96, LAYERS, LAYERS, 4, decoder_start_token_id=0)
        return classes[1](config), text
    config = hf.WhisperConfig(
        *(VOCABULARY, 8, 1, 4, LAYERS, 4, 96, 96),
        d_model=64,
        max_source_positions=10,
        max_target_positions=256,
        suppress_tokens=[3, 4],
        begin_suppress_tokens=[5, 1],
        decoder_start_token_id=2,
        forced_decoder_ids=[[1, 9], [2, 10], [3, 11]],
        **TOKENS,
    )
    return whisper(config), {"input_features": random(2, 8, 20)}


def generation(family, wrap=tf.function, rows=2, **options):
    model, inputs = model_and_inputs(family)
    model.build_in_name_scope()
    for seed, weight in enumerate(model.weights):
        if len(weight.shape) > 1:
            weight.assign(0.2 * random(*weight.shape, seed=seed))
    options = {"max_new_tokens": NEW} | options
    function = wrap(lambda inputs: model.generate(**inputs, **options))
    return lambda: function({name: tf.constant(value[:rows]) for name, value in inputs.items()})


def check(call):
    with stock():
        expected = call()
    outcome = watch(call)
    np.testing.assert_array_equal(outcome.outputs, expected)
    assert outcome.left == {}
    assert outcome.steps["Loop"] == 1
    assert outcome.regions <= 10
    return outcome


@pytest.mark.parametrize("family", ["gpt2", "t5", "whisper"])
def test_greedy_decoding_with_fused_attention(family):
    outcome = check(generation(family, min_length=NEW))
    assert outcome.runs["Attention"] >= LAYERS * (NEW - 6)
    assert outcome.runs["Softmax"] <= 2 * LAYERS  # Those of a first token that sees only itself.
    assert outcome.runs["Branch"] >= NEW - 6


def test_under_compile_with_a_penalty():
    check(generation("gpt2", zentf.compile, repetition_penalty=1.3))


@pytest.mark.parametrize("cut", [{"top_k": 7}, {"top_k": 0, "top_p": 0.8}], ids=["top_k", "top_p"])
def test_a_seed_gives_stocks_tokens(cut):
    check(generation("gpt2", rows=1, do_sample=True, temperature=1.5, seed=[4, 2], **cut))


def test_beam_search():
    check(generation("gpt2", num_beams=3, max_new_tokens=8))
