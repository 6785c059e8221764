"""How close a pretrained classifier stays to float32 on your photos, in each integer format."""

import argparse
from pathlib import Path
from typing import Any

import keras
import keras_hub
import numpy as np
from scipy import special

import zentf

SIDE = 224
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
PHOTOS_FOR_EACH_EXAMPLE = 5  # One of so many calibrates, and the others are scored.


def read_photo(path: Path) -> Any:
    """Return a batch of one, scaled as timm's models expect."""
    photo = keras.utils.load_img(path, target_size=(SIDE, SIDE), keep_aspect_ratio=True)
    return np.array([(np.asarray(photo) / 255 - IMAGENET_MEAN) / IMAGENET_DEVIATION], np.float32)


def predict(model: Any, photos: list[np.ndarray], **options: Any) -> Any:
    logits = np.concatenate(list(map(zentf.compile(model, **options), photos)))
    return special.softmax(np.float64(logits), axis=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of .jpg files")
    parser.add_argument("--model", default="timm/resnet50.a1_in1k", help="that keras-hub converts")
    args = parser.parse_args()
    scored = list(map(read_photo, sorted(args.folder.glob("*.jpg"))))
    if len(scored) < 2:
        parser.error(f"{args.folder} needs at least two .jpg files")
    examples = scored[::PHOTOS_FOR_EACH_EXAMPLE]
    del scored[::PHOTOS_FOR_EACH_EXAMPLE]

    model = keras_hub.models.ImageClassifier.from_preset(f"hf://{args.model}", preprocessor=None)
    expected = predict(model, scored)
    print(f"{args.model}: {len(examples)} photos calibrate, and {len(scored)} are scored")
    for name, activations, calibration in (
        ("int16", "int16", None),
        ("int8", "int8", None),
        ("calibrated", "int8", examples),
    ):
        actual = predict(model, scored, activations=activations, calibration=calibration)
        divergence = special.rel_entr(expected, actual).sum(1).mean()
        kept = np.mean(actual.argmax(1) == expected.argmax(1))
        print(f"{name:12} KL {divergence:.1e}  same top class {kept:.1%}", flush=True)


if __name__ == "__main__":
    main()
