"""llama.cpp on a Llama of given sizes. Its weights are random too, so only its speed compares."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import llama_cpp as llama
import numpy as np

from benchmarks.language_models import Sizes


def write_model(path: Path, sizes: Sizes) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_vocab_size(sizes.vocabulary)
    writer.add_context_length(2048)
    writer.add_block_count(sizes.layers)
    writer.add_head_count(sizes.heads)
    writer.add_head_count_kv(sizes.key_heads)
    writer.add_embedding_length(sizes.width)
    writer.add_feed_forward_length(sizes.hidden)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_tokenizer_model("none")
    width, keys = sizes.width, sizes.width // sizes.heads * sizes.key_heads
    rows = {"attn_q": width, "attn_k": keys, "attn_v": keys, "attn_output": width}
    rows |= {"ffn_gate": sizes.hidden, "ffn_up": sizes.hidden}
    block: dict[str, tuple[int, ...]] = {name: (count, width) for name, count in rows.items()}
    block |= {"ffn_down": (width, sizes.hidden), "attn_norm": (width,), "ffn_norm": (width,)}
    shapes = {f"blk.{i}.{name}": each for i in range(sizes.layers) for name, each in block.items()}
    shapes |= dict.fromkeys(("token_embd", "output"), (sizes.vocabulary, width))
    shapes["output_norm"] = (width,)
    rng = np.random.default_rng(0)
    for name, shape in shapes.items():
        mean = 1 if name.endswith("norm") else 0
        writer.add_tensor(f"{name}.weight", mean + 0.02 * rng.standard_normal(shape, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantise(path: Path, form: str) -> Path:
    options = llama.llama_model_quantize_default_params()
    options.ftype = getattr(llama, f"LLAMA_FTYPE_MOSTLY_{form}")
    result = path.with_suffix(f".{form}")
    if llama.llama_model_quantize(bytes(path), bytes(result), options):
        raise RuntimeError("llama_model_quantize failed")
    return result


def generation(
    path: Path, sizes: Sizes, prompt: int, new: int, threads: int, form: str | None
) -> Callable[[], Any]:
    write_model(path, sizes)
    llama.llama_backend_init()
    path = quantise(path, form) if form else path
    model = llama.llama_model_load_from_file(bytes(path), llama.llama_model_default_params())
    options = llama.llama_context_default_params()
    options.n_ctx, options.n_threads, options.n_threads_batch = prompt + new, threads, threads
    context = llama.llama_init_from_model(model, options)

    def token_after(tokens: list[int]) -> int:
        ids = (llama.llama_token * len(tokens))(*tokens)
        if llama.llama_decode(context, llama.llama_batch_get_one(ids, len(tokens))):
            raise RuntimeError("llama_decode failed")
        logits = llama.llama_get_logits_ith(context, -1)
        return int(np.ctypeslib.as_array(logits, (sizes.vocabulary,)).argmax())

    def call() -> list[int]:
        llama.llama_memory_clear(llama.llama_get_memory(context), False)
        tokens = [token_after(list(range(1, prompt + 1)))]
        while len(tokens) < new:
            tokens.append(token_after(tokens[-1:]))
        return tokens

    return call
