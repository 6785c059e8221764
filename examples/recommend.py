"""Train a small recommender on made-up clicks, and rank the whole catalogue for one user.

Each user clicks on items of one genre, so good recommendations are of that genre.
"""

import keras
import numpy as np
from keras import layers, ops

ITEMS, GENRES, HISTORY = 200, 5, 8


def items_of(genres: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw items of each user's genre. An item's genre is its number modulo GENRES."""
    return np.asarray(rng.integers(ITEMS // GENRES, size=(len(genres), count)) * GENRES + genres)


def build() -> keras.Model:
    history = keras.Input((HISTORY,), dtype="int32")
    candidate = keras.Input((1,), dtype="int32")
    taste = ops.mean(layers.Embedding(ITEMS, 16)(history), axis=1)
    item = ops.sum(layers.Embedding(ITEMS, 16)(candidate), axis=1)
    x = layers.concatenate([taste, item, taste * item])
    for width in (64, 32):
        x = layers.Dense(width, activation="relu")(x)
    return keras.Model([history, candidate], layers.Dense(1)(x))


def train(rng: np.random.Generator) -> keras.Model:
    users = rng.integers(GENRES, size=(20000, 1))
    candidates = rng.integers(ITEMS, size=users.shape)
    clicks = candidates % GENRES == users
    model = build()
    model.compile(keras.optimizers.Adam(0.01), keras.losses.BinaryCrossentropy(from_logits=True))
    model.fit([items_of(users, HISTORY, rng), candidates], clicks, batch_size=200, verbose=0)
    return model


def scores(model: keras.Model, history: np.ndarray) -> np.ndarray:
    inputs = [np.tile(history, (ITEMS, 1)), np.arange(ITEMS)[:, None]]
    return np.ravel(model.predict(inputs, batch_size=ITEMS, verbose=0))


def main() -> None:
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    history = items_of(np.array([[3]]), HISTORY, rng)
    print("For a user who has clicked on genre 3:")
    for item in np.argsort(-scores(train(rng), history))[:5]:
        print(f"  item {item:3}, of genre {item % GENRES}")


if __name__ == "__main__":
    main()
