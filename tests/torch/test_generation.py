"""Hugging Face's `generate`, and the caches behind it."""

import threading

import pytest
import torch
import transformers
from torch.nn import functional

from tests.support import run_snippet
from tests.torch.common import assert_same, compiled, watching

GREEDY = {"do_sample": False, "min_new_tokens": 6, "max_new_tokens": 6, "pad_token_id": 0}


def llama():
    config = transformers.LlamaConfig(
        vocab_size=300,
        hidden_size=96,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=6,
        num_key_value_heads=2,
        initializer_range=0.2,
    )
    return transformers.LlamaForCausalLM(config).eval()


def generate(model, ids, **options):
    result = model.generate(
        ids, output_logits=True, return_dict_in_generate=True, **GREEDY, **options
    )
    return result.sequences, result.logits


@pytest.mark.parametrize("cache", ["static", None])
def test_a_padded_batch_gives_eagers_tokens(cache):
    model = llama()
    mask = (torch.arange(9) >= torch.tensor([[0], [4]])).long()
    options = {"ids": torch.randint(3, 300, (2, 9)), "attention_mask": mask}
    expected = generate(model, cache_implementation=cache, **options)
    model.forward = compiled(model.forward)
    with watching() as seen:
        assert_same(generate(model, cache_implementation=cache, **options), expected, 1e-4)
    assert seen.calls["_ZentfRegion"] == 6 and not seen.notes
    assert (seen.calls["_ZentfAttention"], seen.calls["_ZentfRotary"]) == (12, 24)
    assert seen.left.keys() <= {"aten.copy_.default"}  # The prompt sets a new counter.


def test_a_streamer_gets_each_token_on_another_thread():
    class Streamer(list):
        put = list.append

        def end(self):
            pass

    model, ids, streamer = llama(), torch.randint(3, 300, (1, 5)), Streamer()
    expected = model.generate(ids, **GREEDY)
    model.forward = compiled(model.forward)
    options = GREEDY | {"streamer": streamer, "cache_implementation": "static"}
    with watching() as seen:
        thread = threading.Thread(target=model.generate, args=[ids], kwargs=options)
        thread.start()
        thread.join()
    assert torch.cat([each.flatten() for each in streamer]).equal(expected[0])
    assert seen.calls["_ZentfRegion"] == 6


def test_a_static_cache_is_neither_copied_nor_repeated():
    script = """
        import sys, torch
        from tests.torch.test_generation import compiled, generate, llama
        for dtype in (torch.float32, torch.bfloat16):
            model = llama().to(dtype)
            model.forward = compiled(model.forward)
            ids = torch.ones(1, 4, dtype=torch.long)
            generate(model, ids, cache_implementation="static", max_cache_len=777)
    """
    log = run_snippet(script, env={"ZENTF_LOG": "debug"}).stderr
    steps = [text for text in log.split("a version of the program")[1:] if "= 777" in text]
    assert "kv_repeats=3" in steps[-1] and "Scatter{axis=2}" in steps[-1]
    # Only the prompt's call, which makes the cache, may copy it.
    assert log.count("to update it") <= 2 * 4


def decode(cache, position, row):
    cache.index_copy_(2, position, row)
    allowed = torch.arange(cache.shape[2])[None] <= position
    return functional.scaled_dot_product_attention(row, cache, cache, allowed)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("write", ["tensor", "data", "older_numpy_view"])
def test_a_nan_among_the_masked_keys_shows(dtype, write):
    """We leave out masked keys while we know that they are finite."""
    cache, twin = (torch.zeros(1, 2, 2048, 64, dtype=dtype) for _ in range(2))
    view = cache.view(torch.uint8).numpy() if write == "older_numpy_view" else None
    fast, address = compiled(decode), cache.data_ptr()
    for step in range(5):
        position, row = torch.tensor([step]), torch.randn(1, 2, 1, 64, dtype=dtype)
        if step == 3:
            twin[0, 1, 2000] = torch.nan
            if view is None:
                (cache if write == "tensor" else cache.data)[0, 1, 2000] = torch.nan
            else:
                view[0, 1, 2000] = 255
        with watching() as seen:
            ours = fast(cache, position, row)
        assert_same(ours[:, 0], decode(twin, position, row)[:, 0])
        assert ours[:, 1].isnan().all() == (step >= 3)
        assert seen.calls["_ZentfCast"] <= 2 * (dtype != torch.float32)  # The row, and the result.
    assert_same(cache, twin)
    assert cache.data_ptr() == address
