"""keras-hub's text generators at any size, with random weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Sizes:
    """By default those of SmolLM2-135M."""

    vocabulary: int = 49152
    layers: int = 30
    heads: int = 9
    key_heads: int = 3
    width: int = 576
    hidden: int = 1536
    window: int = 128


def generator(family: str, sizes: Sizes) -> Any:
    import keras
    from keras_hub import models as hub

    common = {
        "vocabulary_size": sizes.vocabulary,
        "num_layers": sizes.layers,
        "hidden_dim": sizes.width,
        "intermediate_dim": sizes.hidden,
    }
    plain = common | {"num_heads": sizes.heads, "max_sequence_length": 1024}
    grouped = common | {"num_query_heads": sizes.heads, "num_key_value_heads": sizes.key_heads}
    windowed = grouped | {
        "head_dim": sizes.width // sizes.heads,
        "sliding_window_size": sizes.window,
    }
    capped = {"attention_logit_soft_cap": 50.0, "final_logit_soft_cap": 30.0}
    families: dict[str, Callable[[], Any]] = {
        "bart": lambda: hub.BartSeq2SeqLM(hub.BartBackbone(**plain)),
        "gemma": lambda: hub.GemmaCausalLM(
            hub.GemmaBackbone(**windowed, **capped, use_sliding_window_attention=True)
        ),
        "gpt2": lambda: hub.GPT2CausalLM(hub.GPT2Backbone(**plain)),
        "llama": lambda: hub.LlamaCausalLM(hub.LlamaBackbone(**grouped)),
        "mistral": lambda: hub.MistralCausalLM(
            hub.MistralBackbone(**grouped, sliding_window=sizes.window)
        ),
        "phi3": lambda: hub.Phi3CausalLM(hub.Phi3Backbone(**grouped)),
        "qwen3": lambda: hub.Qwen3CausalLM(hub.Qwen3Backbone(**windowed)),
    }
    keras.utils.set_random_seed(0)
    return families[family]()


def prompts(family: str, vocabulary: int, lengths: list[int], total: int) -> dict[str, Any]:
    """Random ones of these lengths, padded to `total` tokens."""
    mask = np.arange(total) < np.array(lengths)[:, None]
    ids = np.random.default_rng(0).integers(1, vocabulary, mask.shape, np.int32) * mask
    sides = ("encoder_", "decoder_") if family == "bart" else ("",)
    inputs = {"token_ids": ids, "padding_mask": mask}
    return {side + name: value for side in sides for name, value in inputs.items()}


def generate(model: Any, inputs: dict[str, Any], stop: tuple[int, ...] | None = None) -> Any:
    """Return the tokens, with -1 after a stop token. A seeded sampler starts afresh."""
    for state in model.sampler.variables:
        state.assign([state[0], 0])
    outputs = model.generate(inputs, stop_token_ids=stop)
    side = "decoder_" if "decoder_token_ids" in outputs else ""
    return np.where(outputs[f"{side}padding_mask"], outputs[f"{side}token_ids"], -1)
