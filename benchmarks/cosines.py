"""How close a pretrained encoder's embeddings of paragraphs stay to stock's, in each precision."""

import argparse
from typing import Any

import numpy as np

from benchmarks.perplexity import prose
from benchmarks.precisions import PRECISIONS, STOCK
from zentf._cli.process import Remote


class Encoder:
    def embed(self, name: str, count: int) -> Any:
        """Return unit vectors: the means of the last layer's states."""
        import tensorflow as tf
        import transformers

        model = transformers.TFAutoModel.from_pretrained(name, use_safetensors=True)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)

        def embedding(ids: tf.Tensor) -> Any:
            return tf.math.l2_normalize(tf.reduce_mean(model(ids[None]).last_hidden_state[0], 0))

        graph = tf.function(embedding, input_signature=[tf.TensorSpec([None], tf.int32)])
        texts = prose().splitlines()[:count]
        return np.array([graph(ids) for ids in tokenizer(texts, truncation=True).input_ids])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modes", nargs="*", default=list(PRECISIONS))
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--paragraphs", type=int, default=100)
    args = parser.parse_args()
    if unknown := set(args.modes) - set(PRECISIONS):
        parser.error(f"no mode named {min(unknown)}; choose from {', '.join(PRECISIONS)}")

    def embed(env: dict[str, str]) -> Any:
        with Remote("benchmarks.cosines:Encoder", env) as encoder:
            return encoder.call("embed", args.model, args.paragraphs)

    expected = embed(STOCK)
    for mode in args.modes:
        cosines = (embed(PRECISIONS[mode]) * expected).sum(1)
        print(f"{mode:12} mean cosine {cosines.mean():.5f}  least {cosines.min():.5f}", flush=True)


if __name__ == "__main__":
    main()
