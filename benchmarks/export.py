"""Export a model as users do, with its weights in variables and its batch size open."""

import argparse
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from benchmarks.models import MODELS, Inputs

PRETRAINED = {
    "hf_minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "hf_distilbert": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "hf_bert": "google-bert/bert-base-uncased",
    "hf_roberta": "FacebookAI/roberta-base",
    "hf_distilgpt2": "distilbert/distilgpt2",
}
SENTENCE = "The film starts slowly, but by the second hour I had forgotten that I was in a cinema."


def make_lifelike(model: keras.Model, sample: list[np.ndarray], rng: np.random.Generator) -> None:
    """Give biases and norms values that matter, so that a kernel which drops one is caught."""
    for weight in model.weights:
        if weight.name in ("bias", "beta"):
            weight.assign(rng.normal(0, 0.1, weight.shape))
        elif weight.name == "gamma":
            weight.assign(rng.uniform(0.5, 1.0, weight.shape))
    norms = [x for x in model._flatten_layers() if isinstance(x, keras.layers.BatchNormalization)]
    for norm in norms:
        norm.momentum = 0.0
    if norms:
        model(sample if len(sample) > 1 else sample[0], training=True)


def export_keras(name: str, path: Path) -> Inputs:
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    model, inputs = MODELS[name]()
    make_lifelike(model, inputs(rng, 4), rng)

    def serve(*xs: tf.Tensor) -> Any:
        return tf.cast(model(list(xs) if len(xs) > 1 else xs[0], training=False), tf.float32)

    archive = keras.export.ExportArchive()
    archive.track(model)
    specs = [tf.TensorSpec(x.shape, x.dtype, f"x{i:02}") for i, x in enumerate(model.inputs)]
    archive.add_endpoint("serve", serve, specs)
    archive.write_out(str(path), verbose=False)
    return inputs


def export_pretrained(name: str, path: Path) -> Inputs:
    """Export a Hugging Face model's last hidden state, with the sentence's length open too."""
    import transformers

    model = transformers.TFAutoModel.from_pretrained(name, use_safetensors=True)
    module = tf.Module()
    module.weights = list(model.weights)
    module.serve = tf.function(
        lambda ids, mask: model(input_ids=ids, attention_mask=mask).last_hidden_state,
        input_signature=[tf.TensorSpec([None, None], tf.int32, f"x{i:02}") for i in range(2)],
    )
    tf.saved_model.save(module, str(path), signatures={"serve": module.serve})
    ids = np.array(transformers.AutoTokenizer.from_pretrained(name)(SENTENCE).input_ids, np.int32)
    return lambda _, n: [np.tile(row, (n, 1)) for row in (ids, np.ones_like(ids))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=[*MODELS, *PRETRAINED])
    parser.add_argument("folder", type=Path, help="gets saved_model/ and inputs_<batch>.npz")
    parser.add_argument("batches", type=int, nargs="*")
    args = parser.parse_args()
    path = args.folder / "saved_model"
    if args.name in PRETRAINED:
        inputs = export_pretrained(PRETRAINED[args.name], path)
    else:
        inputs = export_keras(args.name, path)
    for batch in args.batches:
        np.savez(args.folder / f"inputs_{batch}.npz", *inputs(np.random.default_rng(batch), batch))


if __name__ == "__main__":
    main()
