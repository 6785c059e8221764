"""Chat with a pretrained SmolLM2, printing each token as it comes.

The key/value cache lives in a variable, which zentf updates in place. So a turn reads only its own
message, and a token costs what its position needs, however much room is left.

keras-hub 0.32 needs Keras 3.15. Without a message, this reads one from each line of the input.
"""

import argparse
import sys
import time
from collections.abc import Iterator

import keras_hub
import numpy as np
import tensorflow as tf
import tokenizers

import zentf

END_OF_TURN = "<|im_end|>"


class Chat:
    def __init__(self, name: str, length: int) -> None:
        self.tokenizer = tokenizers.Tokenizer.from_pretrained(name)
        model = keras_hub.models.Llama3CausalLM.from_preset(
            f"hf://{name}", preprocessor=None, dtype="float32"
        )
        sizes = model.backbone
        heads = sizes.num_key_value_heads, sizes.hidden_dim // sizes.num_query_heads
        cache = tf.Variable(tf.zeros((1, sizes.num_layers, 2, length, *heads)))

        def next_token(tokens: tf.Tensor, position: tf.Tensor) -> tf.Tensor:
            logits, _, updated = model.call_with_cache(tokens, cache.read_value(), position)
            cache.assign(updated)
            return tf.argmax(logits[:, -1], -1)

        # The open size lets one trace serve every length of prompt, and single tokens too.
        signature = [tf.TensorSpec((1, None), "int32"), tf.TensorSpec((), "int32")]
        self.next_token = zentf.compile(tf.function(next_token, input_signature=signature))
        self.length, self.stop = length, self.tokenizer.token_to_id(END_OF_TURN)
        self.position = 0  # How many tokens the cache holds.
        self.unread: list[int] = []  # Those of the chat that follow them.
        # The first call traces the model and packs its weights, so that no reply waits for that.
        self.next_token(np.array([[self.stop]], np.int32), np.int32(0))

    def reply(self) -> Iterator[int]:
        """Yield the tokens that follow, up to the end of the turn or of the room."""
        while self.position + len(self.unread) < self.length:
            tokens = np.array([self.unread], np.int32)
            token = int(self.next_token(tokens, np.int32(self.position))[0])
            self.position += len(self.unread)
            self.unread = [token]
            if token == self.stop:
                return
            yield token

    def answer(self, message: str) -> None:
        turn = f"<|im_start|>user\n{message}{END_OF_TURN}\n<|im_start|>assistant\n"
        self.unread += self.tokenizer.encode(f"\n{turn}" if self.position else turn).ids
        if (needed := self.position + len(self.unread)) >= self.length:
            sys.exit(f"The chat has {needed} tokens and no room for more: raise --length.")
        text = tokenizers.decoders.DecodeStream(skip_special_tokens=True)
        times = [time.perf_counter()]
        for token in self.reply():
            times.append(time.perf_counter())
            # A token that ends inside a character gives no text yet.
            print(text.step(self.tokenizer, token) or "", end="", flush=True)
        print(flush=True)
        if count := len(times) - 1:
            first, rate = times[1] - times[0], count / (times[-1] - times[0])
            summary = f"{count} tokens, the first after {first:.2f} s, {rate:.1f} tokens/s"
            print(f"[{summary}]", file=sys.stderr)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("messages", nargs="*")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--length", type=int, default=2048, help="of the whole chat, in tokens")
    args = parser.parse_args(argv)
    if args.length < 2:
        parser.error("--length must be at least 2")
    chat = Chat(args.model, args.length)
    for message in args.messages or sys.stdin:
        chat.answer(message.strip())


if __name__ == "__main__":
    main()
