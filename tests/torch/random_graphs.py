"""Seeded random functions of PyTorch's ops, as source text.

A step is drawn from the templates with random operands, and kept if it runs at every size. Each
function is called at several sizes, so that Dynamo's second graph has open ones.
"""

import random
import re

import torch
from torch.nn import functional

# `a`, `b` and `c` are any earlier values, and `d` and `e` axes of `a`. `w(...)` is a new weight.
EXACT = """
    a.transpose(d, e) | a.flatten(1) | a.flatten(0, 1) | a.unsqueeze(d) | a.squeeze(d) | a.flip(d)
    a.permute(0, 2, 3, 1) | a.permute(0, 3, 1, 2) | a.reshape(a.shape[0], -1, 2) | a.contiguous()
    a.unflatten(-1, (2, -1)) | a.narrow(d, 1, a.shape[d] - 1) | a[..., ::2] | a[:, -1] | a[:, -2:]
    a.select(d, 0) | a.chunk(2, d)[1] | a.unbind(1)[0] | a.roll(1, d) | a.tril(1) | a.triu()
    a[:, None].expand(-1, 2, *a.shape[1:]) | a.repeat_interleave(2, d) | torch.cat([a, b], d)
    torch.stack([a, b], d) | a.repeat(*[1] * (a.dim() - 1), 2) | f.pad(a, (1, 2)) | -a | a.abs()
    f.pad(a, (1, -1, 0, 1), value=2) | f.pad(a, (1, 1, 1, 0), "reflect") | f.pixel_shuffle(a, 2)
    a.index_select(d, ids % a.shape[d]) | a[:, ids % a.shape[1] - 1] | a[ids % 2, ids % a.shape[1]]
    a.gather(d, (b.abs() > 1).long()) | a.index_copy(d, ids[:1] % 2, b.narrow(d, 0, 1))
    a.slice_scatter(b.narrow(d, 0, 1), d, 1, 2) | a.select_scatter(b.select(d, 1), d, 0) | a.amax(d)
    a.amin(d, True) | a.maximum(b) | a.clamp(-1, 1) | a.relu() | a.sort(d).values
    f.max_pool2d(a, 3, 2, 1) | f.max_pool2d(a, 2, ceil_mode=True) | f.interpolate(a, scale_factor=2)
    a[torch.arange(a.shape[0])[:, None, None], torch.arange(a.shape[1])[:, None], torch.arange(8)]
    a[torch.arange(a.shape[0]), torch.arange(a.shape[1])[:, None, None], torch.arange(8)[:, None]]
    f.embedding(ids, w(9, 8)) | a.masked_fill(torch.arange(a.shape[-1]) % 3 == 1, -2)
"""
# These would turn a difference in the last digit into a large one, so `a` and `b` must be exact.
JUMPING = """
    torch.where(a > b, c, 1.0) | (a <= 0).float() | a.floor() | a.round() | a.sign()
    a.argmax(d).float() | (a * 4).long().cumsum(d).float() | a.bfloat16().float()
    (a > 0).any(d).float() | ((a > 0) & ~(b > 1)).sum(d).float() | ((a * 8).int() // 3 % 5).float()
"""
ROUNDING = """
    a + b | a - 2 * b | a * b | a / (b.abs() + 1) | a * w(a.shape[-1]) | a + w(a.shape[1], 1, 1)
    a.tanh() | a.sigmoid() | f.gelu(a) | f.gelu(a, approximate="tanh") | f.silu(a) | f.hardswish(a)
    f.leaky_relu(a) | f.elu(a) | f.softplus(a) | a.sin() | (a * a + 1).rsqrt() | a / a.shape[d]
    a.sum(d) | a.mean(d, True) | a.mean((-1, -2)) | a.softmax(d) | a.log_softmax(d) | a.cumsum(d)
    f.layer_norm(a, a.shape[-1:], w(a.shape[-1]), w(a.shape[-1]), 0.1)
    f.normalize(a, dim=d, eps=1) | f.rms_norm(a, a.shape[-1:], w(a.shape[-1]), 0.1)
    f.group_norm(a, 2, w(a.shape[1]), None, 0.1)
    f.batch_norm(a, w(a.shape[1]), w(a.shape[1]).abs() + 1, w(a.shape[1])) | a.var(d, correction=0)
    f.linear(a, w(8, a.shape[-1]), w(8)) | a @ w(a.shape[-1], 6) | a @ b.mT | a.softmax(-1) @ b
    f.linear(a, (w(32, a.shape[-1]) * 99).char().float() / 99)
    f.conv1d(a, w(8, a.shape[1], 3), None, 1, 1) | f.conv2d(a, w(8, a.shape[1], 3, 3), w(8), 1, 1)
    f.conv2d(a, w(4, a.shape[1], 1, 1), None, 2)
    f.conv2d(a, w(a.shape[1], 1, 3, 3), None, 1, 2, 2, a.shape[1]) | f.avg_pool2d(a, 3, 2, 1)
    f.conv2d(a, w(a.shape[1], 2, 3, 3), None, 1, 1, 1, a.shape[1] // 2)
    f.conv_transpose2d(a, w(a.shape[1], 4, 3, 3), None, 2, 1, 1) | f.adaptive_avg_pool2d(a, 1)
    f.avg_pool2d(a, 3, 2, 1, True, False) | f.interpolate(a, (5, 6), mode="bilinear")
    attend(a, b, b) | attend(a, a, b, is_causal=True)
    attend(a, b, b, torch.arange(a.shape[-2])[:, None] > torch.arange(b.shape[-2]))
    f.embedding_bag(ids, w(9, 8), torch.arange(len(ids)) // 2, mode="mean")
    a.double().exp2().log1p().float() | coded_bags(rowwise, ids, torch.arange(len(ids)) // 2)
"""
KINDS = {"exact": EXACT, "jumping": JUMPING, "rounding": ROUNDING}
TEMPLATES = [
    (kind, each.strip())
    for kind, text in KINDS.items()
    for each in re.split(r"[|\n]", text)
    if each.strip()
]
_MOST_ELEMENTS = 20_000
_SIZES = ((2, 6), (3, 8), (5, 10))  # Of the batch, and of one more axis.


class Function:
    def __init__(self, seed):
        self._random = random.Random(seed)
        torch.manual_seed(seed)
        rowwise = torch.ops.quantized.embedding_bag_byte_prepack(torch.randn(9, 8))
        self._scope = {"torch": torch, "f": functional, "rowwise": rowwise}
        self._scope["attend"] = functional.scaled_dot_product_attention
        self._scope["coded_bags"] = torch.ops.quantized.embedding_bag_byte_rowwise_offsets
        layout = self._random.choice([torch.contiguous_format, torch.channels_last])
        self.calls = [
            (
                torch.randn(batch, 4, side, 8).contiguous(memory_format=layout),
                torch.randn(side, batch, 8).transpose(0, 1),
                torch.randint(9, (batch,)),
            )
            for batch, side in _SIZES
        ]
        self._values = [dict(zip(("v0", "v1", "ids"), x, strict=True)) for x in self.calls]
        self._is_exact = {"v0": True, "v1": True}
        lines = ["def function(v0, v1, ids):"]
        for _ in range(self._random.randint(4, 16)):
            while not (line := self._try_step()):
                pass
            lines.append(f"    {line}")
        names = list(self._is_exact)
        if self._random.random() < 0.2:
            lines.append(f"    v1[:, 1] = v1[:, 0] * {names[-1]}.mean()")
        lines.append(f"    return {', '.join([names[-1], *self._random.sample(names, 2)])}")
        self.source = "\n".join(lines)
        exec(self.source, self._scope)
        self.function = self._scope["function"]

    def _try_step(self):
        kind, template = self._random.choice(TEMPLATES)
        names = list(self._is_exact)
        recent = [2**index for index in range(len(names))]
        operands = dict(zip("abc", self._random.choices(names, recent, k=3), strict=True))
        rank = self._values[0][operands["a"]].dim()
        operands |= {axis: str(self._random.randrange(-rank, rank or 1)) for axis in "de"}
        used = set(re.findall(r"(?<![\w.])[abc]\b", template))
        are_exact = all(self._is_exact[operands[each]] for each in used)
        if not are_exact and (kind == "jumping" or ">" in template.replace("] >", "")):
            return None
        text = re.sub(r"(?<![\w.])[a-e]\b", lambda found: operands[found[0]], template)
        try:
            text = re.sub(r"\bw\(((?:[^()]|\(\))*)\)", self._new_weight, text)
            results = [eval(text, self._scope | values) for values in self._values]
        except (RuntimeError, IndexError, ValueError, AssertionError, TypeError, ZeroDivisionError):
            return None
        if not all(
            x.dim() and 0 < x.numel() <= _MOST_ELEMENTS and x.abs().max() < 50 for x in results
        ):
            return None
        name = f"v{len(names)}"
        self._is_exact[name] = are_exact and kind == "exact"
        for values, result in zip(self._values, results, strict=True):
            values[name] = result
        return f"{name} = {text}"

    def _new_weight(self, found):
        shape = eval(f"[{found[1]}]", dict(self._values[0]))
        name = f"w{len(self._scope)}"
        self._scope[name] = torch.nn.Parameter(torch.randn(shape) / max(shape) ** 0.5)
        return name
