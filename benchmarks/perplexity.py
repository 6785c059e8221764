"""Pretrained GPT-2's perplexity on a real text, with each format of ZENTF_WEIGHTS.

The text is the prose of the Python language reference, which ships with Python.
"""

import argparse
import math
import pydoc_data.topics
import sys

from zentf._cli.process import Remote

WINDOW = 256
MODES = {
    "stock": {"TF_ENABLE_ZENDNN_OPTS": "0"},
    **{form: {"ZENTF_WEIGHTS": form} for form in ("float32", "bf16", "int8", "int4")},
}


def prose() -> str:
    """Return the reference's paragraphs, without repeats, code or tables."""
    topics = (text for _, text in sorted(pydoc_data.topics.topics.items()))
    paragraphs = dict.fromkeys(part for text in topics for part in text.split("\n\n"))
    return "\n".join(" ".join(p.split()) for p in paragraphs if p[:1].isalpha() and p.endswith("."))


class Scorer:
    def perplexity(self, name: str, windows: int) -> float:
        import tensorflow as tf
        import transformers

        model = transformers.TFAutoModelForCausalLM.from_pretrained(name, use_safetensors=True)
        ids = transformers.AutoTokenizer.from_pretrained(name)(prose()).input_ids
        rows = tf.reshape(ids[: windows * WINDOW], (windows, 1, WINDOW))
        logits = tf.function(lambda row: model(row, use_cache=False).logits)
        loss = tf.nn.sparse_softmax_cross_entropy_with_logits
        losses = [tf.reduce_mean(loss(row[:, 1:], logits(row)[:, :-1])) for row in rows]
        return math.exp(float(tf.reduce_mean(losses)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modes", nargs="*", default=list(MODES), help="the first is the baseline")
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--windows", type=int, default=8, help=f"of {WINDOW} tokens each")
    args = parser.parse_args()
    if unknown := set(args.modes) - set(MODES):
        parser.error(f"no mode named {min(unknown)}; choose from {', '.join(MODES)}")
    print(
        f"{args.model}, {args.windows * WINDOW} tokens of Python {sys.version.split()[0]}'s manual"
    )
    baseline = None
    for mode in args.modes:
        with Remote("benchmarks.perplexity:Scorer", MODES[mode]) as scorer:
            value = scorer.call("perplexity", args.model, args.windows)
        baseline = baseline or value
        print(f"{mode:8} perplexity {value:8.3f}  {value / baseline - 1:+.2%}", flush=True)


if __name__ == "__main__":
    main()
