"""tf.signal's transforms run inside the region, with the complex arithmetic around them."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support import assert_close
from tests.support.graphs import as_graph, random
from tests.support.rewrites import check, watch, weight

WAVE = random(3, 2000)


def parts(z):
    return np.stack([np.real(z), np.imag(z)])


def test_any_length_forward_and_back():
    lengths = np.int32([[1], [2], [3], [26], [64], [97], [400], [441], [1102]])
    spectrum = (WAVE + 1j * WAVE[::-1]).astype(np.complex64)
    forward = as_graph(tf.signal.rfft, WAVE, lengths[0], shapes="rank")
    back = as_graph(tf.signal.irfft, spectrum, lengths[0], shapes="rank")
    assert watch(lambda: (forward(WAVE, lengths[0]), back(spectrum, lengths[0]))).steps == {
        "Fourier": 2
    }
    for length in lengths:
        for size in (2000, 30):  # The input is cut, or padded.
            wave, bins = WAVE[:, :size], spectrum[:, :size]
            expected = np.fft.rfft(np.float64(wave), *length)
            assert_close(parts(forward(wave, length)), parts(expected), 1e-6)
            assert_close(back(bins, length), np.fft.irfft(np.complex128(bins), *length), 1e-6)


@pytest.mark.parametrize("shapes", ["static", "batch", "rank"])
@pytest.mark.parametrize("pad_end", [False, True])
def test_log_mel_features_and_their_layer_are_one_region(shapes, pad_end):
    bank = tf.signal.linear_to_mel_weight_matrix(20, 129, 16000, 20.0, 7600.0)

    def features(wave, layer):
        power = tf.abs(tf.signal.stft(wave, 200, 80, 256, pad_end=pad_end)) ** 2
        mels = tf.math.log(tf.tensordot(power, tf.cast(bank, wave.dtype), 1) + 1)
        return tf.signal.mfccs_from_log_mel_spectrograms(mels)[..., :13] @ layer

    outcome = check(features, WAVE, weight(13, 4), shapes=shapes)
    assert (outcome.regions, outcome.left, outcome.steps["Fourier"]) == (1, {}, 2)
    assert not outcome.runs["ToComplex"]


def test_frames_of_a_known_length_need_no_look_at_the_shape():
    outcome = check(lambda wave: tf.abs(tf.signal.stft(wave, 200, 80, 256)), WAVE)
    assert not outcome.runs["Shape"]


@pytest.mark.parametrize(
    ("pads", "stays"), [([0, 24], 0), ([1, 23], 1), ([0, 30], 1)], ids=["fills", "before", "beyond"]
)
def test_only_zeros_that_fill_a_frame_are_left_to_the_transform(pads, stays):
    def spectrum(wave):
        complex_type = tf.complex64 if wave.dtype == tf.float32 else tf.complex128
        padded = tf.pad(wave, [[0, 0], pads])
        return tf.abs(tf.raw_ops.RFFT(input=padded, fft_length=[2024], Tcomplex=complex_type))

    assert check(spectrum, WAVE).runs["Layout"] == stays


@pytest.mark.parametrize("kind", [1, 2, 3, 4])
@pytest.mark.parametrize("shapes", ["static", "rank"])
def test_every_dct(kind, shapes):
    def dct(x):
        return tf.signal.dct(x, kind, norm=None if kind == 1 else "ortho")

    outcome = check(dct, WAVE[:, :23], shapes=shapes)
    assert outcome.steps["Fourier"] == 1 and not outcome.left


def test_a_masked_spectrum_goes_back_to_a_wave():
    def denoise(wave, mask):
        spectrum = tf.signal.stft(wave, 128, 32)
        kept = tf.math.conj(spectrum) * tf.cast(tf.sigmoid(mask), spectrum.dtype) - spectrum
        return tf.signal.inverse_stft(kept, 128, 32)

    outcome = check(denoise, WAVE, random(65))
    assert (outcome.regions, outcome.left, outcome.steps["Fourier"]) == (1, {}, 2)


def test_magnitudes_neither_overflow_nor_hide_a_nan():
    waves = np.float32([[3e30, 4e30, 0, 0], [3e-30, 4e-30, 0, 0], [0, 0, 0, 0], [1, np.nan, 0, 0]])
    outcome = watch(lambda: as_graph(lambda x: tf.abs(tf.signal.rfft(x)), waves)(waves))
    expected = np.abs(np.fft.rfft(np.float64(waves)))
    np.testing.assert_allclose(outcome.outputs, expected, rtol=1e-6)
    assert outcome.regions == 1 and not outcome.others


def test_complex_arithmetic_that_we_lack_stays_with_tensorflow():
    def phases(wave):
        spectrum = tf.signal.rfft(wave)
        return tf.math.imag(tf.signal.fft(spectrum / (spectrum + 100) + tf.ones_like(spectrum)))

    outcome = check(phases, WAVE[:, :16])
    assert outcome.steps["Fourier"] == 1 and "RealDiv" in outcome.others | outcome.left


def test_double_precision_is_left():
    check(lambda x: tf.abs(tf.signal.rfft(x)), np.float64(WAVE)).assert_untouched()


def test_a_signal_that_is_too_short_is_an_error():
    def transform(x, length):
        return tf.raw_ops.RFFT(input=x, fft_length=length, name="culprit")

    graph = as_graph(transform, WAVE, np.int32([4]), shapes="rank")
    assert graph(WAVE[:0], np.int32([4])).shape == (0, 3)
    for length in (2001, -1):
        with pytest.raises(tf.errors.InvalidArgumentError, match="culprit"):
            graph(WAVE, np.int32([length]))
