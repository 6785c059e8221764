"""Time whole requests: padded texts, sound, photos, boxes and a chat that streams.

Weights are random. zentf runs each through zentf.compile, from NumPy to NumPy. Stock TensorFlow is
given ready tensors.
"""

import argparse
import contextlib
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.language_models import Sizes, generate, generator, prompts
from benchmarks.precisions import STOCK
from zentf._cli import timing
from zentf._cli.process import Remote

CHAT = Sizes(vocabulary=8192, layers=6)

Request = tuple[Callable[..., Any], list[np.ndarray]]  # A function, and its arguments.
random = np.random.default_rng(0)


def texts(batch: int, real: float, pooling: str) -> Request:
    """keras-hub's BERT in MiniLM's sizes, on 160 positions of which the share `real` is tokens."""
    import keras_hub
    import tensorflow as tf

    encoder = keras_hub.models.BertBackbone(8000, 6, 12, hidden_dim=384, intermediate_dim=1536)

    def embed(ids: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        outputs = encoder({"token_ids": ids, "padding_mask": mask, "segment_ids": 0 * ids})
        if pooling == "first":
            return outputs["pooled_output"]
        weights = tf.cast(mask, tf.float32)[..., None]
        return tf.reduce_sum(outputs["sequence_output"] * weights, 1) / tf.reduce_sum(weights, 1)

    spread = min(real, 1 - real) * random.permutation(np.linspace(-0.9, 0.9, batch))
    mask = (np.arange(160) < 160 * (real + spread[:, None])).astype(np.int32)
    return embed, [random.integers(1, 8000, mask.shape, np.int32) * mask, mask]


def speech(batch: int) -> Request:
    """Keyword spotting on a second of sound: log-mel features, and a depthwise network."""
    import keras
    import tensorflow as tf
    from keras import layers

    network = keras.Sequential([keras.Input((98, 40, 1)), layers.Conv2D(64, (10, 4), 2, "same")])
    for _ in range(4):
        network.add(layers.DepthwiseConv2D(3, padding="same", activation="relu"))
        network.add(layers.Conv2D(64, 1, activation="relu"))
    network.add(layers.GlobalAveragePooling2D())
    network.add(layers.Dense(12))
    bank = tf.signal.linear_to_mel_weight_matrix(40, 257, 16000, 20.0, 7600.0).numpy()

    def spot(wave: tf.Tensor) -> tf.Tensor:
        power = tf.square(tf.abs(tf.signal.stft(wave, 400, 160, 512)))
        return network(tf.math.log(power @ bank + 1e-6)[..., None])

    return spot, [random.standard_normal((batch, 16000), np.float32) / 10]


def jpeg() -> Request:
    """A JPEG of 1440 x 1080, shrunk with antialiasing for MobileNetV2."""
    import keras
    import tensorflow as tf

    network = keras.applications.MobileNetV2(weights=None)
    photo = tf.image.resize(random.uniform(0, 255, (45, 60, 3)), (1080, 1440))

    def classify(file: tf.Tensor) -> tf.Tensor:
        pixels = tf.image.resize(tf.io.decode_jpeg(file, 3), (224, 224), "bicubic", antialias=True)
        return network(pixels[None] / 127.5 - 1)

    return classify, [np.array(tf.io.encode_jpeg(tf.cast(photo, tf.uint8), quality=85).numpy())]


def crops(boxes: int) -> Request:
    """The second stage of a detector: crops of a feature map, and a small head."""
    import keras
    import tensorflow as tf
    from keras import layers

    head = keras.Sequential([keras.Input((14, 14, 256)), layers.MaxPool2D()])
    head.add(layers.SeparableConv2D(256, 3, activation="relu"))
    head.add(layers.GlobalAveragePooling2D())
    head.add(layers.Dense(91))

    def classify(features: tf.Tensor, corners: tf.Tensor) -> tf.Tensor:
        images = tf.zeros(tf.shape(corners)[0], tf.int32)
        return head(tf.image.crop_and_resize(features, corners, images, (14, 14)))

    corners = np.sort(random.random((boxes, 2, 2), np.float32), axis=1).reshape(boxes, 4)
    return classify, [random.standard_normal((1, 20, 20, 256), np.float32), corners]


def detections(score_step: float) -> Request:
    """The best 100 of 3,228 boxes in 90 classes. A coarse `score_step` makes scores tie."""
    import tensorflow as tf

    def suppress(corners: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        scores = tf.sigmoid(logits)
        return tf.image.combined_non_max_suppression(corners, scores, 100, 100, 0.6, 1e-8)[0]

    corners = np.sort(random.random((1, 3228, 2, 2), np.float32), axis=2).reshape(1, -1, 1, 4)
    logits = np.round(random.normal(-4.6, 0.55, (1, 3228, 90)) / score_step) * score_step
    return suppress, [corners, logits.astype(np.float32)]


def streamed_token(room: int) -> Request:
    """A token at position 16 of a cache that lives in a variable."""
    import tensorflow as tf

    model = generator("llama", CHAT)
    head = CHAT.key_heads, CHAT.width // CHAT.heads
    cache = tf.Variable(tf.zeros((1, CHAT.layers, 2, room, *head)))

    def step(token: tf.Tensor, position: tf.Tensor) -> tf.Tensor:
        logits, _, updated = model.call_with_cache(token, cache.read_value(), position)
        cache.assign(updated)
        return logits

    return step, [np.array([[7]], np.int32), np.array(16, np.int32)]


def reply(room: int) -> Callable[[], Any]:
    """keras-hub's `generate` in SmolLM2's sizes: 16 tokens in, and up to 32 out."""
    model = generator("llama", Sizes())
    model.compile(sampler="greedy")
    last = generate(model, prompts("llama", Sizes.vocabulary, [16], 48))[0, -1]
    inputs = prompts("llama", Sizes.vocabulary, [16], 48)
    padded = {name: np.pad(value, [(0, 0), (0, room - 48)]) for name, value in inputs.items()}
    return lambda: generate(model, padded, (int(last),))[:, :48]


REQUESTS: dict[str, Callable[[], Request]] = {
    "padded_texts": lambda: texts(16, 0.4, "mean"),
    "padded_texts_first": lambda: texts(16, 0.4, "first"),
    "full_texts": lambda: texts(16, 1, "mean"),
    "speech": lambda: speech(8),
    "jpeg": jpeg,
    "crops": lambda: crops(300),
    "detections": lambda: detections(1e-9),
    "tied_detections": lambda: detections(0.05),
    "token_in_64": lambda: streamed_token(64),
    "token_in_2048": lambda: streamed_token(2048),
}
REPLIES = {"reply_in_64": 64, "reply_in_1024": 1024}


def served(request: Request, compiled: bool) -> Callable[[], Any]:
    import tensorflow as tf

    import zentf

    function, arguments = request
    tensors = [tf.constant(x) for x in arguments]
    specs = [tf.TensorSpec([None, *x.shape[1:]][: x.ndim], x.dtype) for x in tensors]
    graph = tf.function(function, input_signature=specs)
    call, values = (zentf.compile(graph), arguments) if compiled else (graph, tensors)
    return lambda: call(*values)


class Program:
    def load(self, name: str, compiled: bool) -> np.ndarray:
        import keras

        keras.utils.set_random_seed(0)
        self._call = reply(REPLIES[name]) if name in REPLIES else served(REQUESTS[name](), compiled)
        return np.asarray(self._call())

    def burst(self, seconds: float) -> list[float]:
        return timing.burst(self._call, seconds)


def report(name: str, rounds: int) -> None:
    with contextlib.ExitStack() as stack:
        remotes = {
            engine: stack.enter_context(Remote("benchmarks.whole_requests:Program", env))
            for engine, env in {"stock": STOCK, "zentf": {}}.items()
        }
        expected, output = (r.call("load", name, e == "zentf") for e, r in remotes.items())
        turns = list(timing.take_turns(remotes, rounds, 0.15))
    stock, ours = ([each[engine] for each in turns] for engine in remotes)
    ms = [f"{1e3 * statistics.median(map(statistics.median, b)):.2f}" for b in (stock, ours)]
    error = timing.largest_difference([output], [expected])
    print(f"| {name} | {' | '.join(ms)} | {timing.speedup(ours, stock):.2f} | {error:.0e} |")


def main() -> None:
    cases = [*REQUESTS, *REPLIES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=cases, help=", ".join(cases))
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    if unknown := set(args.cases) - set(cases):
        parser.error(f"no case named {unknown.pop()}")
    print("| Case | Stock, ms | zentf, ms | Speed-up | Error |")
    for name in args.cases:
        report(name, args.rounds)


if __name__ == "__main__":
    main()
