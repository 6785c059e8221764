"""A pretrained language model's perplexity in each precision, and its divergence from the first.

The text is the prose of the Python language reference, which ships with Python. The mode q4_0 is
stock with weights rounded as llama.cpp rounds them. It needs a Llama, and the package gguf.
"""

import argparse
import math
import pydoc_data.topics
import sys
from typing import Any

import numpy as np

from benchmarks.precisions import PRECISIONS, STOCK
from zentf._cli.process import Remote

WINDOW = 256
MODES = {"stock": STOCK, **PRECISIONS}


def prose() -> str:
    """Return the reference's paragraphs, without repeats, code or tables."""
    topics = (text for _, text in sorted(pydoc_data.topics.topics.items()))
    paragraphs = dict.fromkeys(part for text in topics for part in text.split("\n\n"))
    return "\n".join(" ".join(p.split()) for p in paragraphs if p[:1].isalpha() and p.endswith("."))


def round_as_q4_0(backbone: Any) -> None:
    """llama.cpp keeps a vocabulary's layer in Q8_0, or in the coarser Q6_K if its width allows."""
    from gguf import GGMLQuantizationType as Type
    from gguf import quants

    def rounded(rows: np.ndarray, form: Any) -> Any:
        return quants.dequantize(quants.quantize(np.ascontiguousarray(rows), form), form)

    for weight in backbone.weights:
        values = weight.numpy()
        if weight.name == "embeddings":
            weight.assign(rounded(values, Type.Q8_0))
        elif weight.name == "kernel":
            joins_heads = "attention_output" in weight.path
            matrix = values.reshape((-1, values.shape[-1]) if joins_heads else (len(values), -1))
            weight.assign(rounded(matrix.T, Type.Q4_0).T.reshape(values.shape))


class Scorer:
    def load(self, name: str, as_q4_0: bool) -> list[int]:
        """Return the text's tokens."""
        import tensorflow as tf
        import transformers

        if transformers.AutoConfig.from_pretrained(name).model_type == "llama":
            from keras_hub.models import Llama3CausalLM

            model = Llama3CausalLM.from_preset(f"hf://{name}", preprocessor=None, dtype="float32")
            if as_q4_0:
                round_as_q4_0(model.backbone)
            self._logits = tf.function(
                lambda ids: model({"token_ids": ids, "padding_mask": tf.ones_like(ids)})
            )
        elif as_q4_0:
            raise ValueError("q4_0 needs a Llama")
        else:
            model = transformers.TFAutoModelForCausalLM.from_pretrained(name, use_safetensors=True)
            self._logits = tf.function(lambda ids: model(ids, use_cache=False).logits)
        return list(transformers.AutoTokenizer.from_pretrained(name)(prose()).input_ids)

    def log_probabilities(self, ids: np.ndarray) -> Any:
        """Of what follows each token but the last."""
        import tensorflow as tf

        return tf.nn.log_softmax(self._logits(ids[None])[0, :-1]).numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modes", nargs="*", default=list(MODES), help="the first is the baseline")
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--windows", type=int, default=8, help=f"of {WINDOW} tokens each")
    args = parser.parse_args()
    if unknown := set(args.modes) - {*MODES, "q4_0"}:
        parser.error(f"no mode named {min(unknown)}; choose from {', '.join(MODES)}, q4_0")
    print(
        f"{args.model}, {args.windows * WINDOW} tokens of Python {sys.version.split()[0]}'s manual"
    )
    first = None
    for mode in args.modes:
        with Remote("benchmarks.perplexity:Scorer", MODES.get(mode, STOCK)) as scorer:
            ids = scorer.call("load", args.model, mode == "q4_0")
            rows = np.array(ids[: args.windows * WINDOW], np.int32).reshape(-1, WINDOW)
            logs = np.concatenate([scorer.call("log_probabilities", row) for row in rows])
        value = math.exp(-logs[np.arange(len(logs)), rows[:, 1:].ravel()].mean(dtype=np.float64))
        first = first or (logs, value)
        divergence = np.mean([np.exp(p) @ (p - q) for p, q in zip(first[0], logs, strict=True)])
        print(
            f"{mode:12} perplexity {value:8.3f}  {value / first[1] - 1:+.2%}  KL {divergence:.2g}",
            flush=True,
        )


if __name__ == "__main__":
    main()
