"""Rank sentences by their nearness in meaning to a question, with a pretrained MiniLM."""

import argparse

import tensorflow as tf
import transformers

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "Knead the dough and let it rise for an hour before it goes in the oven.",
    "The night train to Vienna leaves from platform four.",
    "A processor's cache holds the data that it has used most recently.",
    "Tomatoes need plenty of sun.",
]


def search(question: str) -> dict[str, float]:
    """Return each sentence with its cosine to the question, nearest first."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.TFAutoModel.from_pretrained(MODEL, use_safetensors=True)

    def embed(ids: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        states = model(input_ids=ids, attention_mask=mask).last_hidden_state
        total = tf.reduce_sum(states * tf.cast(mask, tf.float32)[..., None], axis=1)
        return tf.math.l2_normalize(total, axis=1)

    # One graph serves any number of sentences of any length.
    graph = tf.function(embed, input_signature=[tf.TensorSpec([None, None], tf.int32)] * 2)
    tokens = tokenizer([question, *SENTENCES], padding=True, truncation=True, return_tensors="tf")
    vectors = graph(tokens.input_ids, tokens.attention_mask).numpy()
    cosines = zip(SENTENCES, (vectors[1:] @ vectors[0]).tolist(), strict=True)
    return dict(sorted(cosines, key=lambda pair: -pair[1]))


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", default="How do I bake bread?")
    for sentence, cosine in search(parser.parse_args(argv).question).items():
        print(f"{cosine:9.6f}  {sentence}")


if __name__ == "__main__":
    main()
