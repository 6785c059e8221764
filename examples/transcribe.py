"""Transcribe up to 30 seconds of speech with a pretrained Whisper and Hugging Face's `generate`.

The default recording was synthesised by Piper, in its voice from the public-domain LJ Speech.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import scipy.io.wavfile
import scipy.signal
import transformers

import zentf


def transcribe(name: str, recording: Path, language: str) -> str:
    processor = transformers.WhisperProcessor.from_pretrained(name)
    extractor = processor.feature_extractor
    rate, samples = scipy.io.wavfile.read(recording)
    if len(samples) > extractor.chunk_length * rate:
        raise ValueError(f"it is longer than {extractor.chunk_length} seconds")
    mono = (samples if samples.ndim == 1 else samples.mean(axis=1)).astype(np.float32)
    mono = scipy.signal.resample_poly(mono - mono.mean(), extractor.sampling_rate, rate)
    mono /= np.abs(mono).max() or 1
    features = extractor(mono, sampling_rate=extractor.sampling_rate, return_tensors="np")

    model = transformers.TFWhisperForConditionalGeneration.from_pretrained(
        name, use_safetensors=True
    )
    task = processor.get_decoder_prompt_ids(language=language, task="transcribe")
    generate = zentf.compile(lambda x: model.generate(x, forced_decoder_ids=task))
    return str(processor.decode(generate(features.input_features)[0], skip_special_tokens=True))


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).with_name("speech.wav")
    parser.add_argument("recording", nargs="?", type=Path, default=default, help="a WAV file")
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--language", default="english")
    args = parser.parse_args(argv)
    try:
        print(transcribe(args.model, args.recording, args.language).strip())
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot transcribe {args.recording}: {error}")


if __name__ == "__main__":
    main()
