"""Continue a text with a pretrained GPT-2, a token at a time over a key/value cache.

Try it with ZENTF_WEIGHTS=int8: decoding is bound by how fast the weights can be read.
"""

import argparse
from typing import Any

import tensorflow as tf
import transformers


def generate(name: str, prompt: str, count: int) -> str:
    """Return the prompt and the `count` tokens that greedy decoding puts after it."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.TFGPT2LMHeadModel.from_pretrained(name, use_safetensors=True)
    layers, heads = model.config.n_layer, model.config.n_head
    head_size = model.config.n_embd // heads

    def step(ids: tf.Tensor, cache: list[tf.Tensor]) -> tuple[Any, list[Any]]:
        output = model(input_ids=ids, past_key_values=cache, use_cache=True)
        return tf.argmax(output.logits[:, -1:], -1, tf.int32), list(output.past_key_values)

    # The lengths are left open, so the prompt and every later token share one graph.
    cache_spec = [tf.TensorSpec([2, 1, heads, None, head_size])] * layers
    graph = tf.function(step, input_signature=[tf.TensorSpec([1, None], tf.int32), cache_spec])

    tokens = tokenizer(prompt or tokenizer.bos_token).input_ids
    ids, cache = tf.constant([tokens]), [tf.zeros([2, 1, heads, 0, head_size])] * layers
    for _ in range(count):
        ids, cache = graph(ids, cache)
        tokens.append(int(ids[0, 0]))
    return str(tokenizer.decode(tokens))


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "prompt", nargs="?", default="The old lighthouse keeper opened the door and"
    )
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--tokens", type=int, default=30)
    args = parser.parse_args(argv)
    print(generate(args.model, args.prompt, args.tokens))


if __name__ == "__main__":
    main()
