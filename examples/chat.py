"""Chat with a pretrained SmolLM2 through keras-hub, whose whole `generate` loop the plugin runs.

keras-hub 0.32 needs Keras 3.15. Without a message, this reads one from each line of the input.
"""

import argparse
import sys
import time

import keras_hub
import numpy as np
import tokenizers

END_OF_TURN = "<|im_end|>"


class Chat:
    def __init__(self, name: str, length: int) -> None:
        self.tokenizer = tokenizers.Tokenizer.from_pretrained(name)
        self.model = keras_hub.models.Llama3CausalLM.from_preset(
            f"hf://{name}", preprocessor=None, dtype="float32"
        )
        self.model.compile(sampler="greedy")
        self.length, self.history = length, ""
        self.stop = self.tokenizer.token_to_id(END_OF_TURN)
        self.extend([self.stop] * length)  # Traces the graph, which every turn then shares.

    def extend(self, prompt: list[int]) -> list[int]:
        """Return the tokens that follow, up to the end of the turn."""
        inputs = {
            "token_ids": np.pad(
                np.array([prompt], np.int32), [(0, 0), (0, self.length - len(prompt))]
            ),
            "padding_mask": np.arange(self.length)[None] < len(prompt),
        }
        outputs = self.model.generate(inputs, stop_token_ids=(self.stop,))
        return list(outputs["token_ids"][outputs["padding_mask"]][len(prompt) :])

    def answer(self, message: str) -> None:
        self.history += f"<|im_start|>user\n{message}{END_OF_TURN}\n<|im_start|>assistant\n"
        prompt = self.tokenizer.encode(self.history).ids
        if len(prompt) >= self.length:
            sys.exit(f"The chat has {len(prompt)} tokens and no room for more: raise --length.")
        start = time.perf_counter()
        tokens = self.extend(prompt)
        seconds = time.perf_counter() - start
        reply = self.tokenizer.decode(tokens)
        self.history += f"{reply}{END_OF_TURN}\n"
        print(reply, flush=True)
        print(f"[{len(tokens)} tokens, {len(tokens) / seconds:.1f} tokens/s]", file=sys.stderr)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("messages", nargs="*")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--length", type=int, default=256, help="of the whole chat, in tokens")
    args = parser.parse_args(argv)
    if args.length < 2:
        parser.error("--length must be at least 2")
    chat = Chat(args.model, args.length)
    for message in args.messages or sys.stdin:
        chat.answer(message.strip())


if __name__ == "__main__":
    main()
