"""Classify a photo with a pretrained ResNet-50. The plugin needs no line of code here."""

import argparse

import skimage
import tensorflow as tf
import transformers

MODEL = "microsoft/resnet-50"


def classify(path: str | None) -> dict[str, float]:
    """Return the five likeliest labels with their probabilities."""
    photo = skimage.io.imread(path) if path else skimage.data.chelsea()
    if photo.ndim == 2:
        photo = skimage.color.gray2rgb(photo)
    prepare = transformers.AutoImageProcessor.from_pretrained(MODEL, use_fast=False)
    model = transformers.TFResNetForImageClassification.from_pretrained(MODEL, use_safetensors=True)

    predict = tf.function(lambda pixels: tf.nn.softmax(model(pixels).logits))
    best = tf.math.top_k(predict(prepare(photo[..., :3], return_tensors="tf").pixel_values)[0], 5)
    labels = [model.config.id2label[int(index)] for index in best.indices]
    return dict(zip(labels, best.values.numpy().tolist(), strict=True))


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", help="a cat by default")
    for label, probability in classify(parser.parse_args(argv).photo).items():
        print(f"{probability:.6f}  {label}")


if __name__ == "__main__":
    main()
