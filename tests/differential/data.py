"""What real data has and normal noise lacks.

Each kind takes a NumPy generator, noise of the wanted shape, which it may change, and the program's
large offset.
"""

import math

import numpy as np


def patch(generator, shape):
    """A box. Most span the last axis, as a hole in an image spans its channels."""
    box = []
    for axis, size in enumerate(shape):
        length = generator.integers(1, size + 1)
        start = generator.integers(size - length + 1)
        whole = 0 < axis == len(shape) - 1 and generator.random() < 0.8
        box.append(slice(None) if whole else slice(start, start + length))
    return tuple(box)


def selection(generator, shape):
    """Weights that copy one input to each output, and so round nothing."""
    depth, width = math.prod(shape[:-1]), shape[-1]
    chosen = np.arange(depth)[:, None] == generator.integers(depth, size=width)
    return np.float32(chosen).reshape(shape)


def zero_patch(generator, noise, _):
    noise[patch(generator, noise.shape)] = 0
    return noise


def zero_rows(generator, noise, _):
    rank = generator.integers(1, max(noise.ndim, 2))
    noise[generator.random(noise.shape[:rank]) < 0.4] = 0
    return noise


def mask(generator, noise, _):
    return noise > 0 if generator.random() < 0.5 else zero_patch(generator, np.ones(noise.shape), _)


def small_integers(generator, noise, _):
    return generator.integers(generator.choice([-2, 0]), 4, noise.shape)


def shifted(generator, noise, offset):
    return noise + offset * generator.choice([1, -1])


def filled(generator, noise, _):
    """A mark for what is missing, in a few elements or in a few whole rows."""
    rank = noise.ndim - (noise.ndim > 1 and generator.random() < 0.5)
    fill = generator.choice([-9999, 1e8])
    for _ in range(generator.integers(1, 4)):
        noise[tuple(generator.integers(size) for size in noise.shape[:rank])] = fill
    return noise


def ones(_, noise, __):
    return np.ones(noise.shape)


def selecting(generator, noise, _):
    return selection(generator, noise.shape)


FOR_INPUTS = [zero_patch, zero_patch, zero_rows, mask, small_integers, shifted, filled, filled]
FOR_WEIGHTS = [zero_rows, small_integers, ones, selecting, selecting]
